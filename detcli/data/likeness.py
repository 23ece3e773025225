"""Whether two images are one picture, and not merely alike."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from detcli.data.images import ImageError, fitted_size, read_image
from detcli.data.split import original_name
from detcli.data.table import Table
from detcli.ops.boxes import iou

Flip = tuple[int, int]  # steps along x and y
Keypoints = tuple[Sequence[cv2.KeyPoint], np.ndarray]
FLIPS = ((1, 1), (-1, 1), (1, -1), (-1, -1))
SIDE, CLOSE = 256, 1280  # pixels at which pictures are compared, and at most for small objects
SEEN = 24  # pixels that a box needs on its shorter side for its content to be compared
ALIKE = 0.9  # least correlation of a picture and its copy
ROUNDING, SHARE = 6, 0.25  # the tolerance: these grey levels, and this share of the contrast
DISPUTED = 0.5  # the share of the tolerance inside a box that only one of the images has
COLOUR_WEIGHTS = np.array([1, 0.5, 0.5], np.float32)  # Y, U, V: JPEG keeps colour less well
LEAST_PLACES = 8  # of an 8 x 8 grid, whose keypoints must agree on how a variant was moved


class Labelled(NamedTuple):
    """An image file and its objects."""

    file: str
    boxes: np.ndarray = np.zeros((0, 4))  # (k, 4) `xyxy` shares of the image
    labels: np.ndarray = np.zeros(0, np.int64)  # (k,)

    @staticmethod
    def of(table: Table, row: int) -> "Labelled":
        """One image of a table."""
        own = table.starts[row] + np.flatnonzero(table.visible[table.rows(row)])
        boxes = table.clipped[own] / np.tile(table.sizes[row], 2)
        return Labelled(table.files[row], boxes, table.label[own])


def same_picture(a: Labelled, b: Labelled, side: int = SIDE) -> bool:
    """Whether they are copies, seen at `side` pixels, or Roboflow's variants of one photo."""
    name = original_name(a.file)
    one_name = name is not None and name == original_name(b.file)
    try:
        return is_copy(a, b, side) or (one_name and is_variant(a, b))
    except ImageError:
        return False  # reported where images are read


def is_copy(a: Labelled, b: Labelled, side: int = SIDE) -> bool:
    """Whether they differ only by encoding, size, brightness or a flip."""
    flips = [flip for flip in FLIPS if not _other_small_objects(a, b, flip)]
    if not flips:
        return False
    first, second = _softened(a.file, b.file, side)
    return any(
        _differences(first[::y, ::x], second).max() <= 1 and _same_objects(a, b, (x, y))
        for x, y in flips
    )


def is_variant(a: Labelled, b: Labelled) -> bool:
    """Whether they are augmented from one photo: also turned, sheared, cropped or recoloured."""
    finder = cv2.SIFT.create(500, contrastThreshold=0.02)
    first, second = _grey(a.file), finder.detectAndCompute(_grey(b.file), None)
    for step in (1, -1):
        motion = _motion(finder.detectAndCompute(first[:, ::step].copy(), None), second)
        if motion is not None:
            # A fixed camera's frames overlay too, but their objects do not.
            same = iou(_moved(_flipped(a.boxes, (step, 1)), motion)[:, None], b.boxes) > 0.3
            if min(same.any(0).sum(), same.any(1).sum()) >= min(same.shape) / 2:
                return True
    return False


def _flipped(boxes: np.ndarray, flip: Flip) -> np.ndarray:
    return np.where(np.tile(flip, 2) < 0, 1 - boxes[:, [2, 3, 0, 1]], boxes)


def _unmatched(a: np.ndarray, b: np.ndarray, same: np.ndarray) -> np.ndarray:
    """The boxes of either that have no partner in the (len(a), len(b)) mask `same`."""
    return np.concatenate([a[~same.any(1)], b[~same.any(0)]])


def _needed(boxes: np.ndarray) -> np.ndarray:
    """The image size at which each box can be seen."""
    return SEEN / (boxes[:, 2:] - boxes[:, :2]).min(1)


def _other_small_objects(a: Labelled, b: Labelled, flip: Flip) -> bool:
    """Whether the labels alone tell them apart, as on one circuit board with other defects."""
    own = _flipped(a.boxes, flip)
    same = iou(own[:, None], b.boxes) > 0.3
    small = _needed(_unmatched(own, b.boxes, same)) > SIDE
    return bool(same.size and small.sum() > sum(same.shape) / 2)


