"""From any depth and any number of bands to 8-bit RGB. docs/images.md states the rules."""

from typing import Literal

import cv2
import numpy as np
from PIL import Image

# A checkpoint stores the name, so a rule must never change what it gives.
Rule = Literal["stretch", "full-range"]
LARGEST = 1e38  # the difference of two such values still fits float32
LONGEST_STEPS = np.array([0.25, 0.5, 1, 0.5, 0.25])  # between knots, in spans of the scene
NOISE_SPANS = 100  # a span is at least this many times the noise, so noise is not blown up
CHUNK = 2**20  # values that percentiles are taken from, and that are mapped at a time


def bands_to_rgb(bands: np.ndarray, rule: Rule, alpha: bool, doubted: bool = True) -> np.ndarray:
    """(H, W, 3) uint8 RGB from (H, W, B) numbers. With `alpha`, the last band may be opacity."""
    colours = _to_bytes((bands[..., :-1] if alpha else bands)[..., :3], rule)
    if colours.shape[2] < 3:
        colours = colours[..., np.arange(3) % colours.shape[2]]
    if not alpha:
        return np.ascontiguousarray(colours)
    opacity = bands[..., -1]
    if opacity.dtype != np.uint8:
        opacity = np.nan_to_num(opacity.astype(np.float32), posinf=0)
        if opacity.min() < 0 or not opacity.any():
            return np.ascontiguousarray(colours)
        opacity = (opacity / opacity.max() * 255).round().astype(np.uint8)
    return pillow_to_rgb(Image.fromarray(np.dstack([colours, opacity])), rule, doubted)


def pillow_to_rgb(image: Image.Image, rule: Rule, doubted: bool = False) -> np.ndarray:
    """(H, W, 3) uint8 RGB, on white where it is transparent.

    An alpha band is `doubted` where programs give that name to any fourth band.
    """
    if image.mode.startswith(("I", "F")):  # `convert` would clip these at 255
        return bands_to_rgb(np.asarray(image)[..., None], rule, alpha=False)
    if image.has_transparency_data and (rule == "full-range" or _is_transparent(image, doubted)):
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def stretch(values: np.ndarray) -> np.ndarray:
    """uint8 of the same shape (H, W, B), with the contrast of the scene.

    The map is linear from the darkest to the brightest value, but a step between knots that is far
    longer than the scene's span is shortened: the one to a no-data border, or up to a fire.
    """
    x = np.fmin(np.fmax(values, np.float32(-LARGEST)), LARGEST).astype(np.float32, "C")
    smooth = cv2.medianBlur(x, 3).reshape(x.shape)  # without dead pixels
    low, high = float(smooth.min()), float(smooth.max())
    if low == high:  # a flat scene, with at most some specks on it
        return np.select([x < low, x > low], [0, 255], 128).astype(np.uint8)
    knots = np.array([low, low, low, high, high, high])
    inner = smooth[(low < smooth) & (smooth < high)]
    if inner.size:
        knots[1:5] = inner.min(), *np.percentile(_sample(inner), [1, 99]), inner.max()
    noise = float(np.median(np.abs(_sample(x) - _sample(smooth))))
    span = max(knots[3] - knots[2], NOISE_SPANS * noise) or np.inf
    levels = np.cumsum([0, *np.minimum(np.diff(knots), span * LONGEST_STEPS)])
    levels *= 255 / levels[-1]
    parts = np.array_split(x, 1 + x.size // CHUNK)
    return np.concatenate([np.interp(p, knots, levels).round().astype(np.uint8) for p in parts])


def _sample(values: np.ndarray) -> np.ndarray:
    """About `CHUNK` of the values. The step has no factor 2 or 3, and so meets every band."""
    return values.ravel()[:: 1 + 6 * (values.size // (6 * CHUNK))]


def _to_bytes(values: np.ndarray, rule: Rule) -> np.ndarray:
    if values.dtype == np.uint8:
        return values
    if rule == "full-range":
        white = 1.0 if values.dtype.kind in "fb" else 65535.0
        values = np.nan_to_num(values.astype(np.float32))
        return (values.clip(0) * (255 / max(white, values.max()))).round().astype(np.uint8)
    if values.dtype == bool:
        return values.astype(np.uint8) * 255
    if values.dtype.str[1:] == "u2" and not (values % 257).any():  # 8 bits, saved as 16
        return (values // 257).astype(np.uint8)
    return stretch(values)


def _is_transparent(image: Image.Image, doubted: bool) -> bool:
    """False for an opaque image, and for one whose alpha band is data, such as infrared."""
    if image.mode not in ("RGBA", "LA"):
        return True
    counts = image.getchannel("A").histogram()
    pixels, partly = sum(counts), sum(counts[1:255])
    if partly <= counts[255]:
        return counts[255] < pixels
    if max(counts) == pixels and not doubted:  # one opacity for the whole picture
        return True
    bands = np.asarray(image)
    if (bands[..., :-1] == bands[0, 0, :-1]).all():  # the picture is in the alpha band alone
        return True
    return partly <= int(bands.any(2).sum()) / 2  # not counting a no-data border
