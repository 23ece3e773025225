"""int8 weights and activations for a traced network, calibrated on real images."""

import logging
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from detcli.errors import UserError
from detcli.inference import onnx as _  # noqa: F401  (turns onnxruntime's telemetry off)

# isort: split
from onnxruntime import quantization

FLOAT_FIRST = 3  # convolutions


class _Feed(quantization.CalibrationDataReader):
    def __init__(self, batches: Iterator[np.ndarray]) -> None:
        self.batches = batches

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"padded": batch} for batch in self.batches), None)


def quantise(network: onnx.ModelProto, batches: Iterator[np.ndarray]) -> onnx.ModelProto:
    """The network with its backbone in int8. `batches` are padded images (1, H, W, 3) uint8.

    The first convolutions, whose errors reach everything, stay in float. So do the neck and the
    head, which cost little and place the boxes.
    """
    body = [node for node in network.graph.node if re.search("/(backbone|cnn)/body/", node.name)]
    convolutions = [node for node in body if node.op_type == "Conv"]
    rest = body[body.index(convolutions[FLOAT_FIRST]) :] if convolutions[FLOAT_FIRST:] else []
    if not rest:
        raise UserError(
            "--int8 quantises a backbone's convolutions, and this one is a transformer."
        )
    # Without VNNI, an x86 CPU overflows on products of two full 8-bit ranges, so weights get 7
    # bits. Its depthwise kernel does not, and those few weights need their precision.
    depthwise = [
        n for n in convolutions if helper.get_node_attr_value(n, "group") > 1 and n in rest
    ]
    overrides = {n.input[1]: [{"axis": 0, "reduce_range": False}] for n in depthwise}
    logging.disable(logging.WARNING)  # it logs advice for its own command line to the root logger
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
            onnx.save(network, source)
            quantization.quantize_static(
                source,
                target,
                _Feed(batches),
                op_types_to_quantize=["Conv", "Relu", "Clip", "Add"],
                nodes_to_quantize=[node.name for node in rest],
                per_channel=True,
                reduce_range=True,
                activation_type=quantization.QuantType.QUInt8,
                extra_options={"CalibMovingAverage": True, "TensorQuantOverrides": overrides},
            )
            return onnx.load(target)
    finally:
        logging.disable(logging.NOTSET)
