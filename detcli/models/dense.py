"""One-stage detectors: a backbone, a neck and a dense head."""

import copy
from typing import Any

import torch
from torch import Tensor

from detcli.config import ModelConfig
from detcli.errors import UserError
from detcli.models.assigners.task_aligned import TaskAligned
from detcli.models.backbones import Backbone
from detcli.models.batch import Batch
from detcli.models.detector import Assembled
from detcli.models.heads.base import DenseHead
from detcli.models.losses.dense import DenseLoss
from detcli.models.refiner import Refiner
from detcli.models.voting import VOTERS, vote
from detcli.registry import ASSIGNERS


class DenseDetector(Assembled):
    """Every dense family is this class with other parts.

    With `one_to_one`, a copy of the head learns one prior per object and makes the predictions,
    so that none is a duplicate (Wang et al., "YOLOv10"). The first head still trains the features.
    """

    head: DenseHead

    def __init__(self, config: ModelConfig, backbone: Backbone, neck: Any, head: DenseHead) -> None:
        super().__init__(config, backbone, neck, head)
        assigner, name = ASSIGNERS.build(config.assigner), config.assigner["type"]
        if head.trained_by and head.trained_by[0] != name:
            needed, reason = head.trained_by
            raise UserError(
                f"model.assigner: this head {reason}, so it needs {needed}, not {name}."
            )
        if reason := assigner.objection(head):
            raise UserError(f"model.assigner: {name} {reason}.")
        if config.one_to_one and head.trained_by:
            raise UserError(f"model.one_to_one: this head can only be trained by {name}.")
        self.criterion = DenseLoss(assigner, config.loss, head.extra)
        self.refiner = Refiner(neck.channels[0], neck.strides[0]) if config.refine else None
        self.mirror, self.voters = config.mirror, VOTERS * config.vote * (1 + config.mirror)
        self.sole_head = copy.deepcopy(head) if config.one_to_one else None
        self.sole_criterion = DenseLoss(TaskAligned(top_k=1), config.loss, head.extra)

    def head_losses(self, maps: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        with self.mixed_precision(batch.images):
            output, sole = self.head(maps), None
            if self.sole_head is not None:
                sole = self.sole_head([level.detach() for level in maps])
        losses = self.criterion(output, batch)
        if self.refiner is not None:
            losses["refine"] = self.refiner.loss(maps[0], batch.objects)
        if sole is not None:
            own = self.sole_criterion(sole, batch)
            losses["one_to_one"] = torch.stack(list(own.values())).sum()
        return losses

    def scored_boxes(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """With `mirror`, the boxes of each image's mirror image follow its own."""
        head, context = self.sole_head or self.head, self.backbone.context
        with self.mixed_precision(images):
            tokens = None if context is None else context(images)
            if self.mirror:  # the ViT is most of the cost, so its tokens are only mirrored
                images = torch.cat([images, images.flip(2)])
                tokens = None if tokens is None else torch.cat([tokens, tokens.flip(2)])
            maps = self.neck(self.backbone(images, tokens))
            output = head(maps)
        scores = head.scores(output)
        boxes = output.coder.decode(output.coder.offsets(output.raw_boxes), output.priors.places)
        if self.refiner is not None:
            boxes = self.refiner.refine_best(maps[0], boxes, scores)
        if self.mirror:
            (boxes, mirrored), width = boxes.chunk(2), images.shape[2]
            x1, y1, x2, y2 = mirrored.unbind(2)
            boxes = torch.cat([boxes, torch.stack([width - x2, y1, width - x1, y2], 2)], 1)
            scores = torch.cat(scores.chunk(2), 1)
        return vote(boxes, scores, self.voters) if self.voters else boxes, scores
