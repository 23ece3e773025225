"""The blocks that necks and heads are made of."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from detcli.models.depthwise import Conv
from detcli.models.folding import fold

# Logits must move by several units within a few hundred steps, which is far for Adam's small ones.
OUTPUT_GAIN = 4.0


def conv(
    inputs: int,
    outputs: int,
    kernel: int = 3,
    stride: int = 1,
    *,
    separable: bool = False,
    shared: bool = False,
) -> nn.Sequential:
    """Convolution, normalisation and activation.

    `separable` splits it into a depthwise and a 1x1 step, at a fifth of the time on a CPU. A block
    that is `shared` between levels uses group norm, as the levels' statistics differ.
    """
    steps: list[nn.Module] = []
    if separable and kernel > 1:
        steps.append(Conv(inputs, inputs, kernel, stride, kernel // 2, groups=inputs, bias=False))
        kernel = stride = 1
    steps.append(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False))
    if shared:
        return nn.Sequential(*steps, nn.GroupNorm(math.gcd(outputs, 8), outputs), nn.SiLU())
    fold(steps[-1], norm := nn.BatchNorm2d(outputs))
    return nn.Sequential(*steps, norm, nn.SiLU())


class Output(nn.Conv2d):
    """A head's last 1x1 convolution. It starts near its bias, and always computes in float32.

    `row_classes` gives the class that each output row scores, or -1, so that fine-tuning can
    carry rows over by name.
    """

    def __init__(self, width: int, bias: Sequence[float], row_classes: Sequence[int] = ()) -> None:
        super().__init__(width, len(bias), 1)
        nn.init.normal_(self.weight, std=0.01)
        self.bias = nn.Parameter(torch.tensor(bias))
        self.row_classes = list(row_classes)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self._conv_forward(features.float(), self.weight * OUTPUT_GAIN, self.bias)
