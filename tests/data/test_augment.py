import numpy as np
import pytest

from detcli.data.augment import Context, Sample, build_augmentations, placed
from detcli.data.demo import CLASSES, draw_scene
from detcli.errors import UserError
from detcli.ops.boxes import iou, to_xyxy


def red_box():
    pixels = np.zeros((90, 120, 3), np.uint8)
    pixels[20:50, 30:80, 0] = 255
    return Sample(pixels, np.float32([[30, 20, 80, 50]]), np.array([3]), np.array([False]))


@pytest.mark.parametrize(
    "settings",
    [
        {"zoom": {"low": 0.5, "high": 2}},
        {"flip": {"vertical": 0.5}},
        {"color": True},
        {"mosaic": {"p": 1}},
    ],
)
def test_boxes_follow_their_pixels(settings):
    (augment,) = build_augmentations(settings)
    for seed in range(30):
        context = Context(np.random.default_rng(seed), (128, 96), 0.0, red_box)
        sample = placed(augment(red_box(), context), context.canvas)
        red = sample.pixels[..., 0].astype(int) - sample.pixels[..., 1] > 60
        inner, outer = np.zeros((2, 96, 128), bool)
        for x1, y1, x2, y2 in sample.boxes.round().astype(int):
            inner[y1 + 1 : y2 - 1, x1 + 1 : x2 - 1] = True
            outer[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = True
        assert red[inner].all() and not red[~outer].any()


def test_a_sliver_of_an_object_is_ignored_and_not_background():
    assert placed(red_box(), (40, 96)).ignored.tolist() == [True]
    assert placed(red_box(), (60, 96)).ignored.tolist() == [False]
    assert len(placed(red_box(), (20, 96)).boxes) == 0


def test_augmentations_turn_off_and_refuse_unknown_names():
    assert build_augmentations({"flip": False, "zoom": None}) == []
    with pytest.raises(UserError, match="Did you mean 'flip'"):
        build_augmentations({"flipp": {}})


def test_the_demo_set_is_seeded_and_varied():
    assert np.array_equal(*(draw_scene(np.random.default_rng(0))[0] for _ in range(2)))
    rng = np.random.default_rng(0)
    scenes = [draw_scene(rng)[1] for _ in range(60)]
    boxes = [to_xyxy(np.array([box for _, box in scene])) for scene in scenes if scene]
    widths = np.concatenate([own[:, 2] - own[:, 0] for own in boxes])
    assert len(boxes) < len(scenes)
    assert {label for scene in scenes for label, _ in scene} == set(range(len(CLASSES)))
    assert widths.min() < 16 and widths.max() > 90
    assert any(np.triu(iou(own[:, None], own), 1).max() > 0.1 for own in boxes)
