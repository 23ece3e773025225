"""Named options, such as `size`, as overrides of a config."""

from pathlib import Path
from typing import Any

from detcli.config import Overrides, parse_overrides
from detcli.data.read import locate

KEYS = {
    "data": "data.path",
    "images": "data.images",
    "size": "data.size",
    "epochs": "train.epochs",
    "minutes": "train.minutes",
    "seed": "train.seed",
    "device": "train.device",
    "start_from": "train.start_from",
}
PATHS = ("data.path", "data.images", "train.start_from")


def as_overrides(overrides: Overrides, **options: Any) -> dict[str, Any]:
    """`overrides` with the options that are not None on top. Paths become absolute."""
    merged = parse_overrides(overrides)
    merged |= {KEYS[name]: value for name, value in options.items() if value is not None}
    return {k: str(locate(v)) if k in PATHS and v is not None else v for k, v in merged.items()}


def data_name(path: str) -> str:
    """A short name for a dataset, for naming outputs."""
    source = Path(path)
    return source.parent.name if source.suffix in (".yaml", ".yml") else source.stem
