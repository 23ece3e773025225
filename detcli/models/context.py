"""A frozen ViT beside the backbone. It knows what things are, and the backbone where they end."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detcli.config import ContextConfig
from detcli.errors import UserError
from detcli.models.timm_model import TimmModel

STRIDE = 16  # of the map that the neck gets


class Context(nn.Module):
    """Maps images (B, H, W, 3) uint8 RGB to tokens (B, H / 16, W / 16, `width`)."""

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
        self.recall: Callable[[Tensor], Tensor] | None = None  # a cache, in place of `tokens`

    def forward(self, images: Tensor) -> Tensor:
        tokens = (self.recall or self.tokens)(images).permute(0, 3, 1, 2)
        size = [side // STRIDE for side in images.shape[1:3]]
        return F.interpolate(tokens, size, mode="bilinear").permute(0, 2, 3, 1)

    @torch.no_grad()
    def tokens(self, images: Tensor) -> Tensor:
        """(B, h, w, `width`): the ViT's own grid, spread evenly over the whole of each image."""
        patch = self.body.eval().patch_embed.patch_size[0]
        size = [(side + self.cell - 1) // self.cell * patch for side in images.shape[1:3]]
        inputs = F.interpolate(images.permute(0, 3, 1, 2).float(), size, mode="bilinear")
        maps = self.body.forward_intermediates(
            (inputs - self.mean) / self.std, self.layers, intermediates_only=True
        )
        # A block's raw output has a few huge channels.
        maps = [F.layer_norm(level.permute(0, 2, 3, 1), (self.body.embed_dim,)) for level in maps]
        return torch.cat(maps, 3)
