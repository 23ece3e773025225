import pytest
import torch

from detcli.config import RefinerConfig
from detcli.models.losses.refinement import refinement_losses
from detcli.models.overlap import iou
from detcli.models.priors import make_priors
from detcli.models.refiner import LEAST_QUALITY, Refiner
from tests.models.parts import batch_of, detector, hard_batch

CONVOLUTIONAL = ("accurate", "model.context.name=null")


class Proposing:
    """Stands for a dense head's output: every prior proposes one of these boxes."""

    def __init__(self, *boxes):
        self.boxes = torch.tensor(boxes).float()

    def boxes_at(self, image, prior):
        return self.boxes[prior % len(self.boxes)]


@pytest.mark.parametrize("rescore", [False, True])
def test_it_learns_to_find_edges_and_to_doubt_background(rescore):
    torch.manual_seed(0)
    refiner, level = Refiner(1, 2, RefinerConfig(rescore=rescore)), torch.zeros(2, 1, 48, 48)
    batch = batch_of([(20, 10, 70, 40, 0)], [], size=96)
    level[0, 0, 5:20, 10:35] = 1
    near, far = (14, 13, 65, 44), (40, 60, 90, 90)  # the first is 4.5 px off on average
    optimiser = torch.optim.Adam(refiner.parameters(), 3e-3)
    for _ in range(80):
        optimiser.zero_grad()
        losses = refinement_losses(
            refiner, [level], batch, Proposing(near, far), torch.ones(2, 8, 1)
        )
        sum(losses.values()).backward()
        optimiser.step()
    boxes, quality = refiner(refiner.read([level]), torch.tensor([[near, far]] * 2).float())
    assert (boxes[0, 0] - batch.objects.boxes).abs().mean() < 2.25
    if rescore:
        assert quality.sigmoid()[0, 0] > 0.6 and quality.sigmoid()[0, 1] < 0.2


def test_an_ignored_region_is_not_taught_as_background():
    refiner, maps = Refiner(1, 2, RefinerConfig(rescore=True)), [torch.ones(1, 1, 32, 32)]

    def quality_loss(ignored):
        batch = batch_of([(-9, -9, 64, 64, 2)] if ignored else [], ignored=[0])
        output, scores = Proposing((10, 10, 30, 30)), torch.ones(1, 8, 3)
        return refinement_losses(refiner, maps, batch, output, scores)["quality"]

    assert quality_loss(ignored=True) == 0 < quality_loss(ignored=False)


def test_peaks_are_the_highest_in_their_cells_on_each_level():
    maps = [torch.zeros(1, 1, 2, 4), torch.zeros(1, 1, 1, 2)]
    priors = make_priors(maps, (8, 16), (((8, 8),), ((16, 16),)))
    values = torch.tensor([[5.0, 4, 1, 2, 0, 1, 0, 3, 1, 2]])
    assert priors.peaks(values)[0].nonzero().flatten().tolist() == [0, 7, 9]


@pytest.mark.parametrize("limit", [{"boxes": 2}, {"peaks": True}])
def test_duplicates_are_left_out_and_not_weaker_objects(limit):
    maps = [torch.zeros(1, 1, 1, 6)]
    priors = make_priors(maps, (8,), (((8, 8),),))
    refiner = Refiner(1, 8, RefinerConfig(rescore=True, min_score=0.1, **limit)).eval()
    scores = torch.tensor([0.9, 0.8, 0.7, 0.05, 0.3, 0.05]).view(1, 6, 1)
    _, rescored = refiner.refine_best(maps, priors.anchors[None], scores, priors)
    refined = (rescored / scores).flatten() > LEAST_QUALITY + 0.01
    assert refined.tolist() == [True, False, False, False, True, False]


@torch.no_grad()
def test_an_images_boxes_depend_neither_on_its_batch_nor_on_fixed_shapes():
    images = torch.randint(256, (2, 64, 96, 3), dtype=torch.uint8)
    images[1] = images[1] // 8
    plain = detector(*CONVOLUTIONAL, "model.refine=false").train()
    floor = float(plain.scored_boxes(images)[1].amax(2).quantile(0.8))
    model = detector(*CONVOLUTIONAL, f"model.refiner.min_score={floor}").train()
    for module in model.modules():  # statistics of these images, so that their scores differ
        module.momentum = 1.0
    model.scored_boxes(images)
    together = model.eval().scored_boxes(images)
    model.refiner.fixed_shapes = True
    fixed = model.scored_boxes(images)
    model.refiner.fixed_shapes = False
    alone = map(torch.cat, zip(*(model.scored_boxes(image[None]) for image in images)))
    for ours, one, other in zip(together, alone, fixed):
        assert torch.allclose(ours, one, atol=1e-3) and torch.allclose(ours, other, atol=1e-3)
    assert iou(together[0], fixed[0]).min() > 0.999


def test_empty_tiny_and_crowded_images_give_finite_losses():
    losses = detector(*CONVOLUTIONAL).loss(hard_batch())
    assert {"refine", "quality"} <= losses.keys() and sum(losses.values()).isfinite()
