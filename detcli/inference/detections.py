"""What a model finds, and what a user gets."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from detcli.inference.video import Frame


class Detections(NamedTuple):
    """One image's `xyxy` boxes (D, 4), scores (D,) and class indices (D,), best first."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray


class Detects(Protocol):
    """What a predictor needs of a model."""

    def detect(self, images: np.ndarray, min_score: float) -> list[Detections]:
        """Detections with raw scores, in the pixels of `images` (B, H, W, 3) uint8 RGB."""
        ...


@dataclass(frozen=True)
class Prediction:
    """One image's detections, best first. `file` is None for an image given in memory."""

    file: str | None
    width: int
    height: int
    boxes: np.ndarray  # (D, 4) xyxy pixels of the upright image
    scores: np.ndarray  # (D,) calibrated
    labels: list[str]
    frame: Frame | None = field(default=None, repr=False)  # if the image is one of a video
    page: int | None = None  # from 0, if the image is one of a TIFF's several

    def without_pixels(self) -> "Prediction":
        """The prediction without its frame's picture, so that a whole video's fit in memory."""
        if self.frame is None:
            return self
        return replace(self, frame=self.frame._replace(pixels=self.frame.pixels[:0].copy()))

    def to_json(self) -> dict[str, Any]:
        """Its entry in `predict --json`."""
        rows = zip(self.labels, self.scores.round(6).tolist(), self.boxes.round(2).tolist())
        detections = [{"label": label, "score": score, "box": box} for label, score, box in rows]
        place = {"frame": self.frame.number, "seconds": self.frame.seconds} if self.frame else {}
        if self.page is not None:
            place = {"page": self.page}
        size = {"width": self.width, "height": self.height}
        return {"file": self.file, **place, **size, "detections": detections}
