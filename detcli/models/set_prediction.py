"""Set prediction: a query head, trained by one-to-one matching so that it needs no NMS."""

import torch
from torch import Tensor, nn

from detcli.config import ModelConfig
from detcli.errors import UserError
from detcli.models.assembled import Assembled
from detcli.models.backbones import Backbone
from detcli.models.batch import Batch, Objects
from detcli.models.heads.query import Denoising, QueryHead
from detcli.models.losses.dense import outside_regions
from detcli.models.overlap import centre_distance, iou
from detcli.registry import ASSIGNERS, BOX_LOSSES, CLASS_LOSSES

LABEL_NOISE = 0.25


class SetDetector(Assembled):
    """Every decoder layer, and the encoder's picks, get the same loss."""

    head: QueryHead

    def __init__(
        self, config: ModelConfig, backbone: Backbone, neck: nn.Module, head: QueryHead
    ) -> None:
        super().__init__(config, backbone, neck, head)
        if config.assigner["type"] != "hungarian":
            raise UserError("model.assigner: the query head has no priors, so it needs hungarian.")
        self.matcher = ASSIGNERS.build(config.assigner)
        self.class_loss, self.box_loss = (
            CLASS_LOSSES.build(config.loss.classes),
            BOX_LOSSES.build(config.loss.box),
        )
        if self.box_loss.on_offsets:
            raise UserError("model.loss.box: the query head has L1 already; name an IoU loss here.")

    def head_losses(self, maps: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        objects, size = batch.objects, max(batch.images.shape[1:3])
        noised, answers = _denoising(objects, self.head) if self.head.denoising else (None, None)
        logits, boxes = self.head([level.float() for level in maps], noised)
        real = logits.shape[2] - (len(noised.group) if noised else 0)
        divisor = batch.normaliser(logits.new_tensor(len(objects.boxes))) * len(logits)
        pairs = self.matcher(logits[:, :, :real], boxes[:, :, :real], objects, size)
        losses = self._losses(logits[:, :, :real], boxes[:, :, :real], pairs, batch)
        losses = {name: loss / divisor for name, loss in losses.items()}
        if answers is not None:
            layers = torch.arange(len(logits) - 1, device=logits.device)
            pairs = torch.cat(
                [layers.repeat_interleave(answers.shape[1])[None], answers.repeat(1, len(layers))]
            )
            denoised = self._losses(logits[1:, :, real:], boxes[1:, :, real:], pairs, batch)
            divisor = batch.normaliser(logits.new_tensor(answers.shape[1])) * len(logits)
            losses["denoising"] = torch.stack(list(denoised.values())).sum() / divisor
        return losses

    def scored_boxes(self, images: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        logits, boxes = self.head([level.float() for level in self.features(images, tokens)])
        return boxes[-1], logits[-1].sigmoid()

    def _losses(
        self, logits: Tensor, boxes: Tensor, pairs: Tensor, batch: Batch
    ) -> dict[str, Tensor]:
        """Summed losses of outputs (L, B, Q, ...), given each pair's layer, object and query."""
        layer, row, query = pairs
        image, truth, label = (values[row] for values in batch.objects[:3])
        matched = boxes[layer, image, query]
        quality = iou(matched.detach(), truth).clamp(min=0.01)
        targets = torch.zeros_like(logits)
        targets[layer, image, query, label] = quality if self.class_loss.target == "iou" else 1.0
        each = self.class_loss(logits, targets)
        centres = (boxes[..., :2] + boxes[..., 2:]).detach() / 2
        if len(batch.ignored.boxes):
            weights = torch.stack(
                [outside_regions(c, logits.shape[1:], batch.ignored) for c in centres]
            )
            each = each * torch.where(targets > 0, 1.0, weights)
        return {
            "class": self.class_loss.weight * each.sum(),
            "box": self.box_loss.weight * self.box_loss.function(matched, truth).sum(),
            "l1": self.head.l1
            * centre_distance(matched, truth).sum()
            / max(batch.images.shape[1:3]),
        }


def _denoising(objects: Objects, head: QueryHead) -> tuple[Denoising, Tensor]:
    """Denoising queries, and (2, N): the object and the query of each that is to be restored.

    Each group has two copies of an image's objects: one jittered a little, to be restored, and one
    jittered a lot, to be rejected. Spare slots hold a small box of no object.
    """
    device, images = objects.boxes.device, len(objects.counts)
    slots = max(min(max(objects.counts), head.denoising // 2), 1)
    groups = max(head.denoising // (2 * slots), 1)
    rank = torch.cat([torch.randperm(count) for count in objects.counts]).to(device)
    rows = (rank < slots).nonzero()[:, 0]
    boxes = torch.tensor([-16.0, -16, -8, -8], device=device).repeat(images, groups, 2, slots, 1)
    labels = torch.zeros(boxes.shape[:-1], dtype=torch.long, device=device)
    boxes[objects.image[rows], :, :, rank[rows]] = objects.boxes[rows, None, None]
    labels[objects.image[rows], :, :, rank[rows]] = objects.labels[rows, None, None]
    jitter = torch.rand_like(boxes) + torch.arange(2, device=device)[:, None, None]
    jitter *= torch.randint_like(boxes, 2) * 2 - 1
    boxes = boxes + jitter * (boxes[..., 2:] - boxes[..., :2]).repeat(1, 1, 1, 1, 2) * 0.3
    boxes[..., 2:] = boxes[..., 2:].maximum(boxes[..., :2] + 1)
    swapped = torch.rand_like(boxes[..., 0]) < LABEL_NOISE
    labels = torch.where(swapped, torch.randint_like(labels, head.classes), labels)
    group = torch.arange(groups, device=device)
    queries = (group[:, None] * 2 * slots + rank[rows]).flatten()
    noised = Denoising(labels.flatten(1), boxes.flatten(1, 3), group.repeat_interleave(2 * slots))
    return noised, torch.stack([rows.repeat(groups), queries])
