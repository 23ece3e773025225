"""Whether a frozen ViT is worth its cost, how fine its tokens are, and whether they are cached."""

import math
from collections.abc import Iterator

import numpy as np

from detcli.config import Config
from detcli.data.augment import traceable
from detcli.engine.plan.facts import Choice, Facts, unless_set
from detcli.engine.plan.scale import has_tiny_objects
from detcli.inference.preprocess import Preprocessing

CACHE_SHARE = 0.35  # of a timed run, that filling a cache should take at most
TOKENS_SHARE = 0.6  # of a timed run: past it, the tokens are not cached at all
FIRST_SHARE = 0.13  # of a timed run, that tokens may take before its first AP
FIRST_IMAGES = 32  # training starts on at least so many
COARSEST_CELL = 32  # pixels per token
UNCACHED_EPOCHS = 4  # with time for fewer, a ViT that runs at every step does not pay
ALONE = {
    "train.centre": True,
    "train.backbone_lr": 0.12,
    "train.thaw": 400,
    "model.backbone.freeze_large_kernels": True,
}


def cell(config: Config, facts: Facts) -> Iterator[Choice]:
    """Fewer tokens per image, if the cache then fits its disk space or its share of the time."""
    machine, asked = facts.machine, config.model.context.cell
    if not machine.token_bytes:
        return
    cells = range(asked, max(asked, COARSEST_CELL) + 1, 2)
    counts = {cell: _tokens(config, facts, cell) for cell in cells}
    most = config.data.features_gb * 1e9 / machine.token_bytes
    if counts[cells[-1]] > most:  # no cell would help
        most = math.inf
    if config.train.minutes is not None and machine.token_seconds:
        most = min(most, CACHE_SHARE * 60 * config.train.minutes / machine.token_seconds)
    cell = next((cell for cell in cells if counts[cell] <= most), cells[-1])
    if cell != asked:
        yield Choice("model.context.cell", cell, "so that the ViT's tokens fit time and disk")


def worth(config: Config, facts: Facts) -> Iterator[Choice]:
    """Leave an optional ViT out where the convolutions alone do better in the time."""
    if not facts.free or config.model.context.name is None:
        return
    seconds = 60 * (config.train.minutes or math.inf)
    if has_tiny_objects(config, facts):
        yield from without(config, "its tokens would be larger than the objects")
    elif _obstacle(config, facts) and UNCACHED_EPOCHS * _seconds(config, facts) > seconds:
        yield from without(config, "there is no time for it on so many images")


def without(config: Config, reason: str) -> Iterator[Choice]:
    """The choices that leave the ViT out."""
    yield Choice("model.context.name", None, f"no ViT: {reason}")
    yield from unless_set(config, ALONE, "without a ViT, the backbone must learn more")
    yield from unless_set(config, {"model.neck.channels": 64}, "it has fewer features to merge")


def token_cache(config: Config, facts: Facts) -> Choice:
    """On a CPU the ViT is most of a step, so it should see each image once."""
    if config.model.context.name is None or not facts.machine.token_bytes:
        return Choice("token cache", False, "")
    if obstacle := _obstacle(config, facts):
        reason = f"the ViT runs at every step, which is slow: {obstacle}"
        return Choice("token cache", False, reason)
    reason = f"the ViT sees each image once; {_gigabytes(config, facts):.1f} GB on disk"
    return Choice("token cache", True, reason)


def first_tokens(config: Config, facts: Facts) -> float:
    """The share of the training images whose tokens are cached before the first step."""
    if config.train.minutes is None or not facts.machine.token_seconds:
        return 1.0
    each = _seconds(config, facts) / (len(facts.train) + len(facts.val))
    images = FIRST_SHARE * 60 * config.train.minutes / each - len(facts.val)
    return min(max(images, FIRST_IMAGES) / len(facts.train), 1.0)


def _obstacle(config: Config, facts: Facts) -> str | None:
    """Why the tokens cannot be cached."""
    minutes, seconds = config.train.minutes, _seconds(config, facts)
    if (gigabytes := _gigabytes(config, facts)) > config.data.features_gb:
        return f"its tokens need {gigabytes:.1f} GB, and data.features_gb allows less"
    if not traceable(config.data.augment):
        return "an augmentation does not say how it moves the pixels"
    if minutes is not None and seconds > TOKENS_SHARE * 60 * minutes:
        return f"its tokens would take {seconds / 60:.1f} of the {minutes:g} minutes"
    return None


def _gigabytes(config: Config, facts: Facts) -> float:
    return _tokens(config, facts, config.model.context.cell) * facts.machine.token_bytes / 1e9


def _seconds(config: Config, facts: Facts) -> float:
    return _tokens(config, facts, config.model.context.cell) * facts.machine.token_seconds


def _tokens(config: Config, facts: Facts, cell: int) -> int:
    """The ViT's tokens on all the run's images."""
    size, sizes = int(config.data.size), np.concatenate([facts.train.sizes, facts.val.sizes])
    sides = Preprocessing(size).letterbox_size(*(sizes.T * size / sizes.max(1)))
    return int(np.ceil(np.array(sides) / cell).prod(0).sum())
