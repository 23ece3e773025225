"""What a checkpoint says about itself, as JSON in its safetensors header."""

from pathlib import Path
from typing import Any

import msgspec
from safetensors import SafetensorError, safe_open

from detcli.config import Config
from detcli.data.table import Id
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.inference.preprocess import Preprocessing
from detcli.metrics.calibration import Calibration

FORMAT = 1
RUNS = Path("runs")


class Origin(msgspec.Struct, frozen=True):
    """The pretrained weights that a model started from."""

    name: str
    licence: str


class Card(msgspec.Struct, kw_only=True):
    """All that is needed, beside the weights, to rebuild and run a model."""

    format: int = FORMAT
    config: Config
    classes: list[str]
    category_ids: list[Id]
    preprocessing: Preprocessing
    calibration: Calibration = Calibration()
    pretrained: Origin | None = None
    held_out: list[str] | None = None  # hashes of the validation images, if training chose them


def read_metadata(path: Path) -> dict[str, str]:
    """A checkpoint's header. Anything but safetensors is refused unread."""
    try:
        with safe_open(path, "numpy") as file:
            metadata: dict[str, str] = file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise UserError(
            f"{path}: not a whole safetensors file ({error}). detcli opens its own checkpoints, "
            "and never a pickle such as .pt or .pth."
        ) from None
    if "card" not in metadata:
        raise UserError(f"{path}: holds weights, but is not a detcli checkpoint.")
    return metadata


def read_card(path: Path) -> Card:
    """The card of a checkpoint."""
    text = read_metadata(path)["card"]
    try:
        version = msgspec.json.decode(text, type=dict[str, Any]).get("format")
        if isinstance(version, int) and version > FORMAT:
            raise UserError(
                f"{path}: has checkpoint format {version}, and this detcli reads up to {FORMAT}. "
                "Upgrade detcli."
            )
        return msgspec.json.decode(text, type=Card)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{path}: the checkpoint's description is damaged: {error}.") from None


def find_checkpoint(model: PathLike | None) -> Path:
    """The file for a checkpoint, a run folder or, given None, the newest run under `runs/`."""
    if model is None:
        found = sorted(RUNS.glob("*/last.safetensors"), key=lambda path: path.stat().st_mtime)
        if not found:
            raise UserError(
                f"No run under {RUNS}/. Name one with --model, or make one: detcli train yolo_af"
            )
        model = found[-1].parent
    path = Path(model).expanduser()
    for candidate in (path, path / "best.safetensors", path / "last.safetensors"):
        if candidate.is_file():
            return candidate
    raise UserError(f"{model}: no such checkpoint, or run folder with a best.safetensors.")
