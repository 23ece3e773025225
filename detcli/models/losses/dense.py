"""The one loss path of all dense heads: assign, then score classes, boxes and the extra output."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from detcli.config import LossConfig
from detcli.models.assigners.base import Assigner, Assignment
from detcli.models.batch import Batch, Objects
from detcli.models.coders import DistanceCoder
from detcli.models.heads.base import DenseOutput
from detcli.models.overlap import contains, iou
from detcli.registry import BOX_LOSSES, CLASS_LOSSES


class Pairs(NamedTuple):
    """N pairs of a prior and an object. Shapes are fixed, so the host never waits for a GPU:
    a pair that the assigner did not choose stays in the list, with `chosen` at 0."""

    image: Tensor
    prior: Tensor
    label: Tensor
    boxes: Tensor  # (N, 4) the object's
    chosen: Tensor  # 1 or 0


class DenseLoss:
    """Maps a head's output and a batch to named, weighted losses."""

    def __init__(self, assigner: Assigner, config: LossConfig, extra: str | None) -> None:
        self.assigner, self.extra, self.distribution = assigner, extra, config.distribution
        self.class_loss = CLASS_LOSSES.build(config.classes)
        self.box_loss = BOX_LOSSES.build(config.box)

    def __call__(self, output: DenseOutput, batch: Batch) -> dict[str, Tensor]:
        assignment = self._assign(output, batch.objects)
        pairs = _pairs(assignment, batch.objects)
        coder, places = output.coder, output.priors.places.take(pairs.prior)
        raw = output.raw_boxes[pairs.image, pairs.prior]
        offsets, wanted = coder.offsets(raw), coder.encode(pairs.boxes, places)
        boxes = coder.decode(offsets, places)

        quality = pairs.chosen
        if assignment.quality is not None and self.class_loss.target != "one":
            quality = quality * assignment.quality.flatten()
        elif self.class_loss.target == "iou":
            quality = quality * iou(boxes.detach(), pairs.boxes).clamp(min=0.01)
        divisor = batch.normaliser(quality.sum())

        losses = self._class_losses(output, batch, pairs, quality, assignment.background)
        if self.extra == "centerness":
            assert output.extra is not None
            target = _centerness(places.points, pairs.boxes)
            logits = output.extra[pairs.image, pairs.prior]
            losses["centerness"] = F.binary_cross_entropy_with_logits(
                logits, target, quality, reduction="sum"
            )
        compared = (offsets, wanted) if self.box_loss.on_offsets else (boxes, pairs.boxes)
        losses["box"] = self.box_loss.weight * self.box_loss.function(*compared) @ quality
        if isinstance(coder, DistanceCoder) and coder.bins:
            losses["distribution"] = (
                self.distribution * coder.distribution_loss(raw, wanted) @ quality
            )
        return {name: loss / divisor for name, loss in losses.items()}

    @torch.no_grad()
    def _assign(self, output: DenseOutput, objects: Objects) -> Assignment:
        if len(objects.boxes):
            return self.assigner(output, objects)
        none = objects.image.view(0, 1)
        return Assignment(none, none.bool())

    def _class_losses(
        self,
        output: DenseOutput,
        batch: Batch,
        pairs: Pairs,
        quality: Tensor,
        background: Tensor | None,
    ) -> dict[str, Tensor]:
        """Either the class logits tell objects from background, or else objectness does."""
        weights = background
        if len(batch.ignored.boxes):
            outside = outside_regions(
                output.priors.places.points, output.logits.shape, batch.ignored
            )
            weights = outside if weights is None else weights * outside
        losses, logits, label = {}, output.logits, pairs.label
        if self.extra == "objectness":
            assert output.extra is not None
            own = logits[pairs.image, pairs.prior]
            targets = (torch.arange(own.shape[1], device=own.device) == label[:, None]).float()
            each = F.binary_cross_entropy_with_logits(own, targets, reduction="none")
            losses["label"] = each.sum(1) @ quality
            logits, label = output.extra[..., None], torch.zeros_like(label)
            weights = None if weights is None else weights.amin(2, keepdim=True)
        place = (pairs.image, pairs.prior, label)
        targets = torch.zeros_like(logits).index_put_(place, quality, accumulate=True)
        each = self.class_loss(logits, targets)
        if weights is not None:
            each = each * torch.where(targets > 0, 1.0, weights)
        return {"class": self.class_loss.weight * each.sum(), **losses}


def outside_regions(points: Tensor, shape: torch.Size, regions: Objects) -> Tensor:
    """Of `shape` (B, P, C): 0 where a point (P, 2) or (B, P, 2) lies in an ignored region of that
    class or of every class (label -1), else 1."""
    images, count, classes = shape
    inside = contains(regions.boxes[:, None], points[regions.image] if points.ndim == 3 else points)
    slots = classes + 1  # the first is for every class
    covered = points.new_zeros(images * slots, count)
    covered.index_add_(0, regions.image * slots + regions.labels + 1, inside.float())
    covered = covered.view(images, slots, count)
    return (covered[:, :1] + covered[:, 1:] == 0).float().transpose(1, 2)


def _pairs(assignment: Assignment, objects: Objects) -> Pairs:
    count = assignment.prior.shape[1]
    image, label, boxes = (
        values.repeat_interleave(count, 0)
        for values in (objects.image, objects.labels, objects.boxes)
    )
    return Pairs(
        image, assignment.prior.flatten(), label, boxes, assignment.chosen.flatten().float()
    )


def _centerness(points: Tensor, boxes: Tensor) -> Tensor:
    """(N,) 1 at the centre of a box, falling to 0 at its sides."""
    near, far = (points - boxes[:, :2]).clamp(min=1e-3), (boxes[:, 2:] - points).clamp(min=1e-3)
    return (torch.minimum(near, far) / torch.maximum(near, far)).prod(1).sqrt()
