"""A cheap descriptor of an object's shape, whatever its colours: where its edges run which way."""

from collections.abc import Callable

import cv2
import numpy as np

from detcli.data.images import resize
from detcli.data.table import Table
from detcli.parallel import in_threads

Pixels = Callable[[int], np.ndarray]  # from a table's row to its RGB image, at any size
SIDE, CELL = 36, 3  # pixels of a crop, and of each of its cells
CELLS = SIDE // CELL
SEARCHED = 1e7  # pixels, once scaled, in which a class's mirror twin is looked for


def describe(table: Table, pixels_of: Pixels, boxes: np.ndarray) -> np.ndarray:
    """(K, CELLS, CELLS, 4) descriptors, each of length 1, of some rows of boxes, given in order."""

    def of_image(own: np.ndarray) -> list[np.ndarray]:
        row = int(table.image[own[0]])
        pixels = pixels_of(row)
        corners = table.clipped[own] * np.tile(pixels.shape[1::-1] / table.sizes[row], 2)
        starts, stops = np.floor(corners[:, :2]).astype(int), np.ceil(corners[:, 2:]).astype(int)
        crops = (pixels[y1:y2, x1:x2] for (x1, y1), (x2, y2) in zip(starts, stops))
        return [_edges(resize(crop, (SIDE, SIDE))) for crop in crops]

    groups = np.split(boxes, np.flatnonzero(np.diff(table.image[boxes])) + 1)
    return _unit(np.concatenate(list(in_threads(of_image, groups))))


def mirror_of(shapes: np.ndarray) -> np.ndarray:
    """The descriptors (..., CELLS, CELLS, 4) of the flipped crops: the diagonals change places."""
    return shapes[..., ::-1, [0, 3, 2, 1]]


def count_twins(
    table: Table, pixels_of: Pixels, boxes: np.ndarray, shapes: np.ndarray
) -> tuple[int, int, int]:
    """Search some images for a class's mean shape, outside all boxes.

    Returns how many were searched, how many hold it flipped, and how many hold it as it is.
    `boxes` are rows of the class's boxes, and `shapes` their descriptors.
    """
    mean = _unit(shapes.mean(0, keepdims=True))[0]
    least = 0.8 * np.median(np.tensordot(shapes, mean, 3))  # a window fits less well than a box
    templates, rng = (np.ascontiguousarray(mirror_of(mean)), mean), np.random.default_rng(0)
    sides = table.clipped[boxes, 2:] - table.clipped[boxes, :2]
    sides = sides / table.sizes[table.image[boxes]].max(1, keepdims=True)
    usual = np.quantile(sides, [0.1, 0.3, 0.5, 0.7, 0.9], axis=0)
    counts, searched, left = np.zeros(2, int), 0, SEARCHED
    for row in rng.permutation(len(table))[:60].tolist():
        size = table.sizes[row]
        scaled = (SIDE * size / size.max() / usual).clip(SIDE, None).astype(int)
        if (left := left - scaled.prod(1).sum()) < 0:
            break
        labelled = np.r_[table.clipped[table.rows(row)], table.regions_of(row)] / np.tile(size, 2)
        pixels = pixels_of(row)
        scores = [_best(resize(pixels, (w, h)), templates, labelled) for w, h in scaled.tolist()]
        counts += np.max(scores, 0) >= least
        searched += 1
    return searched, int(counts[0]), int(counts[1])


def _best(
    pixels: np.ndarray, templates: tuple[np.ndarray, ...], labelled: np.ndarray
) -> list[float]:
    """Each template's best correlation where it beats the others, away from `labelled` boxes."""
    edges = _edges(pixels)
    scores = np.array([cv2.matchTemplate(edges, one, cv2.TM_CCOEFF_NORMED) for one in templates])
    corners = labelled * np.tile(edges.shape[1::-1], 2) - CELLS / 2
    for x1, y1, x2, y2 in corners.clip(0).astype(int):
        scores[:, y1 : y2 + 1, x1 : x2 + 1] = 0  # windows whose middle lies in the box
    return np.where(scores == scores.max(0), scores, 0).max((1, 2)).tolist()


def _edges(pixels: np.ndarray) -> np.ndarray:
    """(H / CELL, W / CELL, 4) strength of the edges that run upright, level, and each diagonal."""
    dx, dy = (cv2.Sobel(pixels, cv2.CV_32F, *order) for order in ((1, 0), (0, 1)))
    xx, yy, xy = (cv2.transform(p, np.ones((1, 3))) for p in (dx * dx, dy * dy, dx * dy))
    straight, diagonal, strength = xx - yy, 2 * xy, np.sqrt(xx + yy) + 1
    edges = cv2.merge(
        [straight / strength, diagonal / strength, -straight / strength, -diagonal / strength]
    )
    edges = cv2.GaussianBlur(np.maximum(edges, 0), (0, 0), CELL / 2)
    cells = (pixels.shape[1] // CELL, pixels.shape[0] // CELL)
    return np.sqrt(cv2.resize(edges, cells))


def _unit(shapes: np.ndarray) -> np.ndarray:
    shapes = shapes - shapes.mean((1, 2), keepdims=True)
    return shapes / np.sqrt((shapes * shapes).sum((1, 2, 3), keepdims=True) + 1e-6)
