"""A detector that is made of detcli's own parts: a backbone, a neck and a head."""

from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from detcli.config import ModelConfig
from detcli.models.backbones import Backbone
from detcli.models.batch import Batch
from detcli.models.detector import Detector
from detcli.models.devices import autocast
from detcli.models.layers import conv
from detcli.models.losses.distillation import distillation_loss
from detcli.models.refiner import DETAIL


class Assembled(Detector):
    """Subclasses give `head_losses` and `scored_boxes`."""

    def __init__(self, config: ModelConfig, backbone: Backbone, neck: Any, head: nn.Module) -> None:
        super().__init__(config.nms)
        self.backbone, self.neck, self.head = backbone, neck, head
        self.detail = conv(backbone.channels[0], DETAIL, 1) if config.reads_detail else None
        self.origin, self.prunable = backbone.origin, backbone.prunable

    def features(self, images: Tensor, tokens: Tensor | None = None) -> list[Tensor]:
        """The neck's levels (B, C, h, w), in the network's precision; and last, if a refiner
        reads it, the detail of stride 4."""
        with autocast(images.device, self.precision):
            maps = self.backbone(images, tokens)
            levels = self.neck(maps[self.backbone.from_stride(self.neck.strides[0])])
            return levels if self.detail is None else [*levels, self.detail(maps[0])]

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        maps = self.features(batch.images, batch.tokens)
        losses = self.head_losses(maps, batch)
        if batch.teacher is not None:
            losses["distillation"] = distillation_loss(maps[0], batch.teacher)
        return losses

    def head_losses(self, maps: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        """The losses of the head on the neck's levels."""
        raise NotImplementedError

    def vit_tokens(self, images: Tensor) -> Tensor | None:
        with autocast(images.device, self.precision):
            return self.backbone.vit_tokens(images)

    def feature_map(self, images: Tensor) -> Tensor:
        return self.features(images)[0].permute(0, 2, 3, 1)

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        named = self.backbone.named_parameters() if self.origin else ()
        return (parameter for name, parameter in named if "body." in name)  # timm's own layers
