"""Running an exported ONNX file in onnxruntime."""

import copy
from pathlib import Path
from typing import Self

import numpy as np
import onnxruntime

from detcli.errors import UserError
from detcli.inference.card import Card, parse_card
from detcli.inference.detections import Detections
from detcli.parallel import threads

onnxruntime.disable_telemetry_events()
onnxruntime.set_default_logger_severity(4)


class OnnxDetector:
    """An exported model behind `detect`."""

    def __init__(self, model: Path | bytes) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads()
        # Spinning between calls would take the cores from decoding and drawing.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        name = model if isinstance(model, Path) else "The export"
        try:
            # As bytes, so that a file cannot name other files as its weights.
            content = model.read_bytes() if isinstance(model, Path) else model
            self.session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no other base class
            cause = str(error).rpartition(" : ")[2]
            raise UserError(f"{name}: not a whole ONNX file ({cause}).") from None
        metadata = self.session.get_modelmeta().custom_metadata_map
        if "card" not in metadata:
            raise UserError(f"{name}: an ONNX file, but not one that `detcli export` wrote.")
        self.card: Card = parse_card(metadata["card"], name)
        self.has_nms = len(self.session.get_outputs()) > 2
        self.one_by_one = self.session.get_inputs()[0].shape[0] == 1

    def using(self, card: Card) -> Self:
        """A copy with the user's settings, as far as the file lets them change."""
        own, asked = self.card.config.model, card.config.model
        other_kind = asked.nms.is_soft or asked.nms.agnostic != own.nms.agnostic
        if self.has_nms and other_kind:
            raise UserError("This file has hard NMS inside. For another, export with --no-nms.")
        if (asked.vote, asked.mirror) != (own.vote, own.mirror):
            raise UserError("model.vote and model.mirror are part of an ONNX file. Export again.")
        changed = copy.copy(self)
        changed.card = card
        return changed

    def detect(self, images: np.ndarray, min_score: float) -> list[Detections]:
        """Detections with raw scores, in the pixels of `images` (B, H, W, 3) uint8 RGB."""
        if self.one_by_one and len(images) > 1:
            return [self.detect(image[None], min_score)[0] for image in images]
        nms = self.card.config.model.nms
        if not self.has_nms:
            from detcli.ops.suppress import select  # numba is slow to import

            outputs = zip(*self.session.run(None, {"images": images}))
            return [Detections(*select(boxes, scores, nms, min_score)) for boxes, scores in outputs]
        inputs = {
            "images": images,
            "score": self.card.calibration.apply(np.array([min_score])).astype(np.float32),
            "iou": np.array([1 if nms.type == "none" else nms.iou], np.float32),
            "max_detections": np.array([nms.max_detections]),
        }
        image, *found = self.session.run(["image", "boxes", "raw_scores", "labels"], inputs)
        return [Detections(*(column[image == n] for column in found)) for n in range(len(images))]
