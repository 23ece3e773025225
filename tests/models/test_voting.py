import pytest
import torch

from detcli.config import load_config
from detcli.engine.start import check_model
from detcli.models.voting import vote
from tests.models.parts import TINY, detector


def test_a_worked_vote():
    boxes = [[0, 0, 10, 10], [0, 0, 10, 14], [0, 0, 10, 11], [20, 0, 30, 10], [5, 5, 5, 5]]
    scores = [[0.6, 0], [0.2, 0.1], [0.1, 0.9], [0.5, 0], [0.3, 0]]
    # The first two are one object; the third is of another class, and the last has no area.
    wanted = [[0, 0, 10, 11], [0, 0, 10, 11], *boxes[2:]]
    boxes, scores, wanted = (torch.tensor([rows]).float() for rows in (boxes, scores, wanted))
    assert vote(boxes, scores).allclose(wanted)
    assert vote(boxes, scores, voters=4).allclose(boxes)  # without the second


def test_a_threshold_moves_no_box():
    model = detector("yolo_af", "model.refine=true").eval()
    images = torch.randint(256, (1, 64, 96, 3), dtype=torch.uint8).numpy()
    (everything,) = model.detect(images, 0)
    (best,) = model.detect(images, float(everything.scores[5]))
    assert 5 < len(best.boxes) < len(everything.boxes)
    assert (best.boxes == everything.boxes[: len(best.boxes)]).all()


def test_the_mirrored_boxes_are_those_of_the_mirror_image():
    both, plain = (detector("yolo_af", "model.vote=false", f"model.mirror={on}") for on in (1, 0))
    images = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    boxes, scores = both.eval().scored_boxes(images)
    (own, own_scores), (other, other_scores) = map(
        plain.eval().scored_boxes, (images, images.flip(2))
    )
    other = other[..., [2, 1, 0, 3]] * torch.tensor([-1, 1, -1, 1]) + torch.tensor([96, 0, 96, 0])
    assert boxes.allclose(torch.cat([own, other], 1), atol=1e-3)
    assert scores.allclose(torch.cat([own_scores, other_scores], 1), atol=1e-6)


@pytest.mark.parametrize(
    ("change", "vote_and_mirror"),
    [
        ([], (True, True)),
        (["data.augment.flip=false"], (True, False)),
        (["model.one_to_one=true", "model.nms.type=none"], (False, False)),
        (["model.head.type=query", "model.assigner.type=hungarian"], (False, False)),
    ],
)
def test_vote_and_mirror_are_off_where_they_do_not_apply(change, vote_and_mirror):
    config = load_config("yolo_af", [*TINY, "model.mirror=true", *change])
    check_model(config)
    assert (config.model.vote, config.model.mirror) == vote_and_mirror
