"""Named options, such as `size`, as overrides of a config."""

from typing import Any

from detcli.config import INFERENCE_KEYS, Overrides, parse_overrides
from detcli.engine.request import absolute
from detcli.errors import UserError

KEYS = {
    "data": "data.path",
    "images": "data.images",
    "size": "data.size",
    "epochs": "train.epochs",
    "minutes": "train.minutes",
    "budget_ms": "train.budget_ms",
    "seed": "train.seed",
    "device": "train.device",
    "start_from": "train.start_from",
    "teacher": "train.teacher",
    "unlabelled": "data.unlabelled",
    "tile": "data.tile",
}
PATHS = ("data.path", "data.images", "data.unlabelled", "train.start_from", "train.teacher")
# The keys that count after training: those that run a model, and those that choose labels.
RUNNING_KEYS = (*INFERENCE_KEYS, "data.size", "data.tile", "train.device", "train.precision")
TRUTH_KEYS = ("data.path", "data.images", "data.rename", "data.missing_labels")
SCORING_KEYS = (*RUNNING_KEYS, *TRUTH_KEYS, "data.skip_bad_images")


def as_overrides(overrides: Overrides, **options: Any) -> dict[str, Any]:
    """`overrides` with the options that are not None on top. Paths become absolute."""
    merged = parse_overrides(overrides)
    for name, value in options.items():
        if value is not None and merged.setdefault(KEYS[name], value) != value:
            raise UserError(f"{KEYS[name]} is given twice: by --set, and by an option of its own.")
    if merged.get("train.epochs", "auto") != "auto" and merged.get("train.minutes"):
        raise UserError("Give --epochs or --minutes, not both.")
    for key in merged.keys() & PATHS:
        if merged[key] is not None:
            merged[key] = absolute(merged[key])
    return merged


def refuse_options(job: str, **options: object) -> None:
    """Refuse any of the `options` that is not None, as it has no effect on the `job`."""
    for name, value in options.items():
        if value is not None:
            raise UserError(f"--{name.replace('_', '-')} has no effect on {job}. Leave it out.")
