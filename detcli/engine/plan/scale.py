"""The size that the model sees images at, and whether it trains on crops of them."""

import math
from collections.abc import Iterator

import numpy as np

from detcli.config import BackboneConfig, Config
from detcli.data.checks import LARGEST, LARGEST_FOR_TINY, USUAL, automatic_size, size_for
from detcli.engine.plan.facts import Choice, Facts, unless_set
from detcli.models.build import resolve_model

IMAGE_SECONDS = 2.3  # core seconds per training image that the hybrid needs at the usual size
TINY = 16  # pixels: objects are tiny if half of their shorter sides are below it at `LARGEST`
AMPLE = 24  # pixels, which 80% of tiny objects are brought up to
VALIDATION_SHARE, PIXEL_SECONDS = 0.1, 3e-7  # of a timed run; core seconds to predict on a pixel
CROP = 2  # a crop's side, in longer sides of all but the largest tenth of the objects
SPANS = {8: 40, 16: 128, 32: math.inf}  # the pixels of an object that each depth suffices for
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


def bins(config: Config, facts: Facts) -> Iterator[Choice]:
    """As many DFL bins as the config's size needs. A larger size may have raised them before."""
    if config.model.hub or "bins" not in config.model.head:
        return
    asked = resolve_model(facts.asked.model).head["bins"]
    needed = math.ceil(int(config.data.size) / (2 * config.model.neck["levels"][-1])) + 2
    reason = "DFL must reach from the centre to the frame" if needed > asked else ""
    yield Choice("model.head.bins", max(needed, asked), reason)


def depth(config: Config, facts: Facts) -> Iterator[Choice]:
    """Layers that see far more than a tiny object cost time, and on crops learn mostly padding."""
    model = config.model
    own_parts = model.context.name is None and model.backbone.name == BackboneConfig().name
    if not (facts.free and own_parts and has_tiny_objects(config, facts)):
        return
    longer = np.quantile(_longer_sides(config, facts), 0.95)
    deepest = next(stride for stride, span in SPANS.items() if longer <= span)
    values = {
        "model.backbone.deepest": max(deepest, model.neck["levels"][0]),
        "model.backbone.freeze": 0,
    }
    yield from unless_set(facts.asked, values, "the first layers find tiny objects")


def crop(config: Config, facts: Facts) -> Iterator[Choice]:
    """Tiny objects fill little of an image, so crops around them teach as much in far less time."""
    if config.data.crop != "auto":
        return
    if config.data.tile or config.model.hub:
        yield Choice("data.crop", 0, "neither tiles nor hub models take crops")
        return
    if not has_tiny_objects(config, facts):
        yield Choice("data.crop", 0, "the objects are large enough for whole images")
        return
    longer = _longer_sides(config, facts)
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


def _longer_sides(config: Config, facts: Facts) -> np.ndarray:
    """(M,) of the training boxes, in pixels at the config's size."""
    table = facts.train
    return table.xywh[:, 2:].max(1) * int(config.data.size) / table.sizes[table.image].max(1)


def _native(facts: Facts) -> float:
    return float(np.median(facts.train.sizes.max(1)))


def _multiple(side: float) -> int:
    return 32 * round(side / 32)
