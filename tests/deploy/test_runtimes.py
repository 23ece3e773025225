"""The choice between onnxruntime and OpenVINO for a checkpoint."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from PIL import Image

import detcli
from detcli import runtimes
from detcli.config import load_config
from detcli.inference.exported import is_installed
from detcli.inference.onnx import OnnxDetector
from detcli.inference.openvino import Compiled
from detcli.runtimes import exports, race
from detcli.runtimes.split import SplitDetector, _split
from detcli.sources import InMemory, open_model
from tests.deploy.exports import EXACT, assert_same, needs_openvino, random_checkpoint


@needs_openvino
@pytest.mark.parametrize("winner", ["onnxruntime", "openvino"])
def test_the_faster_runtime_is_taken_and_timed_once(winner, smoke_run, monkeypatch):
    def slowed(self, *call, detect=OnnxDetector.detect):
        if self.runtime != winner:
            time.sleep(0.1)
        return detect(self, *call)

    shutil.copy(smoke_run.folder / "best.safetensors", "m.safetensors")
    monkeypatch.setattr(OnnxDetector, "detect", slowed)
    assert detcli.load("m.safetensors", device="cpu", overrides=EXACT).detector.runtime == winner
    monkeypatch.delattr(race, "fastest")
    model = detcli.load("m.safetensors", device="cpu", overrides=EXACT)
    assert model.detector.runtime == winner
    own = detcli.load("m.safetensors", runtime="torch", overrides=EXACT)
    assert_same(*(each.predict(smoke_run.example, 0.05)[0] for each in (model, own)))


@needs_openvino
def test_openvino_takes_more_shapes_than_it_compiles_for(smoke_run, monkeypatch):
    monkeypatch.setattr(race, "SHAPES", 1)
    image = Image.open(smoke_run.example)
    images = [image.resize(size) for size in ((192, 128), (128, 192), (192, 192), (192, 128))]
    ours, theirs = (
        detcli.load(smoke_run.folder, runtime=runtime, overrides=EXACT)
        for runtime in ("torch", "openvino")
    )
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda image: theirs.predict(image, 0.05)[0], images))
    for pair in zip(ours.predict(images, 0.05), found, strict=True):
        assert_same(*pair)
    assert len(theirs.detector.compiled) == 2


def test_boxes_never_pass_through_the_half_that_may_run_in_16_bits(tiny_data):
    model = open_model(random_checkpoint("accurate", tiny_data)).configured({})
    content = exports.unchecked(model)
    first, second = (onnx.load_from_string(content).graph for _ in range(2))
    _split(first, second)
    features, rest = ([n.name for n in g.node if n.op_type == "Conv"] for g in (first, second))
    assert any("/body/" in name for name in features) and any("towers" in name for name in features)
    assert rest and all("refiner" in name for name in rest)
    assert "Softmax" in {n.op_type for n in second.node}  # which decodes the DFL bins
    on_boxes = {"GridSample", "TopK", "NonMaxSuppression"}
    assert on_boxes <= {n.op_type for n in second.node} - {n.op_type for n in first.node}
    if is_installed("openvino"):
        batch = model.card.preprocessing.letterbox([np.tile(exports.blots(), (8, 8, 1))])
        halves = SplitDetector(content, exact=True, shapes=1)
        (whole,), (split,) = (each.detect(batch, 0.001) for each in (OnnxDetector(content), halves))
        assert len(whole.scores) and np.allclose(whole.scores[:5], split.scores[:5], atol=1e-4)


def test_an_untrained_detector_can_be_timed(tiny_data):
    stored = open_model(random_checkpoint("yolo_af", tiny_data)).configured({"train.device": "cpu"})
    network = stored.detector().train()
    predictor = runtimes.for_timing(InMemory("candidate", stored.card, network=network))
    assert isinstance(predictor.detector, OnnxDetector)
    assert len(predictor.detector.detect(np.zeros((1, 64, 96, 3), np.uint8), 0.001)[0].scores)
    assert network.training and any(value.requires_grad for value in network.parameters())


@needs_openvino
def test_a_faster_runtime_that_disagrees_is_not_taken(tiny_data, monkeypatch):
    model = open_model(random_checkpoint("yolo_af", tiny_data)).configured({})
    content = exports.unchecked(model)
    monkeypatch.setattr(race, "LEAD", 0)
    assert race.fastest(content, model.card.config).runtime == "openvino"

    for shift, winner in ((0.3, "openvino"), (1.5, "onnxruntime")):  # of each logit

        def shifted(*call, run=Compiled.run, shift=shift):
            return [values + shift if values.ndim == 4 else values for values in run(*call)]

        with monkeypatch.context() as patch:
            patch.setattr(Compiled, "run", shifted)
            assert race.fastest(content, model.card.config).runtime == winner


@needs_openvino
@pytest.mark.parametrize(("budget", "winner"), [(None, "onnxruntime"), (20, "openvino")])
def test_a_small_lead_counts_only_under_a_budget(tiny_data, monkeypatch, budget, winner):
    stored = open_model(random_checkpoint("yolo_af", tiny_data))
    config = load_config(None, {"train.budget_ms": budget}, stored.card.config)
    seconds = {"onnxruntime": 1.1, "openvino": 1.0}
    monkeypatch.setattr(race, "_seconds", lambda detector, batch: seconds[detector.runtime])
    assert race.fastest(exports.unchecked(stored.configured({})), config).runtime == winner


@needs_openvino
def test_under_a_budget_each_shape_gets_its_own_compiled_model(tiny_data):
    stored = open_model(random_checkpoint("yolo_af", tiny_data))
    config = load_config(None, {"train.budget_ms": 20}, stored.card.config)
    detector = race.with_openvino(exports.unchecked(stored.configured({})), config)
    shapes = [(1, 64, width, 3) for width in range(32, 32 * (race.SHAPES + 2), 32)]
    for shape in shapes:
        detector.detect(np.zeros(shape, np.uint8), 0.5)
    assert list(detector.compiled) == shapes


@needs_openvino
def test_a_signal_is_handled_after_models_are_dropped_in_any_order():
    code = """
import signal, numpy
from detcli.inference.openvino import Compiled, import_openvino
openvino = import_openvino()
def compiled():
    value = openvino.opset13.parameter([1], numpy.float32)
    return Compiled(openvino.Model([openvino.opset13.relu(value)], [value]), exact=True)
first, second = compiled(), compiled()
del first, second
signal.signal(signal.SIGINT, lambda *_: print("handled"))
signal.raise_signal(signal.SIGINT)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "handled"
