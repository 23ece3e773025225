"""Running an exported ONNX file in onnxruntime."""

import os
from pathlib import Path

import numpy as np

from detcli.errors import UserError
from detcli.inference.card import parse_card
from detcli.inference.exported import Arrays, ExportedDetector
from detcli.parallel import threads

# onnxruntime reports to its makers by default, and sends a first event before any call can stop it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime as onnxruntime

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)


class OnnxDetector(ExportedDetector):
    """An ONNX file, or its bytes."""

    runtime = "onnxruntime"

    def __init__(self, model: Path | bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads()
        # Spinning between calls would take the cores from decoding and drawing.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        name = model if isinstance(model, Path) else "The export"
        try:
            # As bytes, so that a file cannot name other files as its weights.
            content = model.read_bytes() if isinstance(model, Path) else model
            session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no other base class
            cause = str(error).rpartition(" : ")[2]
            raise UserError(f"{name}: not a whole ONNX file ({cause}).") from None
        metadata = session.get_modelmeta().custom_metadata_map
        if "card" not in metadata:
            raise UserError(f"{name}: an ONNX file, but not one that `detcli export` wrote.")
        inputs = session.get_inputs() + session.get_overridable_initializers()
        super().__init__(
            parse_card(metadata["card"], name),
            {value.name for value in inputs},
            {value.name for value in session.get_outputs()},
            one_by_one=inputs[0].shape[0] == 1,
        )
        self.session = session

    def run(self, inputs: Arrays, outputs: list[str]) -> list[np.ndarray]:
        return self.session.run(outputs, inputs)
