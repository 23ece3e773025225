import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import detcli
from detcli.errors import RunError, UserError
from detcli.inference.card import read_card
from detcli.inference.onnx import OnnxDetector, onnxruntime
from detcli.models.checkpoint import read_tensors, save_checkpoint
from detcli.models.dense import DenseDetector
from tests.deploy.exports import EXACT, assert_same, called, random_checkpoint
from tests.models.parts import FAMILIES
from tests.samples import write


@pytest.mark.parametrize("family", [*FAMILIES, "accurate"])
def test_each_family_exports_for_any_shape(family, tiny_data):
    checkpoint = random_checkpoint(family, tiny_data)
    done = detcli.export(checkpoint, out="m.onnx")
    assert done.compared > 20
    image = np.asarray(Image.open(next(tiny_data.glob("val/*"))).resize((300, 70)))
    ours, theirs = (
        detcli.load(model, size=224, runtime=runtime, overrides=EXACT).predict(image, 0.001)[0]
        for model, runtime in ((checkpoint, "torch"), (done.file, "auto"))
    )
    assert np.allclose(ours.scores[:5], theirs.scores[:5], atol=1e-4)
    assert np.abs(theirs.boxes - ours.boxes[0]).max(1).min() < 0.1


def test_the_file_scores_as_its_checkpoint_without_torch(smoke_run, exported, tiny_data):
    code = (
        "import sys, detcli; model, data = sys.argv[1:];"
        "detcli.load(model).predict(data); assert 'numba' not in sys.modules;"
        "print(detcli.evaluate(model, data=data).ap); assert 'torch' not in sys.modules"
    )
    said = subprocess.check_output([sys.executable, "-c", code, exported, tiny_data])
    own = detcli.evaluate(smoke_run.folder, data=tiny_data, overrides=EXACT).ap
    assert own > 0.1 and float(said) == pytest.approx(own, abs=0.002)


def test_thresholds_are_optional_inputs_and_images_stay_apart(smoke_run, exported):
    session = onnxruntime.InferenceSession(exported)
    image = np.asarray(Image.open(smoke_run.example).resize((150, 120)))
    batch = {"images": np.stack([np.full_like(image, 114), image, image])}

    def counts(**inputs):
        arrays = {k: np.array([v], int if k[0] == "m" else np.float32) for k, v in inputs.items()}
        return np.bincount(session.run(["image"], batch | arrays)[0], minlength=3).tolist()

    blank, first, second = counts()
    assert blank == 0 < first == second < counts(iou=1)[1] < counts(iou=1, score=0.001)[1]
    assert counts(score=1) == [0, 0, 0] and counts(score=0, max_detections=2) == [2, 2, 2]


def test_the_file_tells_nothing_of_its_makers_folders(smoke_run, tiny_data):
    file = detcli.export(smoke_run.folder, data=tiny_data, out="m.onnx").file
    content = file.read_bytes()
    assert str(tiny_data).encode() not in content and detcli.__path__[0].encode() not in content
    metadata = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["size"]) == 192 and "star" in json.loads(metadata["classes"])


@pytest.mark.parametrize("nms", ["{type: soft_gaussian}", "{agnostic: true, iou: 0.3}"])
def test_other_kinds_of_nms_survive(smoke_run, nms):
    settings = [f"model.nms={nms}", *EXACT]
    file = detcli.export(smoke_run.folder, out="m.onnx", overrides=settings).file
    models = detcli.load(smoke_run.folder, runtime="torch", overrides=settings), detcli.load(file)
    assert_same(*(model.predict(smoke_run.example, 0.05)[0] for model in models))


def test_without_nms_boxes_are_in_the_images_pixels_and_scores_calibrated(smoke_run):
    file = detcli.export(smoke_run.folder, out="m.onnx", nms=False).file
    image, model = Image.open(smoke_run.example).resize((700, 500)), detcli.load(file)
    (boxes,), (scores,), (raw,) = called(file, image, None)
    assert np.allclose(scores, model.card.calibration.apply(raw), atol=1e-5)
    assert not np.allclose(scores, raw, atol=0.01)
    best = boxes[scores.max(1).argmax()].clip(0, image.size * 2)
    assert np.allclose(best, model.predict(image)[0].boxes[0], atol=1)


