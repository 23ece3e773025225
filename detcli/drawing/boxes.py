"""Drawing boxes and outlines on images, and saving the picture."""

import colorsys
import io
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

from detcli.console import printable
from detcli.drawing.lettering import lettering
from detcli.files import PathLike, write_file
from detcli.overwriting import MAKER

Colour = tuple[int, ...]
WHITE = (255, 255, 255)


def class_colour(label: int) -> Colour:
    """A light colour; steps of the golden ratio keep neighbouring classes far apart in hue."""
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb((0.13 + label * 0.618) % 1, 0.7, 1))


def draw_boxes(
    pixels: np.ndarray, boxes: np.ndarray, captions: Sequence[str], colours: Sequence[Colour]
) -> np.ndarray:
    """A copy of RGB `pixels` with `xyxy` boxes (N, 4) on it. The first box ends up on top."""
    canvas = pixels.copy()
    rows = list(zip(boxes.round().astype(int).tolist(), captions, colours))[::-1]
    for (x1, y1, x2, y2), _, colour in rows:
        cv2.rectangle(canvas, (x1, y1), (x2 - 1, y2 - 1), colour, _stroke(canvas))
    for (x1, y1, _, _), caption, colour in rows:
        _put_tag(canvas, x1, y1, caption, colour)
    return canvas


def draw_outline(canvas: np.ndarray, points: Sequence[Sequence[float]], caption: str) -> None:
    """Draw a line or polygon through `points` (x, y) onto `canvas`, captioned at its top."""
    corners = np.round(points).astype(np.int32)
    cv2.polylines(canvas, [corners], True, WHITE, _stroke(canvas))
    x, y = corners[corners[:, 1].argmin()].tolist()
    _put_tag(canvas, x, y, caption, WHITE)


def write_picture(path: PathLike, pixels: np.ndarray) -> None:
    """Save RGB `pixels` as PNG or JPEG, marked so that only a later picture replaces the file."""
    content, exif = io.BytesIO(), Image.Exif()
    exif[ExifTags.Base.Software] = MAKER
    kind = "PNG" if Path(path).suffix.lower() == ".png" else "JPEG"
    Image.fromarray(pixels).save(content, kind, exif=exif, quality=90)
    write_file(path, content.getvalue())


def _stroke(canvas: np.ndarray) -> int:
    return max(round(max(canvas.shape[:2]) / 320), 1)


def _put_tag(canvas: np.ndarray, x: int, y: int, caption: str, colour: Colour) -> None:
    """Above and to the right of the point, as far as the canvas has room."""
    tag = _tag(caption, colour, max(round(13 * max(canvas.shape[:2]) / 640), 10))
    left = max(min(x, canvas.shape[1] - tag.shape[1]), 0)
    place = canvas[max(y - tag.shape[0], 0) :, left:][: tag.shape[0], : tag.shape[1]]
    place[:] = tag[: place.shape[0], : place.shape[1]]


@lru_cache(maxsize=2048)
def _tag(caption: str, colour: Colour, size: int) -> np.ndarray:
    ink = lettering(printable(caption[:80]).replace("\n", " "), size)
    tag = Image.new("RGB", ink.size, colour)
    tag.paste("black", mask=ink)
    return np.asarray(tag)
