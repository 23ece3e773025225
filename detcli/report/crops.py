"""Crops around boxes, large enough to judge a box by and small enough to embed in a page.

A page draws boxes over a crop in the image's own pixels, and the browser enlarges both:

    <svg viewBox="X Y WIDTH HEIGHT">
      <image href="URI" x="X" y="Y" width="WIDTH" height="HEIGHT" preserveAspectRatio="none"/>
      <rect x="..." y="..." width="..." height="..."/>
    </svg>
"""

import base64
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from detcli.data.bands import Rule
from detcli.data.images import ImageError, encode_image, fitted_size, read_image, resize
from detcli.data.table import Table
from detcli.parallel import in_threads

SIDE = 224  # the longer side of a stored crop, at most
CONTEXT = 1.8  # a window's side, in longer sides of its box
SMALLEST_WINDOW = 64  # pixels: a tiny object is judged by its surroundings
QUALITY = 70


class Crop(NamedTuple):
    """A part of an image."""

    window: tuple[float, ...]  # its x, y, width and height, in pixels of the upright image
    uri: str  # a JPEG, as a `data:` address


def windows_around(boxes: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """(K, 4) `xywh` windows around `xyxy` boxes (K, 4), inside images of `sizes` (K, 2).

    A window is square, unless its image is too narrow for that.
    """
    sides = np.maximum(CONTEXT * (boxes[:, 2:] - boxes[:, :2]).max(1), SMALLEST_WINDOW)
    extents = np.minimum(sides[:, None].round(), sizes)
    corners = ((boxes[:, :2] + boxes[:, 2:] - extents) / 2).round().clip(0, sizes - extents)
    return np.hstack([corners, extents])


def cut_crops(
    table: Table,
    image: np.ndarray,
    boxes: np.ndarray,
    *,
    rule: Rule = "stretch",
    side: int | np.ndarray = SIDE,
    most_bytes: int | None = None,
) -> list[Crop | None]:
    """A crop around each `xyxy` box (K, 4) of the table's rows `image` (K,), in that order.

    Each image is decoded once, with deep pixels brought to 8 bits by `rule`. A crop is reduced to
    at most `side` pixels, one number or (K,), and never enlarged. A box as large as its image gives
    the whole image. To show two boxes in one crop, pass the box around both.

    A crop is None if its image cannot be read, or if its `uri` and those before it together
    exceed `most_bytes`. So put first the boxes that matter most.
    """
    windows = windows_around(boxes, table.sizes[image])
    sides = np.broadcast_to(side, len(image))
    places = defaultdict(list)
    for place, row in enumerate(image.tolist()):
        places[row].append(place)

    def cut(row: int) -> list[Crop]:
        own = places[row]
        return _cut_image(table.files[row], table.sizes[row], windows[own], sides[own], rule)

    crops: list[Crop | None] = [None] * len(image)
    made: dict[int, Crop] = {}
    # Images come in the order of their first boxes, so none is decoded long past the limit.
    by_image, used = in_threads(cut, places), 0
    for place, row in enumerate(image.tolist()):
        if place == places[row][0]:
            made.update(zip(places[row], next(by_image)))
        if crop := made.pop(place, None):
            used += len(crop.uri)
            if most_bytes is not None and used > most_bytes:
                break
            crops[place] = crop
    by_image.close()
    return crops


def _cut_image(
    file: str, size: np.ndarray, windows: np.ndarray, sides: np.ndarray, rule: Rule
) -> list[Crop]:
    """The crops of one image, or none if it cannot be read."""
    # A JPEG decodes faster at a half, a quarter or an eighth of its size.
    spare = (windows[:, 2:].max(1) / sides).min()
    reduction = next((factor for factor in (8, 4, 2) if factor <= spare), None)
    try:
        pixels, _ = read_image(file, int(size.max()) // reduction if reduction else None, rule)
    except ImageError:
        return []
    scale = np.array(pixels.shape[1::-1]) / size
    return [_cut(pixels, scale, window, int(side)) for window, side in zip(windows, sides)]


def _cut(pixels: np.ndarray, scale: np.ndarray, window: np.ndarray, side: int) -> Crop:
    """`pixels` (H, W, 3) hold the image at `scale` (2,). The window grows to whole ones of them."""
    start = np.floor(window[:2] * scale).astype(int)
    stop = np.minimum(np.ceil((window[:2] + window[2:]) * scale).astype(int), pixels.shape[1::-1])
    part = pixels[start[1] : stop[1], start[0] : stop[0]]
    if max(part.shape[:2]) > side:
        part = resize(part, fitted_size((part.shape[1], part.shape[0]), side))
    jpeg = base64.b64encode(encode_image(part, quality=QUALITY)).decode()
    shown = np.concatenate([start / scale, (stop - start) / scale])
    return Crop(tuple(shown.round(2).tolist()), f"data:image/jpeg;base64,{jpeg}")
