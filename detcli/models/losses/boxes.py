"""Box losses. Each maps predictions and targets (N, 4) to a loss (N,)."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from detcli.config import Positive, Weight
from detcli.models.overlap import area, intersection, iou
from detcli.registry import BOX_LOSSES

EPS = 1e-7


class BoxLoss(NamedTuple):
    """`function` compares `xyxy` boxes or, with `on_offsets`, the coder's offsets."""

    function: Callable[[Tensor, Tensor], Tensor]
    weight: float
    on_offsets: bool = False


@BOX_LOSSES.register("l1")
def l1(*, weight: Weight = 1.0) -> BoxLoss:
    """The summed absolute error of the four offsets."""
    return BoxLoss(lambda a, b: (a - b).abs().sum(-1), weight, on_offsets=True)


@BOX_LOSSES.register("smooth_l1")
def smooth_l1(*, weight: Weight = 1.0, beta: Positive = 0.11) -> BoxLoss:
    """L1, but quadratic for errors under `beta`."""
    return BoxLoss(
        lambda a, b: F.smooth_l1_loss(a, b, reduction="none", beta=beta).sum(-1), weight, True
    )


@BOX_LOSSES.register("iou")
def plain_iou(*, weight: Weight = 2.5) -> BoxLoss:
    """1 - IoU. It has no gradient while the boxes are apart."""
    return BoxLoss(lambda a, b: 1 - iou(a, b), weight)


@BOX_LOSSES.register("giou")
def giou(*, weight: Weight = 2.5) -> BoxLoss:
    """1 - IoU, plus the share of the enclosing box that neither covers."""
    return BoxLoss(giou_loss, weight)


@BOX_LOSSES.register("diou")
def diou(*, weight: Weight = 2.5) -> BoxLoss:
    """1 - IoU, plus the squared distance of the centres over the enclosing box's diagonal."""
    return BoxLoss(lambda a, b: 1 - iou(a, b) + _centre_gap(a, b), weight)


@BOX_LOSSES.register("ciou")
def ciou(*, weight: Weight = 2.5) -> BoxLoss:
    """DIoU, plus a term for the difference in aspect ratio."""
    return BoxLoss(_ciou_loss, weight)


# torchvision has these three, but indexes by a mask in them, which makes the host wait for a GPU.
def giou_loss(a: Tensor, b: Tensor) -> Tensor:
    """1 - GIoU of boxes (..., 4) that broadcast."""
    shared, hull = intersection(a, b), _hull(a, b)
    union, enclosing = area(a) + area(b) - shared, hull[..., 0] * hull[..., 1]
    return 1 - shared / (union + EPS) + (enclosing - union) / (enclosing + EPS)


def _ciou_loss(a: Tensor, b: Tensor) -> Tensor:
    def angle(boxes: Tensor) -> Tensor:
        width, height = (boxes[..., 2:] - boxes[..., :2]).unbind(-1)
        return torch.atan2(width + EPS, height + EPS)

    miss, shape = 1 - iou(a, b), 4 / math.pi**2 * (angle(a) - angle(b)) ** 2
    return miss + _centre_gap(a, b) + (shape / (miss + shape + EPS)).detach() * shape


def _centre_gap(a: Tensor, b: Tensor) -> Tensor:
    gap = (a[..., :2] + a[..., 2:] - b[..., :2] - b[..., 2:]) / 2
    return gap.square().sum(-1) / (_hull(a, b).square().sum(-1) + EPS)


def _hull(a: Tensor, b: Tensor) -> Tensor:
    """(..., 2) width and height of the box that encloses both."""
    return torch.maximum(a[..., 2:], b[..., 2:]) - torch.minimum(a[..., :2], b[..., :2])
