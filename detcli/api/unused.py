"""Refusing the options that a job would pass over."""

from collections.abc import Mapping, Sequence
from typing import Any

from detcli.config import load_config
from detcli.errors import UserError

# The config keys that choose the labels to score against, and those that change how a model runs.
TRUTH_KEYS = ("data.path", "data.images", "data.rename")
RUNNING_KEYS = ("model", "data.size", "data.tile", "train.device", "train.precision")
SCORING_KEYS = (*TRUTH_KEYS, *RUNNING_KEYS, "data.skip_bad_images")


def refuse_options(job: str, **options: object) -> None:
    """Refuse any of the `options` that is not None, as it has no effect on the `job`."""
    for name, value in options.items():
        if value is not None:
            raise UserError(f"--{name.replace('_', '-')} has no effect on {job}. Leave it out.")


def refuse_precision(kind: str, settings: Mapping[str, Any]) -> None:
    """An ONNX file runs in the precision that it was exported in."""
    if kind == "onnx" and "train.precision" in settings:
        raise UserError("--set train.precision has no effect on an ONNX file. Leave it out.")


def refuse_settings(job: str, settings: Mapping[str, Any], used: Sequence[str]) -> None:
    """Refuse any of the dotted `settings` that lies outside the `used` keys."""
    for key, value in settings.items():
        if key in ("data", "train") and isinstance(value, Mapping):
            refuse_settings(job, {f"{key}.{name}": part for name, part in value.items()}, used)
        elif not f"{key}.".startswith(tuple(f"{known}." for known in used)):
            load_config(None, {key: value})  # a misspelt key has its own message
            raise UserError(f"--set {key} has no effect on {job}. Leave it out.")
