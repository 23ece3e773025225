"""Fixed-shape ONNX, OpenVINO and ncnn."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from torch.nn import functional as F

import detcli
from detcli.data.read import read_dataset
from detcli.deploy.trace import _interpolate
from detcli.errors import UserError
from detcli.inference.openvino import import_openvino
from detcli.models import wrappers
from detcli.ops import voting
from tests.deploy.exports import (
    EXACT,
    assert_gives,
    assert_same,
    called,
    documented,
    grainy_photo,
    needs_ncnn,
    needs_openvino,
    random_checkpoint,
)
from tests.samples import write

OPENVINO = pytest.param("openvino", marks=needs_openvino)
NCNN = pytest.param("ncnn", marks=needs_ncnn)


@pytest.mark.parametrize("form", ["onnx-static", OPENVINO, NCNN])
def test_each_format_predicts_and_scores_as_its_checkpoint(form, smoke_run, tiny_data):
    out = "m.onnx" if form == "onnx-static" else "folder"
    done = detcli.export(smoke_run.folder, format=form, out=out, data=tiny_data)
    assert done.compared > 50
    assert not any(str(tiny_data).encode() in file.read_bytes() for file in done.files)
    model, own = detcli.load(out), detcli.load(smoke_run.folder, overrides=EXACT)
    square = Image.open(smoke_run.example).resize((300, 300))  # so that both pad alike
    images = [square, square.transpose(Image.Transpose.FLIP_LEFT_RIGHT)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda image: model.predict(image, 0.05)[0], images * 6))
    for theirs, expected in zip(found, own.predict(images, 0.05) * 6, strict=True):
        assert_same(theirs, expected)
    aps = [detcli.evaluate(name, data=tiny_data).ap for name in (out, smoke_run.folder)]
    assert aps[0] == pytest.approx(aps[1], abs=0.02)
    with pytest.raises(UserError, match=r"runs in \w+ only"):
        detcli.load(out, runtime="openvino" if form == "ncnn" else "ncnn")


def test_a_static_file_has_fixed_shapes_and_calibrated_scores(smoke_run, cli):
    options = ("--format", "onnx-static", "--shape", "192x128", "--score", 0.125)
    assert cli("export", "--model", smoke_run.folder, *options, "--out", "m.onnx").status == 0
    onnx.checker.check_model(model := onnx.load("m.onnx"), full_check=True)
    graph = model.graph
    values = {value.name: value for value in [*graph.input, *graph.value_info, *graph.output]}
    for name in ["images", *(name for node in graph.node for name in node.output)]:
        assert all(axis.dim_value for axis in values[name].type.tensor_type.shape.dim), name
    assert not {"If", "Loop", "Shape", "NonMaxSuppression"} & {node.op_type for node in graph.node}
    assert [opset.domain for opset in model.opset_import] == [""]
    assert {entry.key: entry.value for entry in model.metadata_props}["score"] == "0.125"

    image = Image.open(smoke_run.example).resize((192, 128))
    (expected,) = detcli.load(smoke_run.folder, overrides=EXACT).predict(image)
    boxes, scores = called("m.onnx", image, ["all_boxes", "all_scores"])
    assert scores.max() == pytest.approx(expected.scores[0], abs=1e-4)
    assert np.allclose(boxes[0, scores[0].max(1).argmax()].clip(0), expected.boxes[0], atol=0.05)

    upright = Image.open(smoke_run.example).resize((96, 128))  # shrinks to fit the shape's height
    (found,) = detcli.load("m.onnx").predict(upright.resize((192, 256), Image.Resampling.NEAREST))
    padded = Image.new("RGB", (192, 128), (114,) * 3)
    padded.paste(upright)
    assert np.allclose(
        found.boxes[0], 2 * detcli.load("m.onnx").predict(padded)[0].boxes[0], atol=2
    )
    with pytest.raises(UserError, match="fixed shape of 192x128"):
        detcli.load("m.onnx", size=256)


@pytest.mark.parametrize("form", ["onnx-static", OPENVINO])
def test_a_transformer_with_a_refiner_and_flip_tta_exports(form, tiny_data):
    done = detcli.export(random_checkpoint("accurate", tiny_data), format=form)
    assert done.compared > 20 and detcli.load(done.file).card.config.model.refine


@needs_ncnn
def test_for_ncnn_the_refiner_is_left_out_and_the_rest_calibrated_again(tiny_data, notes):
    classes = read_dataset(tiny_data).splits["val"].classes
    done = detcli.export(random_checkpoint("accurate", tiny_data, classes), format="ncnn")
    card = detcli.load(done.file).card
    assert done.compared > 20 and not card.config.model.refine
    assert any("AP on val" in note for note in notes)
    assert card.calibration.apply(np.array([0.15])) < 0.05  # untrained, it is hardly ever right


@pytest.mark.parametrize(
    ("family", "form", "cause"),
    [
        ("faster_rcnn", "onnx-static", "depend on what it finds"),
        pytest.param("centernet", "ncnn", "ncnn lacks", marks=needs_ncnn),
    ],
)
def test_a_model_that_a_format_cannot_hold_is_refused(family, form, cause, tiny_data):
    with pytest.raises(UserError, match=cause):
        detcli.export(random_checkpoint(family, tiny_data), format=form)
    assert not list(Path().glob("model*"))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"format": "openvion"}, "Did you mean 'openvino'"),
        ({"format": "ncnn", "out": "m.onnx"}, "must end in .param"),
        ({"shape": "64x64"}, "add --format onnx-static"),
        ({"format": "onnx-static", "shape": "100x64"}, "Try 128x64"),
        ({"format": "onnx-static", "shape": "64"}, "a width and a height"),
        ({"format": "onnx-static", "shape": (64, 64), "size": 64}, "--size has no effect"),
        ({"score": 2}, "between 0 and 1"),
        ({"text": "dog"}, "takes no --text"),
        pytest.param({"format": "ncnn", "int8": True}, "ncnn2int8", marks=needs_ncnn),
    ],
)
def test_options_that_do_not_fit_are_refused(options, cause, smoke_run):
    with pytest.raises(UserError, match=cause):
        detcli.export(smoke_run.folder, **options)


@pytest.mark.parametrize("form", ["onnx-static", OPENVINO])
def test_int8_keeps_the_ap(form, smoke_run, tiny_data):
    out = "m.onnx" if form == "onnx-static" else "m.xml"
    done = detcli.export(smoke_run.folder, format=form, out=out, int8=True, data=tiny_data)
    (_, before), (_, after) = done.forms
    assert b"Quantize" in done.file.read_bytes()
    assert before.ap > 0.1 and after.ap > before.ap - 0.1


def test_a_missing_extra_is_named(smoke_run, monkeypatch):
    monkeypatch.setitem(sys.modules, "ncnn", None)
    with pytest.raises(UserError, match=r"pip install 'detcli\[ncnn\]'"):
        detcli.export(smoke_run.folder, format="ncnn")


@pytest.mark.parametrize("form", [OPENVINO, NCNN])
def test_only_an_earlier_export_is_replaced_and_a_damaged_one_is_refused(form, tiny_data):
    checkpoint, out = (
        random_checkpoint("yolo_af", tiny_data),
        {"ncnn": "m.param"}.get(form, "m.xml"),
    )
    weights = write(Path("m.bin"), "mine")
    with pytest.raises(UserError, match=r"m\.bin exists"):
        detcli.export(checkpoint, out=out)
    assert weights.read_text() == "mine"
    weights.unlink()
    for _ in range(2):
        detcli.export(checkpoint, out=out)
    for file in (weights, Path(out)):
        whole = file.read_bytes()
        file.write_bytes(whole[: len(whole) // 2])
        with pytest.raises(UserError, match="not a whole"):
            detcli.load(out)
        file.write_bytes(whole)
    weights.unlink()
    with pytest.raises(UserError, match=r"m\.bin"):
        detcli.load(out)


@needs_openvino
def test_the_documented_openvino_lines_give_final_boxes_and_detcli_sends_nothing(smoke_run):
    detcli.export(smoke_run.folder, out="model.xml")
    photo = grainy_photo(smoke_run.example)
    import_openvino()  # before the example does, so that it sends no telemetry
    exec(documented("shipping.md", "python", 1), scope := {})
    model = detcli.load(smoke_run.folder, overrides=EXACT)
    labels = [model.classes[label] for label in scope["labels"]]
    assert_gives(model.predict(photo)[0], scope["boxes"], scope["scores"], labels)
    code = (
        "import json, os, sys, detcli; os.environ.pop('ORT_DISABLE_TELEMETRY', None);"
        "detcli.load('model.xml').predict('photo.png');"
        "print(json.dumps([os.environ['ORT_DISABLE_TELEMETRY'], *sys.modules]))"
    )
    switch, *modules = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert switch == "1" and "openvino" in modules and "torch" not in modules
    assert not [name for name in [*modules, *sys.modules] if name.startswith("openvino_telemetry")]


def test_voting_on_arrays_equals_torchs():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 30, (300, 2))
    boxes = np.c_[corners, corners + rng.uniform(0, 40, (300, 2))].astype(np.float32)
    boxes[0, 2:], scores = boxes[0, :2], rng.random((300, 3), np.float32)
    expected = wrappers.vote(torch.tensor(boxes[None]), torch.tensor(scores[None]), 200)[0]
    assert np.allclose(voting.vote(boxes, scores, 200), expected, atol=1e-4)
    assert not np.allclose(boxes, expected, atol=1)


@pytest.mark.parametrize("size", [(5, 9), (37, 20), (60, 100)])
def test_the_traced_bicubic_resize_equals_torchs(size):
    values, options = torch.randn(1, 2, 37, 37), {"mode": "bicubic", "antialias": True}
    own = _interpolate(None, values, size, **options)
    assert torch.allclose(own, F.interpolate(values, size, **options), atol=1e-4)
