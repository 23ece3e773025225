"""Faster R-CNN's two stages (Ren et al.), from torchvision, made aware of ignored regions."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.roi_heads import RoIHeads
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead
from torchvision.ops import MultiScaleRoIAlign

from detcli.config import Count, Positive, Width
from detcli.errors import UserError
from detcli.models.heads.base import Features
from detcli.models.overlap import area, intersection
from detcli.registry import HEADS

POOLED = 5  # the side of a region's features
IGNORED = -1  # torchvision's label for a sample that is neither positive nor negative


@HEADS.register("roi")
class RoiHead(nn.Module):
    """Proposals from anchors `scale` strides wide, then RoIAlign and a box head `hidden` wide.
    The best `proposals` go on to the second stage, which trains on `samples` of them per image."""

    def __init__(
        self,
        features: Features,
        *,
        scale: Positive = 4.0,
        ratios: tuple[Positive, ...] = (0.5, 1.0, 2.0),
        proposals: Count = 150,
        samples: Count = 64,
        hidden: Width = 256,
    ) -> None:
        super().__init__()
        width, levels = features.channels[0], len(features.strides)
        if set(features.channels) != {width} or not ratios:
            raise UserError("model.head: the roi head needs an fpn or pan, and at least one ratio.")
        self.strides = features.strides
        sizes = tuple((scale * stride,) for stride in self.strides)
        kept = {"training": 2 * proposals, "testing": proposals}
        self.proposer = _Proposer(
            anchor_generator=AnchorGenerator(sizes, (ratios,) * levels),
            head=RPNHead(width, len(ratios)),
            fg_iou_thresh=0.7,
            bg_iou_thresh=0.3,
            batch_size_per_image=256,
            positive_fraction=0.5,
            pre_nms_top_n=dict.fromkeys(kept, 3 * proposals),
            post_nms_top_n=kept,
            nms_thresh=0.7,
        )
        predictor = FastRCNNPredictor(hidden, features.classes + 1)
        predictor.cls_score.row_classes = list(range(-1, features.classes))
        predictor.bbox_pred.row_classes = sorted(predictor.cls_score.row_classes * 4)
        self.regions = _Regions(
            box_roi_pool=MultiScaleRoIAlign(
                [str(n) for n in range(levels)], POOLED, 1, canonical_scale=112
            ),
            box_head=TwoMLPHead(width * POOLED**2, hidden),
            box_predictor=predictor,
            fg_iou_thresh=0.5,
            bg_iou_thresh=0.5,
            batch_size_per_image=samples,
            positive_fraction=0.4,
            bbox_reg_weights=None,
            # Unused: detections go through detcli's own NMS.
            score_thresh=0,
            nms_thresh=1,
            detections_per_img=0,
        )


class _Proposer(RegionProposalNetwork):
    def assign_targets_to_anchors(
        self, anchors: list[Tensor], targets: list[dict[str, Tensor]]
    ) -> Any:
        labels, boxes = super().assign_targets_to_anchors(anchors, targets)
        return list(map(_spare, labels, anchors, (target["ignored"] for target in targets))), boxes


class _Regions(RoIHeads):
    def select_training_samples(
        self, proposals: list[Tensor], targets: list[dict[str, Tensor]]
    ) -> Any:
        self.ignored = [
            target["ignored"] for target in targets
        ]  # the next method is not given them
        return super().select_training_samples(proposals, targets)

    def assign_targets_to_proposals(self, proposals: list[Tensor], *truth: list[Tensor]) -> Any:
        matches, labels = super().assign_targets_to_proposals(proposals, *truth)
        return matches, list(map(_spare, labels, proposals, self.ignored))


def _spare(labels: Tensor, boxes: Tensor, regions: Tensor) -> Tensor:
    """`labels` (N,), with the background boxes that lie mostly in an ignored region left out."""
    inside = (intersection(boxes[:, None], regions) > 0.5 * area(boxes)[:, None]).any(1)
    return torch.where(inside & (labels == 0), IGNORED, labels)