def test_a_checkpoint_predicts_through_a_cached_export_of_its_present_weights(smoke_run):
    shutil.copy(smoke_run.folder / "best.safetensors", "m.safetensors")

    def both():
        models = [
            detcli.load("m.safetensors", device="cpu", runtime=r, overrides=EXACT)
            for r in ("auto", "torch")
        ]
        assert [isinstance(model.detector, OnnxDetector) for model in models] == [True, False]
        found = [model.predict(smoke_run.example, 0.2)[0] for model in models]
        assert_same(*found)
        return found[0].scores[0]

    before, weights = both(), read_tensors(path := Path("m.safetensors"))
    weights = {name: value - ("class_outputs" in name) * 0.01 for name, value in weights.items()}
    save_checkpoint(path, read_card(path), weights)
    assert both() != before
    code = "import sys, detcli; detcli.load('m.safetensors', device='cpu'); print(*sys.modules)"
    assert "torch" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_the_runtime_is_chosen_or_refused(smoke_run, exported, tiny_data, cli):
    def kind(model, **options):
        return type(detcli.load(model, device="cpu", **options).detector).__name__

    hybrid, halved = random_checkpoint("accurate", tiny_data), ["train.precision=bf16"]
    assert kind(hybrid) == "BoxVoting" and kind(hybrid, runtime="onnxruntime") == "OnnxDetector"
    assert kind(smoke_run.folder, overrides=EXACT) in ("OnnxDetector", "SplitDetector")
    assert kind(smoke_run.folder, overrides=halved) == "DenseDetector"
    for model, options, cause in (
        (exported, {"runtime": "torch"}, "only predicts"),
        (exported, {"overrides": ["model.mirror=true"]}, "part of an export"),
        (smoke_run.folder, {"runtime": "onnxruntime", "overrides": halved}, "no effect"),
        (smoke_run.folder, {"runtime": "troch"}, "Did you mean 'torch'"),
    ):
        with pytest.raises(UserError, match=cause):
            kind(model, **options)
    options = ("--model", smoke_run.folder, "--data", tiny_data, "--json", "--set", *EXACT)
    aps = [cli("eval", *options, "--runtime", name).json["ap"] for name in ("torch", "onnxruntime")]
    assert aps[0] == pytest.approx(aps[1], abs=0.002)


def test_an_export_that_disagrees_is_not_written(smoke_run, monkeypatch, notes):
    honest = DenseDetector.scored_boxes

    def shifted(*call):
        boxes, scores = honest(*call)
        return boxes + float(torch.jit.is_tracing()), scores

    monkeypatch.setattr(DenseDetector, "scored_boxes", shifted)
    with pytest.raises(RunError, match="disagrees"):
        detcli.export(smoke_run.folder, out="m.onnx")
    assert not Path("m.onnx").exists()
    shutil.copy(smoke_run.folder / "best.safetensors", "m.safetensors")
    for _ in range(2):
        assert isinstance(detcli.load("m.safetensors").detector, DenseDetector)
    assert sum("Preparing the model" in note for note in notes) == 1


def test_an_export_that_was_compared_on_nothing_is_not_written(smoke_run):
    weights = read_tensors(path := smoke_run.folder / "best.safetensors")
    blind = {
        name: value - 99 * name.startswith("head.class_outputs") * (value.ndim == 1)
        for name, value in weights.items()
    }
    save_checkpoint(Path("m.safetensors"), read_card(path), blind)
    with pytest.raises(RunError, match="finds nothing"):
        detcli.export("m.safetensors", out="m.onnx")
    assert not Path("m.onnx").exists()


def test_a_part_that_onnx_lacks_is_named_and_prints_no_graph(smoke_run, monkeypatch, capfd):
    honest = DenseDetector.scored_boxes
    monkeypatch.setattr(
        DenseDetector, "scored_boxes", lambda *call: [v.digamma() for v in honest(*call)]
    )
    with pytest.raises(UserError, match="digamma"):
        detcli.export(smoke_run.folder, out="m.onnx")
    assert not capfd.readouterr().out


def test_int8_shows_what_it_costs(smoke_run, tiny_data):
    done = detcli.export(smoke_run.folder, out="m.onnx", int8=True, data=tiny_data)
    (_, before), (_, after) = done.forms
    assert b"QuantizeLinear" in done.file.read_bytes() and after.ap > before.ap - 0.1
    assert detcli.evaluate(done.file, data=tiny_data).ap == pytest.approx(after.ap)


def test_bench_names_the_best_setting_in_budget(cli, smoke_run, tiny_data):
    options = ("--model", smoke_run.folder, "--data", tiny_data, "--size", 64, "--size", 192)
    found = cli("bench", *options, "--budget-ms", 1000, "--json").json
    ways = {(setting["runtime"], setting["precision"]) for setting in found["settings"]}
    assert ways >= {("onnx", "fp32"), ("onnx", "int8")} and len(ways) > 2
    assert found["best"]["ap"] == max(setting["ap"] for setting in found["settings"])
    assert found["best"]["size"] == 192 and Image.open("runs/bench.png").width > 500


def test_what_is_no_export_is_refused(smoke_run, exported, cli):
    write(Path("bad.onnx"), "?")
    with pytest.raises(UserError, match="not a whole ONNX"):
        detcli.load("bad.onnx")
    assert "only predicts" in cli("export", "--model", exported, "--out", "again.onnx").err
    assert "add --data" in cli("eval", "--model", exported).err
    assert "must end in .onnx" in cli("export", "--out", smoke_run.folder / "best.safetensors").err
