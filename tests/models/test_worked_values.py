import itertools

import numpy as np
import pytest
import torch
from torchvision import ops

from detcli.models.anchors import fit_anchors, shape_iou
from detcli.models.assigners.hungarian import Hungarian
from detcli.models.coders import CellCoder, DeltaCoder, DistanceCoder
from detcli.models.heads.base import Features
from detcli.models.heads.coupled import CoupledHead
from detcli.models.priors import Places, make_priors
from detcli.registry import BOX_LOSSES, CLASS_LOSSES
from tests.models.parts import batch_of


def random_boxes(count, seed):
    values = torch.rand(count, 4, generator=torch.Generator().manual_seed(seed)) * 50
    return torch.cat([values[:, :2], values[:, :2] + values[:, 2:] + 1], 1)


def test_yolov3_at_416():
    head = CoupledHead(Features([8] * 3, [8, 16, 32], 80))
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    maps = [torch.zeros(1, 8, side, side) for side in (52, 26, 13)]
    output, last_anchor = head(maps), torch.tensor([10_647 - 13 * 13])
    assert output.logits.shape == (1, 10_647, 80)
    assert head.grid(2, maps[2]).shape == (1, 3, 13, 13, 85)
    box = output.boxes_at(torch.tensor([0]), last_anchor)[0]
    assert ((box[:2] + box[2:]) / 2).tolist() == [16, 16]
    assert (box[2:] - box[:2]).tolist() == [373, 326]
    assert output.extra[0, last_anchor].sigmoid() == 0.5


def test_outputs_line_up_with_their_priors():
    head, features = (
        CoupledHead(Features([1], [8], 2), anchors=((4, 4), (9, 9))),
        torch.zeros(1, 1, 3, 5),
    )
    features[0, 0, 1, 3] = 1
    with torch.no_grad():
        head.outputs[0].weight.zero_()[7 + 4] = 100  # the second anchor's objectness
    output = head([features])
    place = output.priors.places.take(output.extra[0].argmax())
    assert (place.points.tolist(), place.sizes.tolist()) == ([28, 12], [9, 9])


def test_the_window_around_a_centre():
    priors = make_priors([torch.zeros(1, 1, 3, 4)], [8], (((8, 8),),))
    index, valid = priors.around(torch.tensor([[31.0, 1.0]]), 1)
    assert index[0, 0] == 3
    assert sorted(index[valid].tolist()) == [2, 3, 6, 7]


def test_uniform_bins_decode_to_seven_and_a_half_strides():
    coder, place = DistanceCoder(16), Places(torch.zeros(2), torch.tensor([8.0]), torch.ones(2))
    assert coder.decode(coder.offsets(torch.zeros(64)), place).tolist() == [-60, -60, 60, 60]


def test_distribution_loss_splits_between_two_bins():
    raw = torch.tensor([0.1, 0.6, 0.3]).log().repeat(1, 4)
    loss = DistanceCoder(3).distribution_loss(raw, torch.full((1, 4), 1.25))
    assert loss.item() == pytest.approx(-0.75 * np.log(0.6) - 0.25 * np.log(0.3))


@pytest.mark.parametrize("coder", [DistanceCoder(), DeltaCoder(), CellCoder()])
def test_decode_inverts_encode(coder):
    boxes, other = random_boxes(50, 0), random_boxes(50, 1)
    places = Places(other[:, :2], torch.full((50, 1), 16.0), other[:, 2:])
    assert torch.allclose(coder.decode(coder.encode(boxes, places), places), boxes, atol=1e-3)


@pytest.mark.parametrize(
    ("spec", "target", "factors"),
    [
        ({"type": "focal", "alpha": None}, 1.0, [0.0001, 0.49]),
        ({"type": "quality_focal"}, 0.5, [0.49**2, 0.04]),
        ({"type": "varifocal"}, 0.5, [0.5, 0.5]),
        ({"type": "varifocal"}, 0.0, [0.75 * 0.99**2, 0.75 * 0.09]),
    ],
)
def test_class_losses_scale_cross_entropy(spec, target, factors):
    logits = torch.tensor([0.99, 0.3], dtype=torch.float64).logit()
    losses = [
        CLASS_LOSSES.build(s)(logits, torch.full_like(logits, target))
        for s in (spec, {"type": "bce"})
    ]
    assert (losses[0] / losses[1]).tolist() == pytest.approx(factors)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("iou", lambda a, b: 1 - ops.box_iou(a, b).diagonal()),
        ("giou", ops.generalized_box_iou_loss),
        ("diou", ops.distance_box_iou_loss),
        ("ciou", ops.complete_box_iou_loss),
    ],
)
def test_iou_losses_and_their_gradients_equal_torchvisions(name, reference):
    a, b = random_boxes(200, 0).requires_grad_(), random_boxes(200, 1)
    ours, theirs = BOX_LOSSES.build({"type": name}).function(a, b), reference(a, b)
    assert torch.allclose(ours, theirs, atol=1e-5)
    assert torch.allclose(*(torch.autograd.grad(v.sum(), a)[0] for v in (ours, theirs)), atol=1e-5)


@pytest.mark.parametrize(("name", "moves"), [("iou", False), ("giou", True)])
def test_gradient_on_disjoint_boxes(name, moves):
    box = torch.tensor([[0.0, 0, 1, 1]], requires_grad=True)
    BOX_LOSSES.build({"type": name}).function(box, torch.tensor([[5.0, 5, 6, 6]])).backward()
    assert bool(box.grad.any()) == moves


@pytest.mark.parametrize("seed", range(8))
def test_hungarian_equals_brute_force(seed):
    torch.manual_seed(seed)
    truth = torch.cat([random_boxes(5, seed), torch.randint(3, (5, 1))], 1).tolist()
    objects, matcher = batch_of(truth[:2], [], truth[2:]).objects, Hungarian()
    logits, boxes = torch.randn(1, 3, 5, 3), random_boxes(15, 99 + seed).view(1, 3, 5, 4)
    cost, (_, rows, queries) = (
        matcher.cost(logits, boxes, objects, 64)[0],
        matcher(logits, boxes, objects, 64),
    )
    least = sum(
        min(cost[own, list(order)].sum() for order in itertools.permutations(range(5), len(own)))
        for own in ([0, 1], [2, 3, 4])
    )
    assert rows.tolist() == list(range(5))
    assert cost[rows, queries].sum().item() == pytest.approx(least.item())


def test_anchors_find_the_shapes_in_the_data():
    shapes = np.array([[8, 20], [60, 15], [90, 100]])
    sizes = shapes.repeat(200, 0) * np.random.default_rng(0).uniform(0.9, 1.1, (600, 2))
    assert fit_anchors(sizes, 3) == pytest.approx(shapes, rel=0.03)
    assert (shape_iou(sizes, shapes) >= 0.5).mean(0) == pytest.approx([1 / 3] * 3)
