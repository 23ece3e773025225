import cv2
import numpy as np
import pytest

from detcli.data.demo import CLASSES, draw_scene
from detcli.data.mirror import mirrored_classes
from detcli.data.outlines import describe, mirror_of
from detcli.data.table import Table, text_column


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    monkeypatch.setattr("detcli.data.outlines.SEARCHED", 3e6)


def dataset(scenes, classes):
    """A table and its row -> pixels, from (pixels, [(label, xywh)])."""
    names = text_column(f"{n}.jpg" for n in range(len(scenes)))
    sizes = np.array([pixels.shape[1::-1] for pixels, _ in scenes])
    rows = np.array([(n, c, *box) for n, (_, own) in enumerate(scenes) for c, box in own])
    rows, ids = rows.reshape(-1, 6).astype(int), np.arange(len(scenes))
    xywh, no = rows[:, 2:].astype(float), np.zeros(len(rows), bool)
    boxes = rows[:, 0], rows[:, 1], xywh, xywh[:, 2:].prod(1), no, no
    table = Table(
        list(classes), list(classes), names, names, names, ids, sizes, *boxes, 0 * ids, ids < 0
    )
    return table, lambda row: scenes[row][0]


def scene(rng, objects):
    """`objects` are (label or None, a 0/1 shape, the left end of its place)."""
    pixels, boxes = cv2.resize(rng.integers(0, 140, (3, 4, 3), np.uint8), (200, 80)), []
    for label, shape, left in objects:
        side = int(rng.integers(24, 38))
        x, y = left + int(rng.integers(40 - side)), int(rng.integers(80 - side))
        ink = cv2.resize(np.ascontiguousarray(shape), (side, side)) > 0
        pixels[y : y + side, x : x + side][ink] = rng.integers(130, 256, 3)
        boxes += [] if label is None else [(label, (x, y, side, side))]
    return pixels + rng.integers(0, 6, (80, 200, 1), np.uint8) // 2 * (pixels < 250), boxes


def letter(text):
    ink = cv2.putText(np.zeros((90, 90), np.uint8), text, (10, 65), 0, 2, 255, 4) > 127
    x, y, w, h = cv2.boundingRect(ink.astype(np.uint8))
    return ink[y - 2 : y + h + 2, x - 2 : x + w + 2].astype(np.uint8)


def scattered(shapes, images, unlabelled=()):
    """Three objects in each image, anywhere."""
    rng = np.random.default_rng(0)
    scenes = []
    for _ in range(images):
        drawn = zip(rng.integers(len(shapes), size=3), 40 * rng.permutation(5))
        scenes.append(
            scene(rng, [(None if n in unlabelled else n, shapes[n], x) for n, x in drawn])
        )
    return dataset(scenes, [f"c{n}" for n in range(len(shapes))])


def verdict(table, pixels_of):
    return [found[:3] for found in mirrored_classes(table, pixels_of)]


def test_b_and_d_are_found_among_other_letters():
    data = scattered([letter(text) for text in "obkxdr"], 40)
    assert verdict(*data) == [("c1", "c4", "shape"), ("c4", "c1", "shape")]
    assert mirrored_classes(*data) == mirrored_classes(*data)
    assert "flipped 'c1' look like 'c4', against 0 unflipped" in str(mirrored_classes(*data)[0])


def test_one_pair_is_found_among_many_classes(monkeypatch):
    monkeypatch.setattr("detcli.data.mirror.MOST_IMAGES", 150)
    shapes = list(np.random.default_rng(0).integers(0, 2, (100, 5, 5), np.uint8))
    shapes[70] = shapes[20][:, ::-1]
    assert ("c20", "c70", "shape") in verdict(*scattered(shapes, 600))


def test_letters_that_turn_into_no_other_may_be_flipped():
    assert verdict(*scattered([letter(text) for text in "okxrF"], 24)) == []


def test_an_unlabelled_twin_is_found():
    data = scattered([letter(text) for text in "bod"], 40, unlabelled=[2])
    assert verdict(*data) == [("c0", None, "shape")]


@pytest.mark.parametrize(("texts", "mirrored"), [("oo", True), ("ox", False)])
@pytest.mark.parametrize("places", [[(0, 160), (40, 120)], [(0, 40), (40, 80), (120, 160)]])
def test_a_place_matters_only_between_classes_that_look_alike(places, texts, mirrored):
    rng, shapes = np.random.default_rng(0), [letter(text) for text in texts]
    scenes = [scene(rng, zip((0, 1), shapes, places[n % len(places)])) for n in range(30)]
    expected = [("a", "b", "place"), ("b", "a", "place")] if mirrored else []
    assert verdict(*dataset(scenes, "ab")) == expected


@pytest.mark.parametrize("images", [1, 2, 10, 60])
def test_the_demo_shapes_may_be_flipped(images):
    rng = np.random.default_rng(images)
    assert verdict(*dataset([draw_scene(rng) for _ in range(images)], CLASSES)) == []


def test_a_mirrored_descriptor_is_that_of_the_flipped_image():
    pixels, whole = draw_scene(np.random.default_rng(0))[0][:72, :72], [(0, (0, 0, 72, 72))]
    data = dataset([(pixels, whole), (pixels[:, ::-1].copy(), whole)], "a")
    plain, flipped = describe(*data, np.arange(2))
    assert np.allclose(mirror_of(plain), flipped, atol=1e-3)
