import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import detcli
from detcli.api.scoring import from_model
from detcli.data.cache import ImageCache
from detcli.data.read import read_dataset
from detcli.errors import UserError
from detcli.ops.boxes import iou


@pytest.fixture(scope="module")
def model(smoke_run):
    return detcli.load(smoke_run.folder, runtime="torch", overrides=["train.precision=fp32"])


def test_paths_arrays_and_pillow_images_agree(model, smoke_run):
    image = Image.open(smoke_run.example)
    first, *others = model.predict([smoke_run.example, np.asarray(image), image])
    assert len(first.labels) and (first.width, first.height) == image.size
    assert first.scores.min() >= model.card.calibration.threshold - 1e-6
    for other in others:
        assert (other.file, other.labels) == (None, first.labels)
        assert np.allclose(other.boxes, first.boxes, atol=0.01)


def test_boxes_are_in_pixels_of_the_upright_image(model, smoke_run, tmp_path):
    image, exif = Image.open(smoke_run.example), Image.Exif()
    exif[0x0112] = 6
    large = image.resize((image.width * 4, image.height * 4)).transpose(Image.Transpose.ROTATE_90)
    large.save(tmp_path / "a.jpg", exif=exif, quality=98)
    plain, turned = model.predict([smoke_run.example, tmp_path / "a.jpg"])
    assert (turned.width, turned.height) == (4 * plain.width, 4 * plain.height)
    assert iou(4 * plain.boxes[0], turned.boxes).max() > 0.85


def test_the_batch_size_changes_no_detection(smoke_run, tiny_data):
    model = detcli.load(smoke_run.folder, runtime="torch", overrides=["train.precision=fp32"])
    images = ImageCache(read_dataset(tiny_data).splits["train"], 192)
    together = model.results(images)
    model.batch = 1
    alone = model.results(images)
    confident = [results.select(results.score > 0.05) for results in (together, alone)]
    assert len(confident[0]) and np.allclose(confident[0].xywh, confident[1].xywh, atol=0.01)


def test_an_odd_max_dets_raises_the_models_cap_in_full(smoke_run, tiny_data):
    scored = from_model(smoke_run.folder, None, None, {"data.path": str(tiny_data)}, 1001)
    assert scored.card.config.model.nms.max_detections == 1001


def test_extreme_shapes_and_bad_arrays(model):
    shapes = [(1, 1), (2, 900, 3), (900, 1, 4)]
    assert [p.width for p in model.predict([np.zeros(s, np.uint8) for s in shapes])] == [1, 900, 1]
    for array in (np.zeros(9, np.uint8), np.zeros((3, 90, 90), np.uint8)):
        with pytest.raises(UserError, match="shape"):
            model.predict(array)


def test_an_endless_generator_is_answered_item_by_item(model, smoke_run):
    image, given = np.asarray(Image.open(smoke_run.example)), []

    def camera():
        while True:
            given.append(image)
            yield image

    for number, found in zip(range(1, 4), model.stream(camera())):
        assert len(given) == number and found.labels


def test_the_predict_job_from_python(smoke_run):
    done = detcli.predict(smoke_run.example, smoke_run.folder, out="out", runtime="torch")
    (found,) = done.predictions
    assert len(json.loads(Path("out/results.json").read_text())) == len(found.labels) > 0
    assert len(list(done.folder.glob("*.jpg"))) == done.count == 1
