"""Running a model in OpenVINO."""

import sys
import threading
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from detcli.errors import UserError
from detcli.inference.card import parse_card
from detcli.inference.exported import Arrays, ExportedDetector, require
from detcli.parallel import threads

CONVERTER = "openvino.tools.ovc"
CARD = ["framework", "card"]  # where OpenVINO keeps an ONNX file's metadata
OPTIONAL_INPUTS = {"size", "score", "iou", "max_detections"}


@cache
def import_openvino() -> Any:
    """The package, without its converter, whose import sends a telemetry event.

    `openvino/__init__.py` goes on if that import fails, and no other module of it sends anything.
    """
    require("openvino", "openvino")
    sys.modules.setdefault(CONVERTER, None)  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if sys.modules[CONVERTER] is None:
            del sys.modules[CONVERTER]
    return openvino


@cache
def core() -> Any:
    """The process's one `openvino.Core`.

    Each gives the process a stack for signals, and puts the earlier one back when it ends. Two that
    end out of order leave a freed stack behind, and the next Ctrl-C is a segmentation fault.
    """
    return import_openvino().Core()


def read_onnx(content: bytes) -> Any:
    """The `openvino.Model` of an ONNX file."""
    try:
        return core().read_model(content)
    except RuntimeError as error:
        raise UserError(f"OpenVINO cannot read this model: {_cause(error)}") from None


class Compiled:
    """An `openvino.Model` on the CPU. Unless `exact`, it computes in 16 bits where the CPU can."""

    def __init__(self, model: Any, exact: bool) -> None:
        settings = {
            "INFERENCE_NUM_THREADS": threads(),
            "ENABLE_CPU_PINNING": False,
            "EXECUTION_MODE_HINT": "ACCURACY" if exact else "PERFORMANCE",
        }
        try:
            compiled = core().compile_model(model, "CPU", settings)
        except RuntimeError as error:
            raise UserError(f"OpenVINO cannot run this model: {_cause(error)}") from None
        self.request, self.lock = compiled.create_infer_request(), threading.Lock()

    def run(self, inputs: Arrays, outputs: list[str]) -> list[np.ndarray]:
        """Copies of the `outputs`. Threads take turns, as each call uses all the cores."""
        with self.lock:
            self.request.infer(inputs, share_inputs=True, share_outputs=True)
            return [self.request.get_tensor(name).data.copy() for name in outputs]


class OpenVinoDetector(ExportedDetector):
    """An `.xml` file, with the `.bin` beside it."""

    runtime = "openvino"

    def __init__(self, path: Path) -> None:
        openvino = import_openvino()
        if not (weights := path.with_suffix(".bin")).is_file():
            raise UserError(f"{path}: its weights, {weights.name}, must lie beside it.")
        try:
            model = core().read_model(path.read_bytes(), weights.read_bytes())
        except (RuntimeError, OSError) as error:
            raise UserError(f"{path}: not a whole OpenVINO model ({_cause(error)}).") from None
        if not model.has_rt_info(CARD):
            raise UserError(f"{path}: an OpenVINO model, but not one that `detcli export` wrote.")
        # OpenVINO has no optional inputs, so the file holds their defaults as constants.
        for node in model.get_ops():
            if node.get_type_name() == "Constant" and node.friendly_name in OPTIONAL_INPUTS:
                given = openvino.opset13.parameter([1], node.get_element_type(), node.friendly_name)
                node.output(0).replace(given.output(0))
                model.add_parameters([given])
        super().__init__(
            parse_card(model.get_rt_info(CARD).astype(str), path),
            {name for value in model.inputs for name in value.names},
            {name for value in model.outputs for name in value.names},
            one_by_one=model.input("images").partial_shape[0].is_static,
        )
        self.compiled = Compiled(model, exact=True)

    def run(self, inputs: Arrays, outputs: list[str]) -> list[np.ndarray]:
        return self.compiled.run(inputs, outputs)


def _cause(error: Exception) -> str:
    """The cause of an error of OpenVINO's, which follows its way through the source."""
    return str(error).strip().rpartition("\n")[2]
