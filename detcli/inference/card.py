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

FORMAT = 4
HUB = "hf:"


class Origin(msgspec.Struct, frozen=True):
    """The pretrained weights that a model started from."""

    name: str
    licence: str

    def joined(self, other: "Origin") -> "Origin":
        """Both, for a model with two pretrained parts."""
        licences = dict.fromkeys((self.licence, other.licence))
        return Origin(f"{self.name} and {other.name}", " and ".join(licences))


class HubNetwork(msgspec.Struct, frozen=True):
    """What rebuilds a model of the hub without the hub."""

    config: dict[str, Any]  # transformers' own
    mean: list[float]
    std: list[float]


class Card(msgspec.Struct, kw_only=True, frozen=True):
    """All that is needed, beside the weights, to rebuild and run a model."""

    format: int = FORMAT
    config: Config
    classes: list[str]
    category_ids: list[Id]
    preprocessing: Preprocessing
    calibration: Calibration = Calibration()
    pretrained: Origin | None = None
    held_out: list[str] | None = None  # hashes of the validation images, if training chose them
    trained_on: bytes | None = None  # digests of the images that it, or a model before it, has seen
    hub: HubNetwork | None = None
    pruned: bool = False  # its layers are as wide as their tensors say, not as its config would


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
    return parse_card(read_metadata(path)["card"], path)


def parse_card(text: str, path: PathLike) -> Card:
    """A card from its JSON. Keys that an older format lacks have their defaults."""
    try:
        version = msgspec.json.decode(text, type=dict[str, Any]).get("format")
        if isinstance(version, int) and version > FORMAT:
            raise UserError(
                f"{path}: has checkpoint format {version}, and this detcli reads up to {FORMAT}. "
                "Upgrade detcli."
            )
        card = msgspec.json.decode(text, type=Card)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{path}: the checkpoint's description is damaged: {error}.") from None
    if card.format >= 4:
        return card
    preprocessing = msgspec.structs.replace(card.preprocessing, rule="full-range")
    return msgspec.structs.replace(card, format=FORMAT, preprocessing=preprocessing)
