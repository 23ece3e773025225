import base64
import io

import numpy as np
import pytest
from PIL import Image

from detcli.data.read import read_dataset
from detcli.report import crops
from detcli.report.crops import cut_crops, windows_around
from tests.samples import coco_json, picture, write


def table_of(folder, images, size):
    truth = coco_json([(1, 1, (0, 0, 5, 5))], images, size=size)
    return read_dataset(write(folder / "t.json", truth)).splits["train"]


def pixels_of(crop):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(crop.uri.partition(",")[2]))))


def test_windows_stay_inside_the_image():
    boxes = np.array([[100, 100, 200, 150], [0, 0, 4, 4], [0, 0, 500, 300], [900, 10, 910, 20]])
    assert windows_around(boxes, np.tile([500, 300], (4, 1))).tolist() == [
        [60, 35, 180, 180],
        [0, 0, 64, 64],
        [0, 0, 500, 300],
        [436, 0, 64, 64],
    ]


@pytest.mark.parametrize("box", [(900, 40, 930, 60), (301, 203, 901, 703), (5, 600, 290, 790)])
def test_a_box_drawn_in_the_window_lies_on_its_object(tmp_path, box):
    photo = Image.new("L", (1001, 801))
    photo.paste(255, box)
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.rotate(90, expand=True).save(tmp_path / "1.jpg", exif=exif)
    (crop,) = cut_crops(table_of(tmp_path, 1, photo.size), np.array([0]), np.array([box]))
    pixels = pixels_of(crop)
    assert max(pixels.shape) <= crops.SIDE
    ys, xs = np.nonzero(pixels[..., 0] > 127)
    step = np.tile(np.array(crop.window[2:]) / pixels.shape[1::-1], 2)
    found = np.tile(crop.window[:2], 2) + step * [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
    assert (np.abs(found - box) <= step).all()


def test_each_image_is_decoded_once_and_the_first_crops_are_kept(tmp_path, monkeypatch):
    for name in ("1.jpg", "3.jpg"):
        picture(tmp_path / name)
    table, read, decoded = table_of(tmp_path, 3, (100, 50)), crops.read_image, []
    monkeypatch.setattr(crops, "read_image", lambda *args: decoded.append(args) or read(*args))
    image, boxes = np.array([2, 1, 0, 2, 0]), np.tile([10.0, 10, 30, 30], (5, 1))
    every = cut_crops(table, image, boxes, rule="full-range")
    assert [crop is not None for crop in every] == [True, False, True, True, True]
    assert every[0] == every[3] != every[2] == every[4]
    assert [rule for _, _, rule in decoded] == ["full-range"] * 3
    room = len(every[0].uri) + len(every[2].uri)
    assert cut_crops(table, image, boxes, most_bytes=room) == [*every[:3], None, None]
    assert cut_crops(table, image[:0], boxes[:0]) == []
