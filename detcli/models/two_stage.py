"""Two-stage detectors: proposals first, then a class and a box for each."""

import torch
from torch import Tensor, nn
from torchvision.models.detection.image_list import ImageList

from detcli.config import ModelConfig
from detcli.errors import UserError
from detcli.models.assembled import Assembled
from detcli.models.backbones import Backbone
from detcli.models.batch import Batch
from detcli.models.detector import Candidates
from detcli.models.heads.roi import RoiHead
from detcli.registry import ASSIGNERS


class TwoStageDetector(Assembled):
    """The assigner's thresholds are those of the proposals. torchvision computes the losses."""

    head: RoiHead
    one_by_one = True

    def __init__(
        self, config: ModelConfig, backbone: Backbone, neck: nn.Module, head: RoiHead
    ) -> None:
        super().__init__(config, backbone, neck, head)
        classes, box = config.loss.classes, config.loss.box
        parts = (
            config.assigner["type"],
            classes["type"],
            box["type"],
            round(box.get("beta", 0), 2),
        )
        if parts != ("max_iou", "softmax", "smooth_l1", 0.11):
            raise UserError(
                "model: the roi head is torchvision's, which has the assigner max_iou, the class "
                "loss softmax and the box loss smooth_l1 (beta 0.11) built in."
            )
        assigner, matcher = ASSIGNERS.build(config.assigner), head.proposer.proposal_matcher
        matcher.high_threshold, matcher.low_threshold = assigner.positive, assigner.negative
        self.class_weight, self.box_weight = classes["weight"], box["weight"]
        self.classes = head.regions.box_predictor.cls_score.out_features - 1

    def head_losses(self, maps: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        objects, ignored = batch.objects, batch.ignored
        columns = (objects.boxes.split(objects.counts), (objects.labels + 1).split(objects.counts))
        targets = [
            {"boxes": boxes, "labels": labels, "ignored": regions}
            for boxes, labels, regions in zip(*columns, ignored.boxes.split(ignored.counts))
        ]
        levels, images = _inputs(batch.images, maps)
        proposals, first = self.head.proposer(images, levels, targets)
        _, second = self.head.regions(levels, proposals, images.image_sizes, targets)
        losses = {
            "proposal_class": first["loss_objectness"],
            "proposal_box": first["loss_rpn_box_reg"],
            "class": self.class_weight * second["loss_classifier"],
            "box": self.box_weight * second["loss_box_reg"],
        }
        # Where crowds cover everything, torchvision averages over no samples.
        return {name: loss.nan_to_num(0) for name, loss in losses.items()}

    def scored_boxes(self, images: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Of one image only, as each has its own number of proposals: a row per box and class."""
        boxes, scores, _ = self._regions(images, tokens)
        alone = scores[..., None] * torch.eye(self.classes, device=scores.device)
        return boxes.reshape(1, -1, 4), alone.reshape(1, -1, self.classes)

    def candidates(self, images: Tensor, min_score: float) -> list[Candidates]:
        (boxes, all_scores, proposals), found = self._regions(images), []
        counts = list(map(len, proposals))
        for own, scores in zip(boxes.split(counts), all_scores.split(counts)):
            rows, values, labels = self.best_scores(scores, min_score)
            found.append((own[rows, labels], values, labels))
        return found

    def _regions(
        self, images: Tensor, tokens: Tensor | None = None
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Boxes (R, C, 4) and scores (R, C) of all images' proposals, and those proposals."""
        maps, listed = _inputs(images, self.features(images, tokens))
        proposals, regions = self.head.proposer(listed, maps)[0], self.head.regions
        pooled = regions.box_roi_pool(maps, proposals, listed.image_sizes)
        logits, offsets = regions.box_predictor(regions.box_head(pooled))
        boxes = regions.box_coder.decode(offsets, proposals).reshape(-1, self.classes + 1, 4)
        return boxes[:, 1:], logits.softmax(1)[:, 1:], proposals


def _inputs(images: Tensor, maps: list[Tensor]) -> tuple[dict[str, Tensor], ImageList]:
    """The levels and the images' sizes, as torchvision takes them."""
    levels = {str(index): level.float() for index, level in enumerate(maps)}
    count, height, width, _ = images.shape
    return levels, ImageList(torch.empty(count, 0, height, width), [(height, width)] * count)
