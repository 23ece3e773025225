"""Necks: from the backbone's maps to the levels that a head predicts on.

A neck is built as `Neck(widths, strides, **options)` for the backbone's maps, has the option
`levels`, and states its own `channels` and `strides`.
"""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from detcli.config import Depth, Stride, Width
from detcli.models.layers import conv
from detcli.registry import NECKS

Levels = tuple[Stride, ...]


@NECKS.register("none")
class NoNeck(nn.Module):
    """The backbone's maps as they are; levels past its last are made by strided convolutions."""

    def __init__(
        self, widths: Sequence[int], strides: Sequence[int], *, levels: Levels = (8, 16, 32)
    ) -> None:
        super().__init__()
        self.coarser = _Coarser(widths[-1], strides, levels, separable=True)
        self.strides = list(levels)
        self.channels = [dict(zip(strides, widths)).get(level, widths[-1]) for level in levels]

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        return self.coarser(maps)


@NECKS.register("fpn")
class FeaturePyramid(nn.Module):
    """Top-down: each map gets the sum of itself and the coarser ones, then a 3x3 convolution.
    From stride 16 up, each map first goes through so many residual `blocks`."""

    bottom_up = False

    def __init__(
        self,
        widths: Sequence[int],
        strides: Sequence[int],
        *,
        channels: Width = 64,
        levels: Levels = (8, 16, 32),
        separable: bool = True,
        blocks: Depth = 0,
    ) -> None:
        super().__init__()
        self.strides, self.channels = list(levels), [channels] * len(levels)
        self.lateral = nn.ModuleList(conv(width, channels, 1) for width in widths)
        self.blocks = nn.ModuleList(
            nn.Sequential(*(_Residual(channels) for _ in range(blocks * (stride >= 16))))
            for stride in strides
        )
        self.smooth = nn.ModuleList(
            conv(channels, channels, separable=separable) for _ in widths[1:]
        )
        self.coarser = _Coarser(channels, strides, levels, separable)
        steps = [stride for stride in strides[1:] if self.bottom_up and stride <= levels[-1]]
        self.down = nn.ModuleList(
            conv(channels, channels, 3, 2, separable=separable) for _ in steps
        )
        self.blend = nn.ModuleList(conv(channels, channels, separable=separable) for _ in steps)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        merged = [
            own(lateral(level)) for own, lateral, level in zip(self.blocks, self.lateral, maps)
        ]
        for index in reversed(range(len(merged) - 1)):
            above = F.interpolate(merged[index + 1], scale_factor=2.0)
            merged[index] = self.smooth[index](merged[index] + above)
        for index, (down, blend) in enumerate(zip(self.down, self.blend)):
            merged[index + 1] = blend(merged[index + 1] + down(merged[index]))
        return self.coarser(merged)


@NECKS.register("pan")
class PathAggregation(FeaturePyramid):
    """An FPN, then a bottom-up pass that brings fine detail back to the coarse levels."""

    bottom_up = True


class _Residual(nn.Module):
    """Widens the view of each cell. It starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.widen = conv(width, 2 * width, 5, separable=True)
        self.narrow = nn.Conv2d(2 * width, width, 1, bias=False)
        nn.init.zeros_(self.narrow.weight)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.narrow(self.widen(features))


class _Coarser(nn.Module):
    """Halves the last map until the coarsest level is reached, and picks the wanted levels."""

    def __init__(self, width: int, strides: Sequence[int], levels: Levels, separable: bool) -> None:
        super().__init__()
        extra = [stride for stride in (8, 16, 32, 64, 128) if strides[-1] < stride <= levels[-1]]
        # Group norm, because such a map can be a single cell.
        self.steps = nn.ModuleList(
            conv(width, width, 3, 2, separable=separable, shared=True) for _ in extra
        )
        self.picks = [[*strides, *extra].index(level) for level in levels]

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        for step in self.steps:
            maps = [*maps, step(maps[-1])]
        return [maps[index] for index in self.picks]
