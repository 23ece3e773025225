"""Tracking over a stream of predictions."""

from dataclasses import replace

import numpy as np

from detcli.inference.detections import Prediction
from detcli.inference.video import USUAL_RATE
from detcli.ops.boxes import clip_boxes
from detcli.tracking.tracker import WEAK_SCORE, Tracker


class Following:
    """Gives each video a tracker of its own. Images in memory count as one video."""

    def __init__(self) -> None:
        self.tracker, self.images = Tracker(), 0
        self.file: str | None = None

    def tracked(self, prediction: Prediction, thresholds: np.ndarray) -> Prediction:
        """The detections that reach their `thresholds` (D,) and have a track, with smoothed boxes.

        Weaker ones carry tracks on, but are not reported.
        """
        frame = prediction.frame
        if prediction.file != self.file or (frame and frame.number == 0):
            self.tracker, self.file = Tracker(), prediction.file
        self.images += 1
        strong = prediction.scores >= thresholds
        used = strong | (np.isfinite(thresholds) & (prediction.scores >= WEAK_SCORE))
        found, strong = prediction.select(used), strong[used]
        seconds = frame.seconds if frame else self.images / USUAL_RATE
        step = self.tracker.update(found.boxes, found.scores, found.indices, strong, seconds)
        boxes = clip_boxes(step.boxes, (found.width, found.height))
        shown = strong & (step.ids > 0) & (boxes[:, 2:] > boxes[:, :2]).all(1)
        return replace(found, boxes=boxes, tracks=step.ids, step=step).select(shown)
