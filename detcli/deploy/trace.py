"""A detector's network as an ONNX graph, from images to all its scored boxes."""

import io
import warnings
from functools import partial
from typing import Any
from unittest import mock

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detcli.errors import UserError
from detcli.models.detector import Detector

OPSET = 18
OUTPUTS = ["network_boxes", "network_scores"]
EXAMPLE_SIDE = 640  # a larger example would only make tracing slower


class _Network(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.detector.scored_boxes(images)


def trace(detector: Detector, size: int | tuple[int, int]) -> onnx.ModelProto:
    """From `padded` (B, H, W, 3) uint8 to `network_boxes` (B, P, 4) and `network_scores` (B, P, C).

    Given a `size`, the graph takes any shape. Given a (width, height), it takes one such image.

    The tracing exporter takes seconds where `torch.export` takes a minute, and knows torchvision's
    RoI operators. What tracing can get wrong, the export's own check would find.
    """
    axes = {}
    if isinstance(size, tuple):
        shape = (1, size[1], size[0], 3)
    else:
        batch = {} if detector.one_by_one else {0: "batch"}
        axes = {"padded": batch | {1: "padded_height", 2: "padded_width"}}
        axes |= {name: batch | {1: "candidates"} for name in OUTPUTS}
        # No two of the example's sizes are equal, so that none is taken for another.
        side = min(size, EXAMPLE_SIDE)
        side += -side % detector.multiple
        shape = (2 if batch else 1, side, side + 64, 3)
    example = torch.randint(256, shape, dtype=torch.uint8)
    buffer: Any = io.BytesIO()
    # On a failure, the exporter would print its whole graph to standard output.
    with (
        warnings.catch_warnings(),
        mock.patch.object(torch._C, "_jit_onnx_log"),
        mock.patch.object(F, "interpolate", partial(_interpolate, F.interpolate)),
    ):
        warnings.simplefilter("ignore")
        try:
            torch.onnx.export(
                _Network(detector).eval(),
                (example,),
                buffer,
                input_names=["padded"],
                output_names=OUTPUTS,
                dynamic_axes=axes,
                opset_version=OPSET,
                dynamo=False,
            )
        except Exception as error:  # any of timm's models runs here, and may fail in its own way
            cause = str(error).partition("\n")[0][:300]
            raise UserError(f"A part of this model cannot be written as ONNX: {cause}") from None
    return onnx.load_from_string(buffer.getvalue())


def _interpolate(plain: Any, input: Tensor, size: Any = None, *rest: Any, **options: Any) -> Tensor:
    """`F.interpolate`. The antialiased bicubic kind, with which a ViT's positions are fitted to the
    image, is two matrix products: OpenVINO would ignore the antialiasing of a Resize."""
    if not (options.get("antialias") and options.get("mode") == "bicubic"):
        return plain(input, size, *rest, **options)
    rows, columns = (_cubic_weights(input.shape[axis], size[axis - 2]) for axis in (2, 3))
    return rows @ input @ columns.T


def _cubic_weights(before: Any, after: Any) -> Tensor:
    """(`after`, `before`) each input's share in each output, by Keys' kernel with a = -0.5."""
    inputs, outputs = torch.arange(before) + 0.5, torch.arange(after) + 0.5
    step = (inputs[-1] + 0.5) / (outputs[-1] + 0.5)
    x = ((inputs - outputs[:, None] * step) / step.clamp(min=1)).abs().clamp(max=2)
    weights = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, ((2.5 - 0.5 * x) * x - 4) * x + 2)
    return weights / weights.sum(1, keepdim=True)
