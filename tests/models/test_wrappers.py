from pathlib import Path

import pytest
import torch

from detcli.config import load_config
from detcli.errors import UserError
from detcli.models.wrappers import BoxVoting, FlipTTA, for_inference, vote
from detcli.sources import open_model
from tests.models.parts import detector


def test_a_worked_vote():
    boxes = [[0, 0, 10, 10], [0, 0, 10, 14], [0, 0, 10, 11], [20, 0, 30, 10], [5, 5, 5, 5]]
    scores = [[0.6, 0], [0.2, 0.1], [0.1, 0.9], [0.5, 0], [0.3, 0]]
    # The first two are one object; the third is of another class, and the last has no area.
    wanted = [[0, 0, 10, 11], [0, 0, 10, 11], *boxes[2:]]
    boxes, scores, wanted = (torch.tensor([rows]).float() for rows in (boxes, scores, wanted))
    assert vote(boxes, scores).allclose(wanted)
    assert vote(boxes, scores, voters=4).allclose(boxes)  # without the second


def test_flip_tta_is_refused_without_nms():
    model = open_model(Path(__file__).parents[1] / "fixtures/format-4")
    with pytest.raises(UserError, match="needs NMS"):
        model.configured({"model.mirror": True, "model.nms.type": "none"})


def test_a_threshold_moves_no_box():
    model = BoxVoting(detector("yolo_af", "model.refine=true").eval(), 200)
    images = torch.randint(256, (1, 64, 96, 3), dtype=torch.uint8).numpy()
    (everything,) = model.detect(images, 0)
    (best,) = model.detect(images, float(everything.scores[5]))
    assert 5 < len(best.boxes) < len(everything.boxes)
    assert (best.boxes == everything.boxes[: len(best.boxes)]).all()


def test_flip_tta_adds_the_boxes_of_the_flipped_image():
    both = FlipTTA(plain := detector())
    images = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    boxes, scores = both.eval().scored_boxes(images)
    (own, own_scores), (other, other_scores) = map(
        plain.eval().scored_boxes, (images, images.flip(2))
    )
    other = other[..., [2, 1, 0, 3]] * torch.tensor([-1, 1, -1, 1]) + torch.tensor([96, 0, 96, 0])
    assert boxes.allclose(torch.cat([own, other], 1), atol=1e-3)
    assert scores.allclose(torch.cat([own_scores, other_scores], 1), atol=1e-6)


@pytest.mark.parametrize("family", ["centernet", "faster_rcnn", "rt_detr"])
@torch.no_grad()
def test_the_wrappers_take_any_detector_and_are_absent_when_off(family):
    plain, off = detector(family).eval(), load_config(family).model
    assert for_inference(plain, off) is plain
    wrapped = for_inference(plain, load_config(family, ["model.vote=1", "model.mirror=1"]).model)
    images = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    for own, flipped, both in zip(
        *(
            model.candidates(v, 0)
            for model, v in ((plain, images), (plain, images.flip(2)), (wrapped, images))
        )
    ):
        assert both[1].max().isclose(max(own[1].max(), flipped[1].max()), rtol=1e-4)
