"""A simple feature pyramid over a plain ViT (Li et al., "Exploring Plain Vision Transformer
Backbones for Object Detection")."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from detcli.models.layers import conv

STRIDE = 16


def to_patches(images: Tensor, patch: int) -> Tensor:
    """Resize (B, 3, H, W) so that each patch covers exactly 16 of the original pixels.

    Taking DINOv2's 14-pixel patches for 16 would put the far corner an eighth of the image off.
    """
    if patch == STRIDE:
        return images
    size = [side // STRIDE * patch for side in images.shape[2:]]
    return F.interpolate(images, size, mode="bilinear", align_corners=False)


class SimplePyramid(nn.Module):
    """Makes maps at `strides` from the ViT's one map at stride 16."""

    def __init__(self, width: int, strides: Sequence[int]) -> None:
        super().__init__()
        self.channels = [width // max(STRIDE // stride, 1) for stride in strides]
        self.levels = nn.ModuleList(map(_resampler, [width] * len(strides), self.channels, strides))

    def forward(self, tokens: Tensor) -> list[Tensor]:
        # The last block's raw output has a few huge channels.
        tokens = F.layer_norm(tokens.permute(0, 2, 3, 1), tokens.shape[1:2]).permute(0, 3, 1, 2)
        return [level(tokens) for level in self.levels]


def _resampler(width: int, channels: int, stride: int) -> nn.Module:
    if stride >= STRIDE:
        return nn.AvgPool2d(stride // STRIDE)
    step = STRIDE // stride
    return nn.Sequential(
        nn.ConvTranspose2d(width, channels, step, step), conv(channels, channels, separable=True)
    )
