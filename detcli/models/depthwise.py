"""A convolution that avoids a CPU's slow paths for depthwise gradients in bf16."""

import torch
from torch import Tensor, nn


class Conv(nn.Conv2d):
    """oneDNN has no fast bf16 kernel for the gradients of a depthwise convolution that is strided
    or larger than 3 x 3. They take 3 to 100 times as long as in float32, which it then uses."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if not (torch.is_autocast_enabled("cpu") and self._has_slow_gradient(input, weight)):
            return super()._conv_forward(input, weight, bias)
        with torch.autocast("cpu", enabled=False):
            return super()._conv_forward(input.float(), weight, bias).to(input.dtype)

    def _has_slow_gradient(self, input: Tensor, weight: Tensor) -> bool:
        of_input = input.requires_grad and self.stride != (1, 1)
        of_weight = weight.requires_grad and self.kernel_size[1] > 3
        return torch.is_grad_enabled() and self.groups > 1 and (of_input or of_weight)
