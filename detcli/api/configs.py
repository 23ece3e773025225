"""Listing, copying and describing configs."""

from pathlib import Path
from typing import TYPE_CHECKING

from detcli.api.options import as_overrides
from detcli.config import Overrides, bundled_configs, load_config, refuse_unused
from detcli.errors import UserError, suggest
from detcli.files import PathLike, read_text, write_file

if TYPE_CHECKING:
    from detcli.models.summary import Summary


def list_configs() -> dict[str, str]:
    """Each bundled config's name, with what it is."""
    lines = {name: read_text(path).partition("\n")[0] for name, path in bundled_configs().items()}
    return {name: line.lstrip("# ") for name, line in lines.items()}


def copy_config(name: str, out: PathLike | None = None) -> Path:
    """Write a bundled config to `out`, by default `NAME.yaml`, to be edited."""
    if name not in (configs := bundled_configs()):
        raise UserError(f"No bundled config '{name}'. {suggest(name, configs)}")
    write_file(file := Path(out or f"{name}.yaml"), read_text(configs[name]))
    return file


def describe(
    config: PathLike, *, classes: int = 80, size: int | None = None, overrides: Overrides = ()
) -> "Summary":
    """A config's parts, and what its model costs on a square image."""
    refuse_unused(overrides, ("model", "data.size"))
    loaded = load_config(config, as_overrides(overrides, size=size))
    if loaded.model.hub is not None:
        raise UserError(f"{config} is the hub's {loaded.model.hub}, with none of detcli's parts.")

    from detcli.models.summary import summarise

    return summarise(loaded.model, classes, 416 if loaded.data.size == "auto" else loaded.data.size)
