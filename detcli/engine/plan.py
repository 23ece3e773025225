"""The plan of a run: the requested config with every `auto` settled, and why.

A rule looks at the config, the data and the machine, and yields choices. Each sees the config as
the rules before it left it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from detcli.config import Config, load_config
from detcli.data.augment import horizontal_flip, resolve_augmentations, traceable
from detcli.data.checks import LARGEST, USUAL, automatic_size
from detcli.data.mirror import Mirrored
from detcli.data.table import Table
from detcli.data.tiles import tiled
from detcli.engine.machine import Machine
from detcli.inference.preprocess import Preprocessing
from detcli.models import anchors
from detcli.models.build import resolve_model

CACHE_SHARE = 0.35  # of a timed run, that filling a cache should take at most
TOKENS_SHARE = 0.6  # of a timed run: past it, the ViT's tokens are not cached at all
COARSEST_CELL = 32  # pixels per token
IMAGE_SECONDS = 2.3  # core seconds per training image that the hybrid needs at the usual size
TTA_SECONDS = 3  # core seconds per val image, below which more steps gain more than flip TTA


class Choice(NamedTuple):
    """A value for a dotted key, and why."""

    key: str
    value: Any
    reason: str


@dataclass(frozen=True)
class Plan:
    """All that a run does. `config` is stored with the model; the rest suits this machine only."""

    config: Config
    precision: str
    workers: int
    cache_tokens: bool
    choices: list[Choice]

    @property
    def cache_seconds(self) -> float:
        """The time that cutting tiles, or computing a teacher's features, may take."""
        minutes = self.config.train.minutes
        return math.inf if minutes is None else CACHE_SHARE * 60 * minutes


class _Facts(NamedTuple):
    train: Table  # a row per tile, if the run has tiles
    val: Table
    machine: Machine
    mirrored: Sequence[Mirrored]


def make_plan(
    config: Config,
    train: Table,
    val: Table,
    machine: Machine,
    mirrored: Sequence[Mirrored] = (),
    resumed: bool = False,
) -> Plan:
    """Settle `config`. A `resumed` run's is settled already, and is only fitted to the machine.

    `mirrored` are the classes that a horizontal flip would change.
    """
    if config.data.tile:
        train = tiled(train, config.data.tile)[0]
    facts, choices = _Facts(train, val, machine, mirrored), list[Choice]()
    if not resumed:
        config = _spelt_out(config)
        for rule in (_size, _length, _batch, _head, _flip, _inference, _cell):
            made = list(rule(config, facts))
            config = load_config(None, {choice.key: choice.value for choice in made}, config)
            choices += made
    local = [rule(config, facts) for rule in (_precision, _workers, _token_cache)]
    choices += [choice for choice in local if choice.reason]
    precision, workers, cache_tokens = (choice.value for choice in local)
    return Plan(config, precision, workers, cache_tokens, choices)


def _spelt_out(config: Config) -> Config:
    """With each part's options written out, so that the stored config outlives their defaults."""
    data = structs.replace(config.data, augment=resolve_augmentations(config.data.augment))
    model = config.model if config.model.hub else resolve_model(config.model)
    return structs.replace(config, model=model, data=data)


def _size(config: Config, facts: _Facts) -> Iterator[Choice]:
    if config.data.size != "auto":
        return
    if config.data.tile:
        yield Choice("data.size", config.data.tile, "tiles keep their own resolution")
        return
    size, reason = automatic_size(facts.train), "suits the boxes and the images"
    # Past some twenty epochs, finer features gain more than further passes.
    each = _core_seconds(config, facts.machine) / len(facts.train)
    native = np.median(facts.train.sizes.max(1))
    allowed = 32 * round(min(USUAL * math.sqrt(each / IMAGE_SECONDS), 1.25 * native, LARGEST) / 32)
    if allowed > size:
        size, reason = allowed, "the time allows it"
    yield Choice("data.size", size, reason)


