"""Backbones: convolutional, ViT, and the hybrid of both."""

from detcli.config import ModelConfig
from detcli.errors import UserError
from detcli.models.backbones.base import Backbone
from detcli.models.backbones.convolutional import ConvBackbone
from detcli.models.backbones.hybrid import STRIDE, FrozenViT, HybridBackbone
from detcli.models.backbones.timm_model import TimmModel
from detcli.models.backbones.vit import ViTBackbone


def build_backbone(config: ModelConfig, finest: int, coarsest: int, download: bool) -> Backbone:
    """The config's backbone, with maps from stride `finest` to `coarsest`."""
    own, vit = config.backbone, None
    download = download and own.pretrained
    if config.context.name is not None:
        vit, coarsest = FrozenViT(config.context, download), STRIDE
    source = TimmModel(own.name, "model.backbone.name", download)
    if source.plain_vit and own.deepest < 32:
        raise UserError("model.backbone.deepest: a ViT has one stride, so it cannot be cut off.")
    coarsest = min(coarsest, own.deepest)
    strides = [stride for stride in (4, 8, 16, 32) if finest <= stride <= coarsest]
    try:
        if source.plain_vit:
            backbone: Backbone = ViTBackbone(source, own, strides)
        else:
            truncate = vit is not None or own.deepest < 32
            backbone = ConvBackbone(source, own, strides, truncate)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise UserError(
            f"model.backbone: '{own.name}' gives no maps at a free image size: {error}"
        ) from None
    return backbone if vit is None else HybridBackbone(backbone, vit)
