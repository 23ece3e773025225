"""Checking that an export finds what its PyTorch model finds."""

import numpy as np
import torch

from detcli.errors import RunError
from detcli.inference.detections import Detections, Detects
from detcli.inference.preprocess import Preprocessing
from detcli.models.detector import Detector
from detcli.ops.boxes import clip_boxes

PIXELS, SCORE = 0.5, 0.005  # how far a box's sides and its score may differ
BEST = 20  # detections per image that must have a twin
LOWEST = 1e-6
STRAYS = 0.03  # a rounding error can tip the choice between two overlapping boxes


def check_export(
    ours: Detector, exported: Detects, images: list[np.ndarray], preprocessing: Preprocessing
) -> int:
    """Run both on resized `images`: alone, turned on their side, and as a batch.

    Returns the number of detections that were compared, or raises `RunError`.
    """
    batches = [[image] for image in images]
    first, turned = images[0], np.ascontiguousarray(images[0].transpose(1, 0, 2))
    batches += [[preprocessing.resized(turned)], [first, first[:, ::-1], first[::-1]]]
    twins = []
    for batch in map(preprocessing.letterbox, batches):
        try:
            found = exported.detect(batch, LOWEST)
        except Exception as error:  # the runtimes' errors share no other base class
            raise RunError(f"The export fails on images of {batch.shape}: {error}") from None
        for image, own, theirs in zip(batch, ours.detect(batch, LOWEST), found):
            own, theirs = _clipped(own, image), _clipped(theirs, image)
            twins += [_has_twin(own, theirs), _has_twin(theirs, own)]
            if len(own.scores) and not len(twins[-1]):
                twins.append(_best_is_a_candidate(theirs, ours, image))
    agreed = np.concatenate(twins)
    if not len(agreed):
        raise RunError(
            "The model finds nothing on the images that its export is checked on, even at a "
            f"score of {LOWEST}, so nothing was written. Train it for longer, or give other --data."
        )
    if (~agreed).sum() > STRAYS * len(agreed):
        raise RunError(
            f"The export disagrees with PyTorch on {1 - agreed.mean():.0%} of the detections, so "
            "nothing was written. A part of the model does not carry over."
        )
    return (len(agreed) + 1) // 2


def _clipped(found: Detections, image: np.ndarray) -> Detections:
    """Without what lies outside the image, as a file that resizes gives them."""
    boxes = clip_boxes(found.boxes, (image.shape[1], image.shape[0]))
    keep = (boxes[:, 2:] > boxes[:, :2]).all(1)
    return Detections(boxes[keep], found.scores[keep], found.labels[keep])


def _has_twin(these: Detections, those: Detections) -> np.ndarray:
    """(D,) for the best of `these`. Those that tie with the cut-off may fall on either side."""
    cut = max(LOWEST, these.scores[-1] if len(these.scores) > BEST else 0)
    boxes, scores, labels = (v[:BEST][these.scores[:BEST] > 1.01 * cut, None] for v in these)
    near = np.abs(boxes - those.boxes).max(-1, initial=0) <= PIXELS
    return (near & (np.abs(scores - those.scores) <= SCORE) & (labels == those.labels)).any(1)


def _best_is_a_candidate(found: Detections, ours: Detector, image: np.ndarray) -> np.ndarray:
    """(1,) for scores that all tie, as a barely trained model's do. NMS may then keep any box, so
    the best one is looked for among all of PyTorch's."""
    with torch.inference_mode():
        boxes, scores = (v[0].numpy() for v in ours.scored_boxes(torch.from_numpy(image[None])))
    boxes = clip_boxes(boxes, (image.shape[1], image.shape[0]))
    near = np.abs(found.boxes[:1, None] - boxes).max(-1) <= PIXELS
    alike = np.abs(found.scores[:1, None] - scores[:, found.labels[:1]].T) <= SCORE
    return np.array([(near & alike).any()])
