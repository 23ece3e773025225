"""A sheet of labelled samples, to check by eye."""

import math
from collections.abc import Sequence

import numpy as np

from detcli.data.augment import Sample
from detcli.data.table import EVERY_CLASS
from detcli.drawing.boxes import class_colour, draw_boxes, write_picture
from detcli.files import PathLike

IGNORED = (190, 190, 190)


def write_sheet(path: PathLike, samples: Sequence[Sample], classes: Sequence[str]) -> None:
    """Save labelled samples side by side. Boxes that are not learnt from are grey."""
    columns = math.ceil(math.sqrt(len(samples)))
    height, width = np.max([sample.pixels.shape[:2] for sample in samples], axis=0) + 4
    sheet = np.full((height * math.ceil(len(samples) / columns), width * columns, 3), 255, np.uint8)
    for number, sample in enumerate(samples):
        labels = sample.labels.tolist()
        colours = [IGNORED if grey else class_colour(n) for n, grey in zip(labels, sample.ignored)]
        names = ["ignored" if n == EVERY_CLASS else classes[n] for n in labels]
        drawn = draw_boxes(sample.pixels, sample.boxes, names, colours)
        top, left = number // columns * height + 2, number % columns * width + 2
        sheet[top : top + drawn.shape[0], left : left + drawn.shape[1]] = drawn
    write_picture(path, sheet)
