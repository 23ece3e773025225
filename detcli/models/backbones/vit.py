"""A plain ViT as the backbone, under a simple feature pyramid (Li et al., "Exploring Plain Vision
Transformer Backbones for Object Detection")."""

from torch import Tensor, nn
from torch.nn import functional as F

from detcli.config import BackboneConfig
from detcli.models.backbones.base import TimmBackbone
from detcli.models.backbones.timm_model import TimmModel
from detcli.models.layers import conv

STRIDE = 16


class ViTBackbone(TimmBackbone):
    """Resamples the ViT's one map, at stride 16, to each of the `strides`."""

    def __init__(self, source: TimmModel, config: BackboneConfig, strides: list[int]) -> None:
        body = source.create(features_only=True, out_indices=(-1,), dynamic_img_size=True)
        super().__init__(source, config, body)
        self.patch, self.strides = body.feature_info.reduction()[-1], strides
        maps = self.probe()
        self.freeze(maps, used=maps)
        width = maps[0].shape[1]
        self.channels = [width // max(STRIDE // stride, 1) for stride in strides]
        self.pyramid = nn.ModuleList(
            map(_resampler, [width] * len(strides), self.channels, strides)
        )

    def inputs(self, images: Tensor) -> Tensor:
        """Resized so that a patch covers exactly 16 pixels. Taking DINOv2's 14-pixel patches for 16
        would put the far corner an eighth of the image off."""
        inputs = super().inputs(images)
        if self.patch == STRIDE:
            return inputs
        size = [side // STRIDE * self.patch for side in inputs.shape[2:]]
        return F.interpolate(inputs, size, mode="bilinear")

    def forward(self, images: Tensor, tokens: Tensor | None = None) -> list[Tensor]:
        (raw,) = self.body_maps(images)
        # The last block's raw output has a few huge channels.
        normed = F.layer_norm(raw.permute(0, 2, 3, 1), raw.shape[1:2]).permute(0, 3, 1, 2)
        return [level(normed) for level in self.pyramid]


def _resampler(width: int, channels: int, stride: int) -> nn.Module:
    if stride >= STRIDE:
        return nn.AvgPool2d(stride // STRIDE)
    step = STRIDE // stride
    return nn.Sequential(
        nn.ConvTranspose2d(width, channels, step, step), conv(channels, channels, separable=True)
    )
