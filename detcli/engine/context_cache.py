"""Whether, and how finely, a run computes its frozen ViT's tokens ahead of training."""

import hashlib
import math
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from detcli.console import log, progress
from detcli.data.augment import Augmentation
from detcli.data.cache import ImageCache
from detcli.data.prepare import TrainingData
from detcli.engine.device import one_per_core
from detcli.engine.feature_cache import FeatureCache, Map, map_of, traceable
from detcli.inference.card import Card
from detcli.models.context import STRIDE, Context
from detcli.models.detector import Detector
from detcli.parallel import usable_cores

USUAL_SHARE, MOST_SHARE = 0.35, 0.6  # of a timed run, that the tokens may take
COARSEST = 32  # pixels per token


def fit_context(detector: Detector, card: Card, data: TrainingData) -> None:
    """Give the ViT fewer tokens per image, if on a CPU they would then fit in memory, or would
    else take too much of a timed run."""
    if (context := _context_of(detector)) is None:
        return
    cells = range(context.cell, max(context.cell, COARSEST) + 1, 2)
    counts = {cell: _tokens(cell, card, data) for cell in cells}
    room = card.config.data.features_gb / _gigabytes(context, 1)
    most = room if counts[cells[-1]] <= room else math.inf
    if (minutes := card.config.train.minutes) is not None:
        each = _seconds_per_token(detector, context, card, data)
        most = min(most, USUAL_SHARE * 60 * minutes / each)
    context.cell = next((cell for cell in cells if counts[cell] <= most), cells[-1])
    if context.cell != cells[0]:
        log.info(f"To fit time and memory, model.context.cell is {context.cell}, not {cells[0]}.")
    card.config.model.context.cell = context.cell


def cache_context(
    detector: Detector,
    card: Card,
    data: TrainingData,
    augmentations: Sequence[Augmentation],
    folder: Path,
) -> FeatureCache | None:
    """The training images' tokens, or None if there is no ViT or it runs at every step.

    The detector itself remembers those of the validation images.
    """
    if (context := _context_of(detector)) is None:
        return None
    if obstacle := _obstacle(detector, context, card, data, augmentations):
        log.warning(f"note: the ViT runs at every step, which is slow: {obstacle}.")
        return None
    cache = FeatureCache(_maps(detector, context, card, data.train), STRIDE, folder)
    if not card.preprocessing.tile:  # the budget does not count the tiles of val
        padded = (
            card.preprocessing.stack([data.val[row]])[0] for row in range(len(data.val.table))
        )
        rows = {_key(image): row for row, image in enumerate(padded)}
        known = FeatureCache(_maps(detector, context, card, data.val), STRIDE, folder).maps
        context.recall = lambda images: torch.from_numpy(
            np.stack([known[rows[_key(image)]] for image in images.numpy()])
        ).float()
    return cache


def _maps(
    detector: Detector, context: Context, card: Card, images: ImageCache, most: int | None = None
) -> Iterable[Map]:
    def tokens(padded: Tensor) -> Tensor:
        with detector.mixed_precision(padded):
            return context.tokens(padded)

    rows = range(len(images.table))[:most]
    maps = one_per_core(lambda row: map_of(tokens, card.preprocessing, images[row]), rows)
    return progress(maps, desc="Computing features", total=len(rows))


def _key(image: np.ndarray) -> object:
    return hashlib.sha1(image.data).digest(), image.shape


def _obstacle(
    detector: Detector,
    context: Context,
    card: Card,
    data: TrainingData,
    augmentations: Sequence[Augmentation],
) -> str | None:
    count, minutes = _tokens(context.cell, card, data), card.config.train.minutes
    if (needed := _gigabytes(context, count)) > card.config.data.features_gb:
        return f"its features need {needed:.1f} GB, and data.features_gb allows less"
    if not traceable(augmentations):
        return "an augmentation does not say how it moves the pixels"
    if minutes is not None:
        seconds = count * _seconds_per_token(detector, context, card, data)
        if seconds > MOST_SHARE * 60 * minutes:
            return f"its features would take {seconds / 60:.1f} of the {minutes:g} minutes"
    return None


def _context_of(detector: Detector) -> Context | None:
    """The detector's ViT, unless it is on a GPU, where its tokens are cheap to compute."""
    found = (module for module in detector.modules() if isinstance(module, Context))
    return next(found, None) if detector.device.type == "cpu" else None


def _gigabytes(context: Context, tokens: int) -> float:
    return 2 * context.width * tokens / 1e9


def _tokens(cell: int, card: Card, data: TrainingData) -> int:
    """The tokens of all the run's images."""
    sizes = np.concatenate([data.train.table.sizes, data.val.table.sizes])
    sides = card.preprocessing.canvas(*(sizes.T * data.train.size / sizes.max(1)))
    return int(np.ceil(np.array(sides) / cell).prod(0).sum())


def _seconds_per_token(
    detector: Detector, context: Context, card: Card, data: TrainingData
) -> float:
    for _ in range(2):  # the first pass warms up
        begun = time.monotonic()
        maps = list(_maps(detector, context, card, data.train, most=usable_cores()))
    return (time.monotonic() - begun) / sum(own.values[..., 0].numel() for own in maps)
