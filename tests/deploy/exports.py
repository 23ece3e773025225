"""What the tests of exports share."""

import re
from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image

from detcli.config import load_config
from detcli.inference.card import Card
from detcli.inference.exported import is_installed
from detcli.inference.onnx import onnxruntime
from detcli.inference.preprocess import Preprocessing
from detcli.models.build import build_detector, resolve_model
from detcli.models.checkpoint import save_checkpoint
from tests.models.parts import TINY, TINY_CONTEXT, batch_of

EXACT = ["train.precision=fp32"]
# Not `importorskip`: a plain import of OpenVINO sends telemetry.
needs_openvino = pytest.mark.skipif(not is_installed("openvino"), reason="no openvino extra")
needs_ncnn = pytest.mark.skipif(not is_installed("pnnx"), reason="no ncnn extra")


def random_checkpoint(family, data, classes="abc"):
    """Untrained, but with outputs that differ from place to place, and that score."""
    settings = [*TINY, f"data.path={data}", *TINY_CONTEXT * (family == "accurate")]
    config = load_config(family, settings)
    config = msgspec.structs.replace(config, model=resolve_model(config.model))
    torch.manual_seed(0)
    detector = build_detector(config.model, len(classes))
    for _ in range(30):  # the batch norms learn their statistics
        detector.loss(batch_of([(5, 5, 30, 30, 0)], [(9, 20, 60, 40, 1)]))
    for name, value in detector.named_parameters():
        if name.endswith("bias"):
            value.data.clamp_(min=-2)
    names = {"classes": list(classes), "category_ids": list(range(1, len(classes) + 1))}
    card = Card(config=config, preprocessing=Preprocessing(160), **names)
    save_checkpoint(path := Path("m.safetensors"), card, detector.state_dict())
    return path


def assert_same(first, second):
    assert len(first.labels) and first.labels == second.labels
    assert np.allclose(first.boxes, second.boxes, atol=0.05)
    assert np.allclose(first.scores, second.scores, atol=1e-3)


def documented(page, language, number=0):
    """A block of code in the docs."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)[number]


def grainy_photo(file, width=2001):
    """`file` enlarged, with noise that a resize without antialiasing would let through."""
    small = Image.open(file)
    pixels = np.asarray(small.resize((width, width * small.height // small.width)))
    noise = np.random.default_rng(0).integers(-60, 61, pixels.shape, np.int16)
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(
        "photo.png", compress_level=0
    )
    return Path("photo.png")


def called(file, image, outputs=("boxes", "scores", "labels"), **inputs):
    """The outputs of an ONNX file for one image, from onnxruntime alone."""
    session = onnxruntime.InferenceSession(file)
    return session.run(outputs, {"images": np.asarray(image)[None], **inputs})


def assert_gives(expected, boxes, scores, labels):
    """A program's own outputs are those of `predict`, but for the rounding of resized pixels."""
    assert len(labels) and list(labels) == expected.labels
    assert np.allclose(boxes, expected.boxes, atol=expected.width / 500)
    assert np.allclose(scores, expected.scores, atol=0.01)
