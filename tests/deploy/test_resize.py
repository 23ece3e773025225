"""The resize inside an ONNX file."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

import detcli
from detcli.deploy.resizing import letterbox_graph
from detcli.inference.onnx import onnxruntime
from detcli.inference.preprocess import Preprocessing
from tests.deploy.exports import EXACT, assert_gives, called, documented, grainy_photo

FIXTURES = Path(__file__).parents[1] / "fixtures"
KINDS = [
    Preprocessing(96),
    Preprocessing(100, multiple=1, shorter=60, filter=Image.Resampling.BILINEAR),
    Preprocessing(64, square="stretched", filter=Image.Resampling.BICUBIC, shape=(64, 64)),
    Preprocessing(64, square="stretched", shape=(64, 64)),
    Preprocessing(60, square="padded", pad=0, filter=Image.Resampling.BILINEAR, shape=(64, 64)),
]


@pytest.mark.parametrize("preprocessing", KINDS)
def test_the_graphs_letterbox_is_that_of_training(preprocessing):
    graph, opsets = letterbox_graph(preprocessing, resize=True), [helper.make_opsetid("", 18)]
    model = helper.make_model(graph, ir_version=8, opset_imports=opsets)
    session, rng = onnxruntime.InferenceSession(model.SerializeToString()), np.random.default_rng(0)
    shapes = [(1, 1), (1, 700), (900, 2), (96, 64), (192, 192), (191, 383), (1537, 1025)]
    for shape in [*shapes, *rng.integers(10, 800, (12, 2))]:
        images = rng.integers(0, 256, (2, *shape, 3), dtype=np.uint8)
        if preprocessing.filter == Image.Resampling.BICUBIC:
            images = images // 2 + 64  # Pillow clips overshoots between its two passes
        (own,) = session.run(None, {"images": images})
        expected = preprocessing.letterbox([preprocessing.resized(image) for image in images])
        assert own.shape == expected.shape
        gaps = np.abs(own.astype(int) - expected)
        assert gaps.max() <= 2 and gaps.mean() < 0.7, shape


def test_the_documented_lines_give_the_boxes_of_predict_on_a_large_photo(smoke_run, exported):
    Path("model.onnx").symlink_to(exported)
    photo = grainy_photo(smoke_run.example)
    exec(documented("shipping.md", "python"), scope := {})
    (expected,) = detcli.load(smoke_run.folder, overrides=EXACT).predict(photo)
    labels = [scope["classes"][label] for label in scope["labels"]]
    assert_gives(expected, scope["boxes"], scope["scores"], labels)


def test_boxes_lie_inside_the_image_and_size_is_an_input(smoke_run, exported):
    image = Image.open(smoke_run.example).resize((500, 70))
    (boxes,) = called(exported, image, ["boxes"], score=np.zeros(1, np.float32))
    assert len(boxes) > 50 and (boxes[:, 2:] > boxes[:, :2]).all()
    assert boxes.min() == 0 and boxes[:, 3].max() == 70
    image = Image.open(smoke_run.example)
    boxes, scores, labels = called(exported, image, size=np.array([256]))
    model = detcli.load(smoke_run.folder, size=256, runtime="torch", overrides=EXACT)
    assert_gives(model.predict(image)[0], boxes, scores, [model.classes[n] for n in labels])


@pytest.mark.parametrize("nms", [True, False])
def test_a_file_of_version_0_3_gives_the_boxes_of_its_run(nms):
    file = FIXTURES / "released-0.3/model.onnx"
    if not nms:  # as --no-nms wrote it
        outputs = ["all_boxes", "all_scores"]
        onnx.utils.extract_model(file, "cut.onnx", ["images"], outputs, check_model=False)
        cut = onnx.load(file := "cut.onnx")
        cut.metadata_props.extend(onnx.load(FIXTURES / "released-0.3/model.onnx").metadata_props)
        onnx.save(cut, file)
    photo = FIXTURES / "format-1/data/val/val_001.jpg"
    (expected,) = detcli.load(FIXTURES / "format-1", runtime="torch", overrides=EXACT).predict(
        photo
    )
    (found,) = detcli.load(file).predict(photo)
    assert_gives(expected, found.boxes, found.scores, found.labels)