def _length(config: Config, facts: _Facts) -> Iterator[Choice]:
    """A small dataset needs many passes and a large one few; a GPU can afford more of both."""
    if config.train.epochs == "auto" and config.train.minutes is None:
        images, device = len(facts.train), facts.machine.device
        most = 30 if device == "cpu" else 100
        epochs = max(round(most * min(math.sqrt(1000 / images), 1)), most // 10)
        yield Choice("train.epochs", epochs, f"for {images:,} images on {device}")


def _batch(config: Config, facts: _Facts) -> Iterator[Choice]:
    if config.train.batch != "auto":
        return
    images, machine = len(facts.train), facts.machine
    if machine.device == "cpu":
        yield Choice("train.batch", 4 if machine.cores <= 8 else 8, "a CPU is no faster on more")
    elif images < 2000 or machine.device == "mps":
        yield Choice("train.batch", 16, "keeps the GPU busy, and leaves enough steps")
    else:
        yield Choice("train.batch", 32 if images < 20_000 else 64, "keeps the GPU busy")


def _head(config: Config, facts: _Facts) -> Iterator[Choice]:
    """The head must be able to express what the training data holds."""
    if config.model.hub:
        return
    head, levels, size = config.model.head, config.model.neck["levels"], int(config.data.size)
    bins = math.ceil(size / (2 * levels[-1])) + 2
    if head.get("bins", bins) < bins:
        yield Choice("model.head.bins", bins, "DFL must reach from the centre to the frame")
    room = min(2 * facts.train.most_boxes, 2000)
    for key in ("queries", "proposals"):
        if head.get(key, room) < room:
            yield Choice(f"model.head.{key}", room, "for the most crowded image")
    if head.get("anchors") == "auto":
        sizes = anchors.box_sizes(facts.train, size)
        fitted = anchors.fit_anchors(sizes, anchors.PER_LEVEL * len(levels))
        covered = (anchors.shape_iou(sizes, fitted).max(1) >= 0.5).mean()
        reason = f"by k-means; they cover {covered:.1%} of the boxes at IoU 0.5"
        yield Choice("model.head.anchors", fitted.tolist(), reason)


def _flip(config: Config, facts: _Facts) -> Iterator[Choice]:
    if horizontal_flip(config.data.augment) != "auto":
        return
    if facts.mirrored:
        evidence = "; ".join(map(str, facts.mirrored[:4]))
        yield Choice(
            "data.augment.flip.horizontal", 0.0, f"a flip would change a class: {evidence}"
        )
    else:
        yield Choice("data.augment.flip.horizontal", 0.5, "a flip turns no class into another")


def _inference(config: Config, facts: _Facts) -> Iterator[Choice]:
    model, machine = config.model, facts.machine
    room = model.nms.room_for(max(facts.train.most_boxes, facts.val.most_boxes))
    if room > model.nms.max_detections:
        yield Choice("model.nms.max_detections", room, "for the most crowded image")
    if model.vote and model.nms.type == "none":
        yield Choice("model.vote", False, "box voting needs NMS")
    if not model.mirror:
        return
    seconds = _core_seconds(config, machine) / len(facts.val)
    if model.nms.type == "none":
        yield Choice("model.mirror", False, "flip TTA needs NMS")
    elif not horizontal_flip(config.data.augment):
        yield Choice("model.mirror", False, "no flip TTA, as training flips no image")
    elif machine.device == "cpu" and 0 < seconds < TTA_SECONDS:
        yield Choice("model.mirror", False, "too little time to validate with flip TTA")


def _cell(config: Config, facts: _Facts) -> Iterator[Choice]:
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


def _precision(config: Config, facts: _Facts) -> Choice:
    if config.train.precision != "auto":
        return Choice("train.precision", config.train.precision, "")
    return Choice("train.precision", facts.machine.precision, "the device computes in it natively")


def _workers(config: Config, facts: _Facts) -> Choice:
    if config.train.workers != "auto":
        return Choice("train.workers", config.train.workers, "")
    cores = facts.machine.cores // facts.machine.local_processes
    if facts.machine.device == "cpu":
        return Choice("train.workers", min(cores // 8, 2), "the model needs the cores")
    return Choice("train.workers", min(max(cores - 1, 0), 12), "to feed the GPU")


def _token_cache(config: Config, facts: _Facts) -> Choice:
    """On a CPU the ViT is most of a step, so it should see each image once."""
    machine, minutes = facts.machine, config.train.minutes
    if not machine.token_bytes:
        return Choice("token cache", False, "")
    count = _tokens(config, facts, config.model.context.cell)
    gigabytes, seconds = count * machine.token_bytes / 1e9, count * machine.token_seconds
    if gigabytes > config.data.features_gb:
        obstacle = f"its tokens need {gigabytes:.1f} GB, and data.features_gb allows less"
    elif not traceable(config.data.augment):
        obstacle = "an augmentation does not say how it moves the pixels"
    elif minutes is not None and seconds > TOKENS_SHARE * 60 * minutes:
        obstacle = f"its tokens would take {seconds / 60:.1f} of the {minutes:g} minutes"
    else:
        return Choice(
            "token cache", True, f"the ViT sees each image once; {gigabytes:.1f} GB on disk"
        )
    return Choice("token cache", False, f"the ViT runs at every step, which is slow: {obstacle}")


def _core_seconds(config: Config, machine: Machine) -> float:
    """The work that a timed run of the hybrid has. Other models are chosen for their speed, so
    they get 0 and do not grow with the time."""
    if config.model.context.name is None or config.train.minutes is None:
        return 0
    return 60 * config.train.minutes * machine.threads


def _tokens(config: Config, facts: _Facts, cell: int) -> int:
    """The ViT's tokens on all the run's images."""
    size, sizes = int(config.data.size), np.concatenate([facts.train.sizes, facts.val.sizes])
    sides = Preprocessing(size).letterbox_size(*(sizes.T * size / sizes.max(1)))
    return int(np.ceil(np.array(sides) / cell).prod(0).sum())
