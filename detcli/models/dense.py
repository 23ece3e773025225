"""One-stage detectors: a backbone, a neck and a dense head."""

import copy
from typing import Any

import torch
from torch import Tensor

from detcli.config import ModelConfig
from detcli.errors import UserError
from detcli.models.assembled import Assembled
from detcli.models.assigners.task_aligned import TaskAligned
from detcli.models.backbones import Backbone
from detcli.models.batch import Batch
from detcli.models.detector import Candidates
from detcli.models.devices import autocast
from detcli.models.heads.base import DenseHead, DenseOutput
from detcli.models.losses.dense import DenseLoss
from detcli.models.losses.refinement import refinement_losses
from detcli.models.refiner import Refiner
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
        self.refiner: Refiner | None = None
        if config.refine:
            self.refiner = Refiner(neck.channels[0], neck.strides[0], config.refiner)
        self.one_to_one_head = copy.deepcopy(head) if config.one_to_one else None
        self.one_to_one_criterion = DenseLoss(TaskAligned(top_k=1), config.loss, head.extra)

    def head_losses(self, maps: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        output = self._output(self.head, maps)
        losses = self.criterion(output, batch)
        if self.refiner is not None:
            losses |= refinement_losses(self.refiner, maps, batch, output, self.head.scores(output))
        if self.one_to_one_head is not None:
            output = self._output(self.one_to_one_head, [level.detach() for level in maps])
            own = self.one_to_one_criterion(output, batch)
            losses["one_to_one"] = torch.stack(list(own.values())).sum()
        return losses

    def scored_boxes(self, images: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        head, maps = self.one_to_one_head or self.head, self.features(images, tokens)
        output = self._output(head, maps)
        scores = head.scores(output)
        boxes = output.coder.decode(output.coder.offsets(output.raw_boxes), output.priors.places)
        if self.refiner is not None:
            return self.refiner.refine_best(maps, boxes, scores, output.priors)
        return boxes, scores

    def candidates(self, images: Tensor, min_score: float) -> list[Candidates]:
        """Without a refiner, only the boxes that score need to be decoded."""
        if self.refiner is not None:
            return super().candidates(images, min_score)
        head, found = self.one_to_one_head or self.head, []
        output = self._output(head, self.features(images))
        for image, scores in enumerate(head.scores(output)):
            rows, values, labels = self.best_scores(scores, min_score)
            found.append((output.boxes_at(torch.full_like(rows, image), rows), values, labels))
        return found

    def _output(self, head: DenseHead, maps: list[Tensor]) -> DenseOutput:
        with autocast(maps[0].device, self.precision):
            return head(maps[: len(head.strides)])
