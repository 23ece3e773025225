"""Training on crops. A step then costs what its objects need, however large the images are."""

from typing import NamedTuple

import numpy as np

from detcli.data.augment import Sample, placed
from detcli.data.table import Table

ON_OBJECT = 0.8  # of the crops; the others lie anywhere, and teach background
CONTEXT = 1.4  # a crop's side, in longer sides of its object, at least
STEP = 1.5  # from one side of crops to the next: few sizes let crops share a batch
MARGIN = 1.2  # what is cut, in crop sides, so that a zoom has room


class Windows(NamedTuple):
    """Square parts of N images, in pixels at the training size."""

    centres: np.ndarray  # (N, 2)
    sides: np.ndarray  # (N,)


class Crops:
    """Draws windows of `least` pixels or more on a table's images, with longer sides of `size`."""

    def __init__(self, table: Table, size: int, least: int) -> None:
        scales = size / table.sizes.max(1, keepdims=True)
        learnt = table.visible & ~table.ignored
        self.least, self.shapes = least, table.sizes * scales
        self.boxes = table.clipped[learnt] * scales[table.image[learnt]]
        self.starts = np.searchsorted(table.image[learnt], np.arange(len(table) + 1))

    def draw(self, rows: np.ndarray, rng: np.random.Generator) -> Windows:
        """A window on each of these images. Most hold all of one object, which sets their side."""
        counts = self.starts[rows + 1] - self.starts[rows]
        picks, boxes = self.starts[rows] + rng.random(len(rows)) * counts, np.zeros((len(rows), 4))
        boxes[counts > 0] = self.boxes[picks[counts > 0].astype(int)]
        sizes = boxes[:, 2:] - boxes[:, :2]
        needed = (CONTEXT * sizes.max(1) / self.least).clip(1)
        sides = self.least * STEP ** np.ceil(np.log(needed) / np.log(STEP))
        play = (sides[:, None] / MARGIN - sizes) * rng.uniform(-0.5, 0.5, sizes.shape)
        around = (boxes[:, :2] + boxes[:, 2:]) / 2 + play
        anywhere = self.shapes[rows] * rng.random(sizes.shape)
        on_object = (counts > 0) & (rng.random(len(rows)) < ON_OBJECT)
        centres = np.where(on_object[:, None], around, anywhere)
        return Windows(centres, np.minimum(sides, self.shapes[rows].max(1)))


def cropped(sample: Sample, centre: np.ndarray, size: np.ndarray) -> Sample:
    """The part of a sample around `centre` (x, y) for a crop of `size` (width, height)."""
    whole = np.array(sample.pixels.shape[1::-1])
    width, height = part = np.minimum((MARGIN * size).astype(int), whole)
    left, top = (centre - part / 2).clip(0, whole - part).astype(int).tolist()
    return placed(sample, (int(width), int(height)), -left, -top)
