"""Class losses. Each maps logits and targets of one shape to a loss of that shape."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import sigmoid_focal_loss

from detcli.config import Share, Weight
from detcli.registry import CLASS_LOSSES


class ClassLoss:
    """`target` says what a positive aims for: the assigner's quality (or 1), always 1, or the
    assigner's quality (or the IoU of its box)."""

    target: Literal["assigned", "one", "iou"] = "assigned"
    weight: float

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        raise NotImplementedError


@CLASS_LOSSES.register("bce")
class BinaryCrossEntropy(ClassLoss):
    """Binary cross-entropy."""

    def __init__(self, *, weight: Weight = 1.0) -> None:
        self.weight = weight

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")


@CLASS_LOSSES.register("focal")
class Focal(ClassLoss):
    """Cross-entropy times (1 - p)^`gamma`. Positives weigh `alpha`; null weighs all alike."""

    target = "one"

    def __init__(
        self, *, weight: Weight = 1.0, alpha: Share | None = 0.25, gamma: Weight = 2.0
    ) -> None:
        self.weight, self.alpha, self.gamma = weight, alpha, gamma

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        alpha = -1 if self.alpha is None else self.alpha
        return sigmoid_focal_loss(logits, targets, alpha, self.gamma)


@CLASS_LOSSES.register("quality_focal")
class QualityFocal(ClassLoss):
    """Cross-entropy against the box's quality, times |quality - p|^`gamma`."""

    target = "iou"

    def __init__(self, *, weight: Weight = 1.0, gamma: Weight = 2.0) -> None:
        self.weight, self.gamma = weight, gamma

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        gap = (targets - logits.sigmoid()).abs().clamp(min=1e-12)
        return (
            F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * gap**self.gamma
        )


@CLASS_LOSSES.register("varifocal")
class Varifocal(ClassLoss):
    """Positives weigh their quality; negatives weigh `alpha` * p^`gamma`."""

    target = "iou"

    def __init__(self, *, weight: Weight = 1.0, alpha: Share = 0.75, gamma: Weight = 2.0) -> None:
        self.weight, self.alpha, self.gamma = weight, alpha, gamma

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        weights = torch.where(
            targets > 0, targets, self.alpha * logits.detach().sigmoid() ** self.gamma
        )
        return F.binary_cross_entropy_with_logits(logits, targets, weights, reduction="none")


@CLASS_LOSSES.register("softmax")
class Softmax(ClassLoss):
    """Cross-entropy over the classes and background. Only for the roi head, which computes it."""

    def __init__(self, *, weight: Weight = 1.0) -> None:
        self.weight = weight
