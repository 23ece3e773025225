"""Opening a model."""

from pathlib import Path

import msgspec

from detcli.api.options import as_overrides
from detcli.config import Overrides, flatten, load_config
from detcli.console import log
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.inference.card import Card, find_checkpoint, read_card
from detcli.inference.predictor import Predictor


def load(
    model: PathLike | None = None,
    *,
    config: PathLike | None = None,
    size: int | None = None,
    device: str | None = None,
    overrides: Overrides = (),
) -> Predictor:
    """Open a run folder or checkpoint; by default, the newest run under `runs/`.

    The `config` file, then `overrides` (dotted keys), `size` and `device` go over its own config.
    """
    path, stored = open_card(model)
    return start(path, adjusted(stored, config, as_overrides(overrides, size=size, device=device)))


def open_card(model: PathLike | None) -> tuple[Path, Card]:
    """The checkpoint that `model` means, and its card."""
    path = find_checkpoint(model)
    card = read_card(path)
    log.info(f"Model: {path}")
    return path, card


def adjusted(card: Card, config: PathLike | None, overrides: Overrides) -> Card:
    """The card with the user's settings. The device it was trained on is not carried over."""
    base = load_config(None, {"train.device": "auto", "train.precision": "auto"}, card.config)
    settings, own = load_config(config, overrides, base), card.config.model
    # Training fits anchors, bins and more to the data, so even its own config file may differ.
    asked = flatten(load_config(None, overrides, base))
    for key in sorted(key for key, value in flatten(base).items() if asked.get(key) != value):
        if key.startswith("model.") and not key.startswith("model.nms."):
            raise UserError(f"{key} is fixed by training. Of `model`, only `nms` can change.")
    parts = [(m.backbone.name, m.neck["type"], m.head["type"]) for m in (settings.model, own)]
    if parts[0] != parts[1]:
        raise UserError(f"{config} describes another model than this one: {', '.join(parts[1])}.")
    settings.model = msgspec.structs.replace(own, nms=settings.model.nms)
    size = card.preprocessing.size if settings.data.size == "auto" else settings.data.size
    preprocessing = msgspec.structs.replace(card.preprocessing, size=size)
    return msgspec.structs.replace(card, config=settings, preprocessing=preprocessing)


def start(path: Path, card: Card) -> Predictor:
    """Build the model on its device."""
    from detcli.engine.checkpoint import load_detector
    from detcli.engine.device import inference_batch, pick_device, place
    from detcli.engine.group import launched

    device = pick_device(card.config.train.device, launched().local_rank)
    detector = place(load_detector(path, card), device, card.config.train.precision)
    return Predictor(detector, card, inference_batch(device))
