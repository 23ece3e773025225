"""What `--resume` does with the options that it is given: apply each, or refuse it by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from detcli.config import Config, flatten, load_config
from detcli.engine.run_folder import State
from detcli.errors import UserError

# The data may have moved: whether it is the same data is told by its digest.
CHANGEABLE = {
    *(f"data.{key}" for key in ("path", "images", "cache_gb")),
    *(f"train.{key}" for key in ("epochs", "minutes", "device", "precision", "workers")),
    *(f"train.{key}" for key in ("patience", "save_minutes", "tensorboard", "compile")),
}


def resumed_config(
    stored: Config,
    state: State,
    file: Config,
    asked: Config,
    overrides: Mapping[str, Any],
    run: Path,
) -> Config:
    """The stored config with the changes that the user asks for now.

    `file` is the config file alone and `asked` is the file with the `overrides`. A value is no
    change if the run has it, if it was asked for at the start, or if the file had it then too.
    """
    current, from_file = flatten(stored), flatten(file)
    first_file, first_asked = state.asked
    absent, changes = object(), {}
    for key, value in flatten(asked).items():
        explicit = any(f"{key}.".startswith(f"{name}.") for name in overrides)
        explicit = explicit or value != from_file.get(key, absent)
        same = [current] if explicit and key in CHANGEABLE else [current, first_asked]
        if all(
            value != known.get(key, absent) for known in (same if explicit else [*same, first_file])
        ):
            changes[key] = value
    if refused := sorted(changes.keys() - CHANGEABLE):
        listing = ", ".join(f"{key} ({current.get(key)} to {changes[key]})" for key in refused)
        raise UserError(
            f"--resume cannot change {listing}. For a new run from these weights, use --from {run}."
        )
    if changes.get("train.epochs") == "auto":
        del changes["train.epochs"]
    return load_config(None, changes, stored)
