"""From a config to a detector."""

from itertools import pairwise
from typing import Any

import msgspec

from detcli.config import ModelConfig
from detcli.errors import UserError
from detcli.models.assembled import Assembled
from detcli.models.backbones import build_backbone
from detcli.models.dense import DenseDetector
from detcli.models.heads.base import DenseHead, Features
from detcli.models.heads.query import QueryHead
from detcli.models.heads.roi import RoiHead
from detcli.models.set_prediction import SetDetector
from detcli.models.two_stage import TwoStageDetector
from detcli.registry import ASSIGNERS, BOX_LOSSES, CLASS_LOSSES, HEADS, NECKS

DETECTORS: dict[type, Any] = {
    DenseHead: DenseDetector,
    RoiHead: TwoStageDetector,
    QueryHead: SetDetector,
}


def resolve_model(config: ModelConfig) -> ModelConfig:
    """The config with each part checked, and each option spelt out."""
    neck = NECKS.resolve(config.neck, "model.neck")
    levels = neck.get("levels")
    if not levels or levels[0] > 32 or any(b != 2 * a for a, b in pairwise(levels)):
        raise UserError("model.neck.levels: each stride must double the last, from 32 or less.")
    loss = msgspec.structs.replace(
        config.loss,
        classes=CLASS_LOSSES.resolve(config.loss.classes, "model.loss.class"),
        box=BOX_LOSSES.resolve(config.loss.box, "model.loss.box"),
    )
    head = HEADS.resolve(config.head, "model.head")
    assigner = ASSIGNERS.resolve(config.assigner, "model.assigner")
    return msgspec.structs.replace(config, neck=neck, head=head, assigner=assigner, loss=loss)


def build_detector(config: ModelConfig, classes: int, download: bool = False) -> Assembled:
    """A new detector. Only with `download` does it start from pretrained weights."""
    config = resolve_model(config)
    levels = config.neck["levels"]
    if config.backbone.deepest < levels[0]:
        raise UserError(f"model.backbone.deepest: must be at least the finest level, {levels[0]}.")
    # A neck that merges levels gains from the deepest map, even where it is not a level itself.
    deepest = min(levels[-1], 32) if config.neck["type"] == "none" else 32
    backbone = build_backbone(config, 4 if config.reads_detail else levels[0], deepest, download)
    taken = backbone.from_stride(levels[0])
    neck = NECKS.build(config.neck, backbone.channels[taken], backbone.strides[taken])
    head = HEADS.build(config.head, Features(neck.channels, neck.strides, classes))
    for key in ("one_to_one", "refine"):
        if getattr(config, key) and not isinstance(head, DenseHead):
            raise UserError(f"model.{key}: only a dense head can have this.")
    if config.loss.classes["type"] == "softmax" and not isinstance(head, RoiHead):
        raise UserError(
            "model.loss.class: softmax needs a background class, as only the roi head has."
        )
    for kind, detector in DETECTORS.items():
        if isinstance(head, kind):
            return detector(config, backbone, neck, head)
    raise UserError(f"model.head: '{config.head['type']}' must be a subclass of DenseHead.")
