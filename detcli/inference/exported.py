"""What running an exported model takes, whatever its format."""

import copy
import importlib.util
from typing import Self

import numpy as np

from detcli.errors import UserError
from detcli.inference.card import Card
from detcli.inference.detections import Detections

Arrays = dict[str, np.ndarray]


class ExportedDetector:
    """An exported graph behind `detect`. Subclasses give `run`, which any thread may call."""

    runtime: str

    def __init__(self, card: Card, inputs: set[str], outputs: set[str], one_by_one: bool) -> None:
        self.card, self.inputs, self.outputs, self.one_by_one = card, inputs, outputs, one_by_one
        self.has_nms = "labels" in outputs

    def run(self, inputs: Arrays, outputs: list[str]) -> list[np.ndarray]:
        """The graph's `outputs`, by name."""
        raise NotImplementedError

    def using(self, card: Card) -> Self:
        """A copy with the user's settings, as far as the file lets them change."""
        own, asked = self.card.config.model, card.config.model
        other_kind = asked.nms.is_soft or asked.nms.agnostic != own.nms.agnostic
        if self.has_nms and other_kind:
            raise UserError("This file has hard NMS inside. For another, export with --no-nms.")
        if (asked.vote, asked.mirror) != (own.vote, own.mirror):
            raise UserError("model.vote and model.mirror are part of an export. Export again.")
        changed = copy.copy(self)
        changed.card = card
        return changed

    def detect(self, images: np.ndarray, min_score: float) -> list[Detections]:
        """Detections with raw scores, in the pixels of letterboxed `images` (B, H, W, 3) uint8."""
        if self.one_by_one and len(images) > 1:
            return [self.detect(image[None], min_score)[0] for image in images]
        nms = self.card.config.model.nms
        if not self.has_nms:
            from detcli.ops.suppress import select  # numba is slow to import

            return [
                Detections(*select(boxes, scores, nms, min_score))
                for boxes, scores in zip(*self.scored_boxes(images))
            ]
        inputs = self._feed(images) | {
            "score": self.card.calibration.apply(np.array([min_score])).astype(np.float32),
            "iou": np.array([1 if nms.type == "none" else nms.iou], np.float32),
            "max_detections": np.array([nms.max_detections]),
        }
        image, *found = self.run(inputs, ["image", "boxes", "raw_scores", "labels"])
        return [Detections(*(column[image == n] for column in found)) for n in range(len(images))]

    def scored_boxes(self, images: np.ndarray) -> list[np.ndarray]:
        """All `xyxy` boxes (B, P, 4) and their raw scores (B, P, C), from a file without NMS."""
        raw = "raw_scores" if "raw_scores" in self.outputs else "all_scores"  # as in 0.3.0
        return self.run(self._feed(images), ["all_boxes", raw])

    def _feed(self, images: np.ndarray) -> Arrays:
        if "size" in self.inputs:  # 0 turns the file's own resize off
            return {"images": images, "size": np.zeros(1, np.int64)}
        return {"images": images}


def is_installed(package: str) -> bool:
    """Whether an optional package is there, without importing it."""
    return importlib.util.find_spec(package) is not None


def require(package: str, extra: str) -> None:
    """Refuse to go on without an optional package."""
    if not is_installed(package):
        raise UserError(f"This needs the {package} package: pip install 'detcli[{extra}]'")
