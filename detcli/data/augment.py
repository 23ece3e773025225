"""Augmentations. Each maps a sample to a sample; the result is then letterboxed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np

from detcli.config import Positive, Share, Whole
from detcli.data.images import resize
from detcli.data.table import EVERY_CLASS, Table
from detcli.ops.boxes import box_area, clip_boxes
from detcli.registry import AUGMENTATIONS

PAD = 114  # the grey around an image, in training and in prediction
MIN_VISIBLE = 0.3  # of an object cut further, the rest is ignored


class Piece(NamedTuple):
    """Where a training image lies in a sample. Corners are rows of (x, y), swapped by a flip."""

    row: int
    frame: np.ndarray  # (2, 2) the whole image's first and last corner
    window: np.ndarray  # (2, 2) those of the part that shows


@dataclass(frozen=True)
class Sample:
    """An image (H, W, 3) uint8 RGB with `xyxy` boxes (M, 4) float32, labels and flags (M,)."""

    pixels: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    ignored: np.ndarray
    pieces: tuple[Piece, ...] = ()  # kept true by augmentations that set `traces_pieces`

    @staticmethod
    def of(table: Table, row: int, pixels: np.ndarray) -> "Sample":
        """A table's image, whose `pixels` have any size, with the boxes and regions in it."""
        rows, regions = table.rows(row), table.regions_of(row)
        scale = np.tile(pixels.shape[1::-1] / table.sizes[row], 2)
        boxes = (np.concatenate([table.clipped[rows], regions]) * scale).astype(np.float32)
        labels = np.concatenate([table.label[rows], np.full(len(regions), EVERY_CLASS)])
        ignored = np.concatenate([table.ignored[rows], np.ones(len(regions), bool)])
        keep = (boxes[:, 2:] - boxes[:, :2]).min(1) > 0.01
        frame = np.array([(0, 0), pixels.shape[1::-1]])
        return Sample(pixels, boxes[keep], labels[keep], ignored[keep], (Piece(row, frame, frame),))

    def moved(self, pixels: np.ndarray, scale: Any = 1, shift: Any = 0) -> "Sample":
        """The sample on `pixels`, on which each point (x, y) lies at `scale` * (x, y) + `shift`."""
        corners = np.sort(self.boxes.reshape(-1, 2, 2) * scale + shift, 1)
        pieces = tuple(
            Piece(row, frame * scale + shift, (window * scale + shift).clip(0, pixels.shape[1::-1]))
            for row, frame, window in self.pieces
        )
        boxes = corners.reshape(-1, 4).astype(np.float32)
        return replace(self, pixels=pixels, boxes=boxes, pieces=pieces)


class Context(NamedTuple):
    """What an augmentation may draw on."""

    rng: np.random.Generator
    canvas: tuple[int, int]  # the batch's width and height
    progress: float  # of the run, from 0 to 1
    other: Callable[[], Sample]  # a random sample of the training set
    epoch: int = 0


Augmentation = Callable[[Sample, Context], Sample]


