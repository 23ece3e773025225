"""Mixed precision for the parts of a hub model that make features, and for no others.

transformers makes anchors and reference points in the dtype of the features. Once those are
float32 again, so is every coordinate.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only


class MixedPart(nn.Module):
    """Runs under autocast, and hands on float32."""

    precision = torch.float32

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.precision == torch.float32:
            return super().forward(*args, **kwargs)
        with torch.autocast(next(self.parameters()).device.type, self.precision):
            output = super().forward(*args, **kwargs)
        return tree_map_only(Tensor, _widened, output)


def mix(part: nn.Module) -> None:
    """Make `part` a `MixedPart` in place. A wrapper around it would rename its weights."""
    part.__class__ = type(type(part).__name__, (MixedPart, type(part)), {})


def _widened(values: Tensor) -> Tensor:
    return values.float() if values.is_floating_point() else values
