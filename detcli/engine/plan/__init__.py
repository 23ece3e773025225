"""The plan of a run: the requested config with every `auto` settled, and why.

A rule looks at the config, the data and the machine, and yields choices. Each sees the config as
the rules before it left it.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec import structs

from detcli.config import Config
from detcli.data.augment import horizontal_flip, resolve_augmentations
from detcli.data.mirror import Mirrored
from detcli.data.table import Table
from detcli.data.tiles import tiled
from detcli.engine.machine import Machine
from detcli.engine.plan import scale, vit
from detcli.engine.plan.budget import budget
from detcli.engine.plan.facts import Choice, Facts, applied
from detcli.models import anchors
from detcli.models.build import resolve_model

TTA_SECONDS = 3  # core seconds per val image, below which more steps gain more than flip TTA
CROP_EPOCHS = 4  # times as many, as an epoch takes only one crop of each image


@dataclass(frozen=True)
class Plan:
    """All that a run does. `config` is stored with the model; the rest suits this machine only."""

    config: Config
    precision: str
    workers: int
    cache_tokens: bool
    first_tokens: float  # the share of the training images that is cached before the first step
    choices: list[Choice]

    @property
    def cache_seconds(self) -> float:
        """The time that caching images, or computing a teacher's features, may take."""
        minutes = self.config.train.minutes
        return math.inf if minutes is None else vit.CACHE_SHARE * 60 * minutes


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
    facts, settled = Facts(config, train, val, machine, mirrored), dict[str, Choice]()
    if not resumed:
        config = _spelt_out(config)
        of_model = (scale.size, scale.bins, _head, _flip, _inference, vit.cell, vit.worth)
        for rule in (*of_model, scale.depth, budget, scale.crop, _length, _batch):
            made = list(rule(config, facts))
            config = applied(config, made)
            settled |= {choice.key: choice for choice in made}
    if config.model.context.name is None:
        settled.pop("model.context.cell", None)
    local = [rule(config, facts) for rule in (_precision, _workers, vit.token_cache)]
    choices = [choice for choice in (*settled.values(), *local) if choice.reason]
    precision, workers, cache_tokens = (choice.value for choice in local)
    first_tokens = 1.0 if resumed else vit.first_tokens(config, facts)
    return Plan(config, precision, workers, cache_tokens, first_tokens, choices)


def _spelt_out(config: Config) -> Config:
    """With each part's options written out, so that the stored config outlives their defaults."""
    data = structs.replace(config.data, augment=resolve_augmentations(config.data.augment))
    model = config.model if config.model.hub else resolve_model(config.model)
    return structs.replace(config, model=model, data=data)


def _length(config: Config, facts: Facts) -> Iterator[Choice]:
    """A small dataset needs many passes and a large one few; a GPU can afford more of both."""
    if config.train.epochs == "auto" and config.train.minutes is None:
        images, device = len(facts.train), facts.machine.device
        most = 30 if device == "cpu" else 100
        epochs = max(round(most * min(math.sqrt(1000 / images), 1)), most // 10)
        if config.data.crop:
            epochs *= CROP_EPOCHS
        yield Choice("train.epochs", epochs, f"for {images:,} images on {device}")


def _batch(config: Config, facts: Facts) -> Iterator[Choice]:
    if config.train.batch != "auto":
        return
    images, machine = len(facts.train), facts.machine
    if machine.device == "cpu" and config.data.crop:
        yield Choice("train.batch", 8, "crops are small")
    elif machine.device == "cpu":
        yield Choice("train.batch", 4 if machine.cores <= 8 else 8, "a CPU is no faster on more")
    elif images < 2000 or machine.device == "mps":
        yield Choice("train.batch", 16, "keeps the GPU busy, and leaves enough steps")
    else:
        yield Choice("train.batch", 32 if images < 20_000 else 64, "keeps the GPU busy")


def _head(config: Config, facts: Facts) -> Iterator[Choice]:
    """The head must be able to express what the training data holds."""
    if config.model.hub:
        return
    head, levels, size = config.model.head, config.model.neck["levels"], int(config.data.size)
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


def _flip(config: Config, facts: Facts) -> Iterator[Choice]:
    if horizontal_flip(config.data.augment) != "auto":
        return
    if facts.mirrored:
        evidence = "; ".join(map(str, facts.mirrored[:4]))
        yield Choice(
            "data.augment.flip.horizontal", 0.0, f"a flip would change a class: {evidence}"
        )
    else:
        yield Choice("data.augment.flip.horizontal", 0.5, "a flip turns no class into another")


def _inference(config: Config, facts: Facts) -> Iterator[Choice]:
    model, machine = config.model, facts.machine
    most = max(facts.train.most_boxes, facts.val.most_boxes)
    if model.refine and 3 * most > model.refiner.boxes:
        yield Choice("model.refiner.boxes", 3 * most, "for the most crowded image")
    if (room := model.nms.room_for(most)) > model.nms.max_detections:
        yield Choice("model.nms.max_detections", room, "for the most crowded image")
    if model.vote and model.nms.type == "none":
        yield Choice("model.vote", False, "box voting needs NMS")
    if not model.mirror:
        return
    seconds = facts.core_seconds / len(facts.val)
    if model.nms.type == "none":
        yield Choice("model.mirror", False, "flip TTA needs NMS")
    elif not horizontal_flip(config.data.augment):
        yield Choice("model.mirror", False, "no flip TTA, as training flips no image")
    elif machine.device == "cpu" and 0 < seconds < TTA_SECONDS:
        yield Choice("model.mirror", False, "too little time to validate with flip TTA")


def _precision(config: Config, facts: Facts) -> Choice:
    if config.train.precision != "auto":
        return Choice("train.precision", config.train.precision, "")
    return Choice("train.precision", facts.machine.precision, "the device computes in it natively")


def _workers(config: Config, facts: Facts) -> Choice:
    if config.train.workers != "auto":
        return Choice("train.workers", config.train.workers, "")
    cores = facts.machine.cores // facts.machine.local_processes
    if facts.machine.device == "cpu":
        return Choice("train.workers", min(cores // 8, 2), "the model needs the cores")
    return Choice("train.workers", min(max(cores - 1, 0), 12), "to feed the GPU")