def resolve_augmentations(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The augmentations that are on, each with all its options."""
    resolved = {}
    for name, options in settings.items():
        if options is not None and options is not False:
            spec = {**({} if options is True else options), "type": name}
            resolved[name] = AUGMENTATIONS.resolve(spec, f"data.augment.{name}")
            del resolved[name]["type"]
    return resolved


def build_augmentations(settings: Mapping[str, Any]) -> list[Augmentation]:
    """The augmentations of `data.augment`, in order."""
    resolved = resolve_augmentations(settings).items()
    return [AUGMENTATIONS.build({**options, "type": name}) for name, options in resolved]


def horizontal_flip(settings: Mapping[str, Any]) -> float | str:
    """The chance of a horizontal flip, or `auto`."""
    return resolve_augmentations(settings).get("flip", {}).get("horizontal", 0)


def traceable(settings: Mapping[str, Any]) -> bool:
    """Whether each augmentation says how it moves the pixels, so that cached features follow."""
    return all(getattr(step, "traces_pieces", False) for step in build_augmentations(settings))


def scaled(sample: Sample, x: float, y: float) -> Sample:
    """The sample stretched by a factor along each axis."""
    height, width = sample.pixels.shape[:2]
    size = (max(round(width * x), 1), max(round(height * y), 1))
    return sample.moved(resize(sample.pixels, size), (size[0] / width, size[1] / height))


def placed(sample: Sample, canvas: tuple[int, int], left: int = 0, top: int = 0) -> Sample:
    """The sample on a grey canvas with its corner at (left, top), cut at the canvas's edges."""
    height, width = sample.pixels.shape[:2]
    if (width, height, left, top) == (*canvas, 0, 0):
        return sample
    pixels = np.full((canvas[1], canvas[0], 3), PAD, np.uint8)
    part = sample.pixels[max(-top, 0) : canvas[1] - top, max(-left, 0) : canvas[0] - left]
    pixels[max(top, 0) :, max(left, 0) :][: part.shape[0], : part.shape[1]] = part
    sample = sample.moved(pixels, shift=(left, top))
    boxes = clip_boxes(sample.boxes, canvas)
    seen = box_area(boxes) / box_area(sample.boxes)
    keep = seen > 0
    ignored = sample.ignored | (seen < MIN_VISIBLE)
    return Sample(pixels, boxes[keep], sample.labels[keep], ignored[keep], sample.pieces)


def placed_at_random(sample: Sample, canvas: tuple[int, int], rng: np.random.Generator) -> Sample:
    """A random crop of a sample that is larger than the canvas; a random place for a smaller."""
    slack = np.subtract(canvas, sample.pixels.shape[1::-1])
    left, top = (slack * rng.random(2)).round().astype(int).tolist()
    return placed(sample, canvas, left, top)


@AUGMENTATIONS.register("zoom")
class Zoom:
    """Scale by a factor between `low` and `high`, stretch a little, and crop or pad at random."""

    traces_pieces = True

    def __init__(
        self, *, low: Positive = 0.85, high: Positive = 1.18, stretch: Share = 0.1
    ) -> None:
        self.range, self.stretch = sorted(np.log([low, high])), stretch

    def __call__(self, sample: Sample, context: Context) -> Sample:
        scale = np.exp(context.rng.uniform(*self.range))
        stretch = np.exp(context.rng.uniform(-self.stretch, self.stretch) / 2)
        sample = scaled(sample, scale * stretch, scale / stretch)
        return placed_at_random(sample, context.canvas, context.rng)


@AUGMENTATIONS.register("mosaic")
class Mosaic:
    """With chance `p`, join crops of four images: `after` so many epochs, and `until` this share
    of the run."""

    traces_pieces = True

    def __init__(self, *, p: Share = 0.5, after: Whole = 0, until: Share = 0.8) -> None:
        self.p, self.after, self.until = p, after, until

    def __call__(self, sample: Sample, context: Context) -> Sample:
        rng, (width, height) = context.rng, context.canvas
        if context.epoch < self.after or context.progress >= self.until or rng.random() >= self.p:
            return sample
        x, y = (rng.uniform(0.3, 0.7, 2) * context.canvas).astype(int).tolist()
        pixels, parts = np.empty((height, width, 3), np.uint8), list[Sample]()
        for left, right in ((0, x), (x, width)):
            for top, bottom in ((0, y), (y, height)):
                scale = rng.uniform(0.6, 1.1)
                source = scaled(context.other() if parts else sample, scale, scale)
                part = placed_at_random(source, (right - left, bottom - top), rng)
                pixels[top:bottom, left:right] = part.pixels
                parts.append(part.moved(pixels, shift=(left, top)))
        columns = zip(*((part.boxes, part.labels, part.ignored) for part in parts))
        boxes, labels, ignored = map(np.concatenate, columns)
        return Sample(pixels, boxes, labels, ignored, sum((part.pieces for part in parts), ()))


@AUGMENTATIONS.register("flip")
class Flip:
    """Flip left to right with chance `horizontal`, and top to bottom with chance `vertical`.
    `auto` is 0.5, or 0 where the images show that a flip would change a class."""

    traces_pieces = True

    def __init__(
        self, *, horizontal: Share | Literal["auto"] = "auto", vertical: Share = 0.0
    ) -> None:
        self.chances = (0.5 if horizontal == "auto" else horizontal, vertical)

    def __call__(self, sample: Sample, context: Context) -> Sample:
        for axis, chance in enumerate(self.chances):
            if context.rng.random() < chance:
                along, pixels = np.eye(2)[axis], cv2.flip(sample.pixels, 1 - axis)
                sample = sample.moved(pixels, 1 - 2 * along, along * pixels.shape[1::-1])
        return sample


@AUGMENTATIONS.register("color")
class Color:
    """Change brightness, contrast and saturation by up to these shares. Hues stay."""

    traces_pieces = True

    def __init__(
        self, *, brightness: Share = 0.2, contrast: Share = 0.2, saturation: Share = 0.3
    ) -> None:
        self.amounts = np.array([brightness, contrast, saturation])

    def __call__(self, sample: Sample, context: Context) -> Sample:
        brightness, contrast, saturation = 1 + self.amounts * context.rng.uniform(-1, 1, 3)
        # All three are linear in RGB, so one pass over the pixels does them together.
        mix = saturation * np.eye(3) + (1 - saturation) * np.array([0.299, 0.587, 0.114])
        matrix = np.c_[mix * contrast, np.full(3, PAD * (1 - contrast))] * brightness
        return replace(sample, pixels=cv2.transform(sample.pixels, matrix))
