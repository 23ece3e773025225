"""Named options, such as `size`, as overrides of a config."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from detcli.config import Overrides, dotted, load_config, parse_overrides
from detcli.data.read import locate
from detcli.errors import UserError
from detcli.inference.card import HUB

KEYS = {
    "data": "data.path",
    "images": "data.images",
    "size": "data.size",
    "epochs": "train.epochs",
    "minutes": "train.minutes",
    "seed": "train.seed",
    "device": "train.device",
    "start_from": "train.start_from",
    "teacher": "train.teacher",
    "unlabelled": "data.unlabelled",
    "tile": "data.tile",
}
PATHS = ("data.path", "data.images", "data.unlabelled", "train.start_from", "train.teacher")
# The keys that count after training.
INPUT_KEYS = ("data.size", "data.tile")
PREDICTION_KEYS = (*INPUT_KEYS, "model.nms", "train.device", "train.precision")
DATA_KEYS = ("data.path", "data.images", "data.rename", "data.skip_bad_images")


def as_overrides(overrides: Overrides, **options: Any) -> dict[str, Any]:
    """`overrides` with the options that are not None on top. Paths become absolute."""
    merged = parse_overrides(overrides)
    for name, value in options.items():
        if value is not None and merged.setdefault(KEYS[name], value) != value:
            raise UserError(f"{KEYS[name]} is given twice: by --set, and by an option of its own.")
    if merged.get("train.epochs", "auto") != "auto" and merged.get("train.minutes"):
        raise UserError("Give --epochs or --minutes, not both.")
    for key in merged.keys() & PATHS:
        if merged[key] is not None and not str(merged[key]).startswith(HUB):
            merged[key] = str(locate(merged[key]))
    return merged


def refuse_unused(overrides: Overrides, used: Sequence[str]) -> None:
    """Refuse an override that lies under none of the `used` keys."""
    for key in dotted(parse_overrides(overrides)):
        if not f"{key}.".startswith(tuple(f"{name}." for name in used)):
            load_config(None, overrides)  # a misspelt key gets its own message
            raise UserError(f"{key} has no effect here. What counts is: {', '.join(used)}.")


def data_name(path: str) -> str:
    """A short name for a dataset, for naming outputs."""
    source = Path(path)
    return source.parent.name if source.suffix in (".yaml", ".yml") else source.stem
