"""The interface of a backbone, and what those that wrap a timm model share."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from detcli.config import BackboneConfig
from detcli.inference.card import Origin
from detcli.models.backbones.timm_model import TimmModel
from detcli.models.folding import fold_all, graph_uses

PROBE = 128  # the side of the image that shows a model's strides and widths


class Backbone(nn.Module):
    """Maps images (B, H, W, 3) uint8 RGB to a feature map (B, `channels[i]`, H / s, W / s) for each
    s in `strides`. A second argument gives what `vit_tokens` would, where that is known already."""

    channels: list[int]
    strides: list[int]
    origin: Origin | None
    prunable = False

    def from_stride(self, stride: int) -> slice:
        """Picks the maps of this stride or more. A refiner may read a finer one than the neck."""
        return slice(sum(own < stride for own in self.strides), None)

    def vit_tokens(self, images: Tensor) -> Tensor | None:
        """The output (B, h, w, C) of its frozen ViT, if it has one."""
        return None


class TimmBackbone(Backbone):
    """A backbone around `body`, a timm model that gives a list of maps."""

    mean: Tensor
    std: Tensor

    def __init__(self, source: TimmModel, config: BackboneConfig, body: nn.Module) -> None:
        super().__init__()
        self.body, self.config, self.origin = body, config, source.origin
        self.register_buffer("mean", 255 * torch.tensor(source.card.mean))
        self.register_buffer("std", 255 * torch.tensor(source.card.std))

    def train(self, mode: bool = True) -> Self:
        """Pretrained batch norms keep their statistics: a few images would give far worse ones."""
        super().train(mode)
        if self.config.pretrained:
            self.body.eval()
        return self

    def inputs(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) normalised, and channels_last without a copy."""
        # In rows of 32 pixels this is ten times as fast as pixel by pixel, in ONNX above all.
        rows = images.reshape(-1, 96).float()
        rows = rows.sub_(self.mean.repeat(32)).mul_(1 / self.std.repeat(32))
        return rows.view(images.shape).permute(0, 3, 1, 2)

    def body_maps(self, images: Tensor) -> list[Tensor]:
        """All the maps (B, C, h, w) of `body`."""
        maps = self.body(self.inputs(images))
        if getattr(self.body, "output_fmt", "NCHW") == "NHWC":
            return [level.permute(0, 3, 1, 2) for level in maps]
        return list(maps)

    @torch.enable_grad()
    def probe(self) -> list[Tensor]:
        """Fold the batch norms of `body`, and return its maps of a blank image."""
        image = torch.zeros(1, PROBE, PROBE, 3, dtype=torch.uint8)
        fold_all(self.body.eval(), lambda: self.body_maps(image))
        maps = self.body_maps(image)
        self.train()
        return maps

    def freeze(self, probed: Sequence[Tensor], used: Sequence[Tensor]) -> None:
        """Train only the layers that feed a `used` map, and none up to the config's stride."""
        last = self.config.freeze if self.config.pretrained else 0
        fixed = _feeding([level for level in probed if PROBE / level.shape[-1] <= last])
        trained = _feeding(used) - fixed
        for parameter in self.body.parameters():
            parameter.requires_grad_(parameter in trained)
        if self.config.pretrained and self.config.freeze_large_kernels:
            for layer in self.body.modules():
                if isinstance(layer, nn.Conv2d) and layer.groups > 1 and layer.kernel_size[1] > 3:
                    # A batch norm that is folded into the kernel needs its gradient too.
                    for part in (layer, *getattr(layer, "follower", ())):
                        part.requires_grad_(False)


def _feeding(maps: Sequence[Tensor]) -> set[Tensor]:
    """The parameters that these maps depend on, read off the autograd graph."""
    return {node.variable for node in graph_uses(maps) if hasattr(node, "variable")}
