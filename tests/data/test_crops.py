from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from detcli.data.cache import ImageCache
from detcli.data.crops import Crops
from detcli.engine.batches import Batches
from detcli.engine.group import Group
from tests.models.parts import training_images

CROPPED = ("data.size=768", "data.crop=64", "data.start_size=1")


@pytest.mark.parametrize("seed", range(3))
def test_most_windows_hold_a_whole_object_and_none_is_too_small(tiny_data, seed):
    table = training_images("yolo_af", tiny_data)[1].table
    table = replace(table, xywh=table.xywh * [1, 1, 0.2, 0.2])
    crops, rows = Crops(table, 768, 64), np.repeat(np.arange(len(table)), 50)
    centres, sides = crops.draw(rows, np.random.default_rng(seed))
    held = []
    for row, centre, side in zip(rows, centres, sides):
        boxes = table.clipped[table.rows(row)] * 768 / table.sizes[row].max()
        held.append((np.abs(boxes - np.tile(centre, 2)) <= side / 2).all(1).any())
    assert 0.72 < np.mean(held) < 0.97 and 64 <= sides.min() < sides.max() < 256


def test_boxes_follow_the_pixels_of_a_crop(tiny_data):
    """Each image is painted black, with its boxes in white."""
    card, images = training_images("yolo_af", tiny_data, *CROPPED)
    table = images.table
    for row in range(len(table)):
        pixels = images.kept[table.files[row]] = np.zeros_like(images[row])
        for box in table.clipped[table.rows(row)] * 768 / table.sizes[row].max():
            x1, y1, x2, y2 = box.round().astype(int)
            pixels[y1:y2, x1:x2] = 255
    batches = Batches(images, card, 2, Group())
    orders, sizes = batches.orders(0, lambda step: 1.0), set()
    for order in (next(orders) for _ in range(18)):
        sizes.add(max(order.size))
        for sample in (batches.augmented(row, order) for row in order.rows):
            painted = np.zeros(sample.pixels.shape[:2], bool)
            for x1, y1, x2, y2 in sample.boxes.round().astype(int):
                painted[y1:y2, x1:x2] = True
            assert (painted != (sample.pixels[..., 0] > 184)).mean() < 0.04
    assert min(sizes) < 768 / 2


def test_images_on_disk_equal_their_files_and_need_no_decoding(tiny_data, monkeypatch, notes):
    table = training_images("yolo_af", tiny_data)[1].table
    images, late = ImageCache(table, 200), ImageCache(table, 200)
    decoded = [images[row] for row in range(len(table))]
    late.spill(Path(), -1)
    assert "11 images" in notes[-1] and np.array_equal(late[5], decoded[5])
    images.spill(Path(), 60)
    monkeypatch.delattr("detcli.data.cache.read_image")
    assert all(np.array_equal(images[row], pixels) for row, pixels in enumerate(decoded))
    assert not list(Path().iterdir())
