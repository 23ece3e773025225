"""The size that the model sees images at, and whether it trains on crops of them."""

import math
from collections.abc import Iterator

import numpy as np

from detcli.config import Config
from detcli.data.checks import LARGEST, LARGEST_FOR_TINY, USUAL, automatic_size, size_for
from detcli.engine.plan.facts import Choice, Facts, unless_set

IMAGE_SECONDS = 2.3  # core seconds per training image that the hybrid needs at the usual size
TINY = 16  # pixels: objects are tiny if half of their shorter sides are below it at `LARGEST`
AMPLE = 24  # pixels, which 80% of tiny objects are brought up to
VALIDATION_SHARE, PIXEL_SECONDS = 0.1, 3e-7  # of a timed run; core seconds to predict on a pixel
CROP = 2  # a crop's side, in longer sides of all but the largest tenth of the objects
LEAST_CROP = {"cpu": 128, "cuda": 384, "mps": 384}


def has_tiny_objects(config: Config, facts: Facts) -> bool:
    """Whether the config leaves room for crops, and the images hold detail that needs them."""
    if config.data.crop == 0 or config.data.tile or config.model.hub:
        return False
    return min(size_for(facts.train, TINY, 0.5), _native(facts)) > LARGEST


def size(config: Config, facts: Facts) -> Iterator[Choice]:
    """The longer side of the letterbox."""
    if config.data.size != "auto":
        return
    if config.data.tile:
        yield Choice("data.size", config.data.tile, "tiles keep their own resolution")
    elif has_tiny_objects(config, facts):
        wanted = min(size_for(facts.train, AMPLE, 0.8), _native(facts), LARGEST_FOR_TINY)
        if facts.core_seconds and facts.machine.device == "cpu":
            pixels = VALIDATION_SHARE * facts.core_seconds / len(facts.val) / PIXEL_SECONDS
            wanted = min(wanted, max(math.sqrt(pixels), LARGEST))
        yield Choice("data.size", _multiple(wanted), "the objects are tiny")
    elif (allowed := _time_allows(config, facts)) > automatic_size(facts.train):
        yield Choice("data.size", allowed, "the time allows it")
    else:
        yield Choice("data.size", automatic_size(facts.train), "suits the boxes and the images")


def crop(config: Config, facts: Facts) -> Iterator[Choice]:
    """Tiny objects fill little of an image, so crops around them teach as much in far less time."""
    if config.data.crop != "auto":
        return
    if not has_tiny_objects(config, facts):
        yield Choice("data.crop", 0, "the objects are large enough for whole images")
        return
    table, size = facts.train, int(config.data.size)
    longer = table.xywh[:, 2:].max(1) * size / table.sizes[table.image].max(1)
    side = max(_multiple(CROP * np.quantile(longer, 0.9)), LEAST_CROP[facts.machine.device])
    yield Choice("data.crop", side, "the objects fill little of an image")
    yield from unless_set(config, {"data.start_size": 1.0}, "crops are small already")
    if "mosaic" in config.data.augment:
        yield Choice("data.augment.mosaic.p", 0.0, "it would cut the crops' objects")


def _time_allows(config: Config, facts: Facts) -> int:
    """Past some twenty epochs, finer features gain more than further passes. Models without a ViT
    are chosen for their speed, so they do not grow with the time."""
    if config.model.context.name is None:
        return 0
    each = facts.core_seconds / len(facts.train)
    return _multiple(min(USUAL * math.sqrt(each / IMAGE_SECONDS), 1.25 * _native(facts), LARGEST))


def _native(facts: Facts) -> float:
    return float(np.median(facts.train.sizes.max(1)))


def _multiple(side: float) -> int:
    return 32 * round(side / 32)