def _same_objects(a: Labelled, b: Labelled, flip: Flip) -> bool:
    """Whether a close look shows the same wherever the labels differ."""
    own = _flipped(a.boxes, flip)
    same = (iou(own[:, None], b.boxes) > 0.8) & (a.labels[:, None] == b.labels)
    boxes = _unmatched(own, b.boxes, same)
    if not len(boxes):
        return True
    first, second = _softened(a.file, b.file, int(_needed(boxes).max().clip(SIDE, CLOSE)))
    differences = _differences(first[:: flip[1], :: flip[0]], second)
    corners = (boxes * np.tile(differences.shape[::-1], 2)).astype(int)
    inside = (differences[y1 : y2 + 1, x1 : x2 + 1] for x1, y1, x2, y2 in corners)
    return all(part.max(initial=0) <= DISPUTED for part in inside)


def _softened(a: str, b: str, side: int) -> list[np.ndarray]:
    """Two files as float32 RGB of one size, without the finest detail, which copying changes."""
    images = [read_image(file, max(side, 2 * SIDE)) for file in (a, b)]
    size = np.min([(own, fitted_size(own, side)) for _, own in images], axis=(0, 1)).tolist()
    small = (cv2.resize(pixels, size, interpolation=cv2.INTER_AREA) for pixels, _ in images)
    return [cv2.GaussianBlur(pixels.astype(np.float32), (0, 0), 1.5) for pixels in small]


def _differences(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """(H, W) in tolerances, once another brightness and a shift of a pixel are allowed for."""
    step = 1 + max(a.shape) // 100
    a, b = sorted((a, b), key=lambda pixels: pixels[::step, ::step].mean())
    x, y = a[::step, ::step].ravel(), b[::step, ::step].ravel()
    # Brightening clips highlights, so the line is fitted below them, and they are cut off.
    unclipped = y < max(235, y.min() + 20)
    if min(x[unclipped].std(), y.std()) < 0.5 or np.corrcoef(x, y)[0, 1] < ALIKE:
        return np.full(a.shape[:2], np.inf, np.float32)
    gain, offset = np.polyfit(x[unclipped], y[unclipped], 1).tolist()
    white = 255 - min(max(gain * 255 + offset - 255, 0), 60)
    a, b = (cv2.cvtColor(np.minimum(p, white), cv2.COLOR_RGB2YUV) for p in (a * gain + offset, b))
    beyond = np.maximum(_beyond(a, b), _beyond(b, a)) * COLOUR_WEIGHTS
    return np.maximum.reduce(cv2.split(beyond)) / (ROUNDING + SHARE * x.std())


def _beyond(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How far `a` lies outside the values that `b` has within a pixel of the same place."""
    near = np.ones((3, 3), np.uint8)
    return np.maximum(a - cv2.dilate(b, near), cv2.erode(b, near) - a)


def _grey(file: str) -> np.ndarray:
    grey = cv2.cvtColor(read_image(file, 2 * SIDE)[0], cv2.COLOR_RGB2GRAY)
    return cv2.resize(grey, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def _motion(a: Keypoints, b: Keypoints) -> np.ndarray | None:
    """The affine map (2, 3) from `a` to `b`, in shares, if keypoints all over them agree on it."""
    if min(len(a[0]), len(b[0])) < LEAST_PLACES:
        return None
    nearest = cv2.BFMatcher().knnMatch(a[1], b[1], k=2)
    clear = [best for best, second in nearest if best.distance < 0.8 * second.distance]
    if len(clear) < LEAST_PLACES:
        return None
    starts = np.array([a[0][match.queryIdx].pt for match in clear], np.float32) / SIDE
    ends = np.array([b[0][match.trainIdx].pt for match in clear], np.float32) / SIDE
    motion, agree = cv2.estimateAffine2D(starts, ends, ransacReprojThreshold=2 / SIDE)
    places = np.unique((8 * ends[agree[:, 0] > 0]).astype(int), axis=0)
    return motion if len(places) >= LEAST_PLACES else None


def _moved(boxes: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """The upright boxes around `boxes` after an affine map."""
    corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ motion[:, :2].T + motion[:, 2]
    return np.concatenate([corners.min(1), corners.max(1)], 1).clip(0, 1)
