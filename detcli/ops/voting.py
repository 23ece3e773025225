"""Box voting on arrays, for a runtime whose graph cannot hold it. `models.wrappers` has torch's."""

import numpy as np

from detcli.config import ModelConfig
from detcli.ops.boxes import iou

VOTERS = 200  # the best boxes of each view
SAME = 0.6  # the IoU above which two boxes of a class are of one object


def voters(config: ModelConfig) -> int:
    """How many of an image's boxes vote."""
    return 2 * VOTERS if config.mirror else VOTERS


def vote(boxes: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """`xyxy` boxes (P, 4), with each of the `count` best moved to the mean of those of its class
    that overlap it, weighted by `scores` (P, C)."""
    rows = np.argsort(-scores.max(1), kind="stable")[:count]
    own, weights, labels = boxes[rows], scores[rows].max(1), scores[rows].argmax(1)
    shares = np.where((iou(own[:, None], own) > SAME) & (labels[:, None] == labels), weights, 0)
    total, voted = shares.sum(1, keepdims=True), boxes.copy()
    voted[rows] = np.divide(shares @ own, total, out=own.copy(), where=total > 0)
    return voted
