"""Drawing boxes on images."""

import colorsys
import io
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from detcli.console import printable
from detcli.data.augment import Sample
from detcli.data.table import EVERY_CLASS
from detcli.files import PathLike, write_file
from detcli.overwriting import MAKER
from detcli.report.lettering import lettering

Colour = tuple[int, ...]
IGNORED = (190, 190, 190)


def class_colour(label: int) -> Colour:
    """A light colour; steps of the golden ratio keep neighbouring classes far apart in hue."""
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb((0.13 + label * 0.618) % 1, 0.7, 1))


def draw_boxes(
    pixels: np.ndarray, boxes: np.ndarray, captions: Sequence[str], colours: Sequence[Colour]
) -> np.ndarray:
    """A copy of RGB `pixels` with `xyxy` boxes (N, 4) on it. The first box ends up on top."""
    canvas, scale = pixels.copy(), max(pixels.shape[:2]) / 640
    rows = list(zip(boxes.round().astype(int).tolist(), captions, colours))[::-1]
    for (x1, y1, x2, y2), _, colour in rows:
        cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), colour, max(round(2 * scale), 1))
    for (x1, y1, _, _), caption, colour in rows:
        tag = _tag(caption, colour, max(round(13 * scale), 10))
        left = max(min(x1, canvas.shape[1] - tag.shape[1]), 0)
        place = canvas[max(y1 - tag.shape[0], 0) :, left:][: tag.shape[0], : tag.shape[1]]
        place[:] = tag[: place.shape[0], : place.shape[1]]
    return canvas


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
    content, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Software] = MAKER
    kind = "PNG" if Path(path).suffix.lower() == ".png" else "JPEG"
    Image.fromarray(sheet).save(content, kind, exif=exif, quality=90)
    write_file(path, content.getvalue())


@lru_cache(maxsize=2048)
def _tag(caption: str, colour: Colour, size: int) -> np.ndarray:
    ink = lettering(printable(caption[:80]).replace("\n", " "), size)
    tag = Image.new("RGB", ink.size, colour)
    tag.paste("black", mask=ink)
    return np.asarray(tag)
