"""A detector's network as an ONNX graph, from images to all its scored boxes."""

import io
import warnings
from typing import Any
from unittest import mock

import onnx
import torch
from torch import Tensor, nn
from torch.onnx import symbolic_helper

from detcli.errors import UserError
from detcli.models.detector import Detector

OPSET = 18


class _Network(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.detector.scored_boxes(images)


def trace(detector: Detector, size: int) -> onnx.ModelProto:
    """From `padded` (B, H, W, 3) uint8 to `all_boxes` (B, P, 4) and `all_scores` (B, P, C).

    The tracing exporter takes seconds where `torch.export` takes a minute, and knows torchvision's
    RoI operators. What tracing can get wrong, the export's own check would find.
    """
    batch = {} if detector.one_by_one else {0: "batch"}
    axes = {"padded": batch | {1: "padded_height", 2: "padded_width"}}
    axes |= {name: batch | {1: "candidates"} for name in ("all_boxes", "all_scores")}
    side = size + -size % detector.multiple
    example = torch.randint(256, (2 if batch else 1, side, side + 64, 3), dtype=torch.uint8)
    torch.onnx.register_custom_op_symbolic("aten::_upsample_bicubic2d_aa", _smooth_cubic, OPSET)
    buffer: Any = io.BytesIO()
    # On a failure, the exporter would print its whole graph to standard output.
    with warnings.catch_warnings(), mock.patch.object(torch._C, "_jit_onnx_log"):
        warnings.simplefilter("ignore")
        try:
            torch.onnx.export(
                _Network(detector).eval(),
                (example,),
                buffer,
                input_names=["padded"],
                output_names=["all_boxes", "all_scores"],
                dynamic_axes=axes,
                opset_version=OPSET,
                dynamo=False,
            )
        except Exception as error:  # any of timm's models runs here, and may fail in its own way
            cause = str(error).partition("\n")[0][:300]
            raise UserError(f"A part of this model cannot be written as ONNX: {cause}") from None
    return onnx.load_from_string(buffer.getvalue())


def _smooth_cubic(graph: Any, values: Any, size: Any, *rest: Any) -> Any:
    """Antialiased bicubic resizing, with which timm fits a ViT's positions to the image."""
    none = symbolic_helper._optional_input_placeholder_tensor(graph)
    size = graph.op("Cast", size, to_i=onnx.TensorProto.INT64)
    options = {"mode_s": "cubic", "cubic_coeff_a_f": -0.5, "antialias_i": 1, "exclude_outside_i": 1}
    return graph.op("Resize", values, none, none, size, axes_i=[2, 3], **options)
