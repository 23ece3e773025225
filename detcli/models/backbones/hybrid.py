"""The hybrid backbone of `accurate`: a frozen ViT for semantics, and convolutions for edges.

The ViT is most of the cost and never learns, so its tokens can be cached or reused.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detcli.config import ContextConfig
from detcli.errors import UserError
from detcli.models.backbones.base import Backbone
from detcli.models.backbones.timm_model import TimmModel

STRIDE = 16  # at which the two meet


class FrozenViT(nn.Module):
    """Maps images (B, H, W, 3) uint8 RGB to tokens (B, H / `cell`, W / `cell`, `width`)."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: ContextConfig, download: bool) -> None:
        super().__init__()
        source = TimmModel(str(config.name), "model.context.name", download)
        if not source.plain_vit:
            raise UserError(f"model.context.name: '{config.name}' is not a plain ViT.")
        self.body: Any = source.create(num_classes=0, dynamic_img_size=True)
        if not config.layers or max(config.layers) > len(self.body.blocks):
            raise UserError(f"model.context.layers: choose from 1 to {len(self.body.blocks)}.")
        self.body.blocks = self.body.blocks[: max(config.layers)]
        self.layers, self.cell = [layer - 1 for layer in config.layers], config.cell
        self.origin, self.width = source.origin, self.body.embed_dim * len(self.layers)
        self.register_buffer("mean", 255 * torch.tensor(source.card.mean).view(3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(source.card.std).view(3, 1, 1))
        self.requires_grad_(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        patch = self.body.eval().patch_embed.patch_size[0]
        size = [(side + self.cell - 1) // self.cell * patch for side in images.shape[1:3]]
        inputs = F.interpolate(images.permute(0, 3, 1, 2).float(), size, mode="bilinear")
        maps = self.body.forward_intermediates(
            (inputs - self.mean) / self.std, self.layers, intermediates_only=True
        )
        # A block's raw output has a few huge channels.
        maps = [F.layer_norm(level.permute(0, 2, 3, 1), (self.body.embed_dim,)) for level in maps]
        return torch.cat(maps, 3)


class HybridBackbone(Backbone):
    """The tokens are concatenated to the stride-16 map of `cnn`, and pooled give stride 32."""

    def __init__(self, cnn: Backbone, vit: FrozenViT) -> None:
        super().__init__()
        if STRIDE not in cnn.strides:
            raise UserError(f"model.context: needs a level of stride {STRIDE} or less to join.")
        self.cnn, self.vit = cnn, vit
        self.strides = [*cnn.strides, 2 * STRIDE]
        self.channels = [*cnn.channels[:-1], cnn.channels[-1] + vit.width, vit.width]
        self.origin = cnn.origin.joined(vit.origin) if cnn.origin and vit.origin else None

    def forward(self, images: Tensor, tokens: Tensor | None = None) -> list[Tensor]:
        *finer, last = self.cnn(images)
        grid = (self.vit(images) if tokens is None else tokens).permute(0, 3, 1, 2)
        grid = F.interpolate(grid, last.shape[2:], mode="bilinear").to(last.dtype)
        return [*finer, torch.cat([last, grid], 1), F.avg_pool2d(grid, 2)]

    def vit_tokens(self, images: Tensor) -> Tensor:
        return self.vit(images)
