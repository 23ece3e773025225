"""A stored model of any kind: a checkpoint, an ONNX file or a model of the hub."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from detcli.config import load_config
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.inference.card import HUB, Card, find_checkpoint, is_hub_model, read_card
from detcli.inference.predictor import Predictor

if TYPE_CHECKING:
    from detcli.models.detector import Detector


@dataclass(frozen=True)
class Stored:
    """A model that is described, and not yet built. Only a hub model has imported torch."""

    name: str
    card: Card
    kind: Literal["checkpoint", "onnx", "hub"]  # only a checkpoint names the data that it learnt
    build: Callable[[Card], Any]  # gives a `Detector` on the CPU, or an `OnnxDetector`
    takes_text: bool = False

    @property
    def title(self) -> str:
        """The name to put into files that are passed on: without the user's folders."""
        path = Path(self.name)
        return self.name if self.name.startswith(HUB) else f"{path.parent.name}/{path.name}"

    def fingerprint(self, card: Card) -> str:
        """Changes with anything that changes its detections."""
        path = Path(self.name)
        files = [path] if path.is_file() else sorted(path.glob("*.safetensors"))
        stamps = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, files)]
        weights = stamps or self.name
        parts = (weights, card.classes, card.preprocessing, card.calibration, card.config.model)
        return hashlib.blake2b(msgspec.json.encode(parts), digest_size=8).hexdigest()

    def labelling(self, card: Card) -> Card:
        """The card for making labels. Duplicates would be taught, so a hub model gets NMS."""
        if card.hub is None or card.config.model.nms.type != "none":
            return card
        config = load_config(None, {"model.nms.type": "hard"}, card.config)
        return msgspec.structs.replace(card, config=config)

    def require_torch(self) -> None:
        """Refuse an ONNX file."""
        if self.kind == "onnx":
            raise UserError(f"{self.name}: an ONNX file only predicts. Name the run it came from.")

    def require_native(self) -> None:
        """Refuse all but a checkpoint of detcli's own parts."""
        self.require_torch()
        if self.card.hub is not None:
            raise UserError(
                f"{self.name} is a model of the hub, and this needs one of detcli's own. Let it "
                "teach one: detcli train yolo_af --teacher MODEL --unlabelled IMAGES"
            )

    def detector(self, card: Card | None = None) -> "Detector":
        """The model in torch, on the CPU."""
        self.require_torch()
        detector: Detector = self.build(card or self.card)
        return detector

    def predictor(self, card: Card | None = None) -> Predictor:
        """The model on the card's device, ready to run."""
        card = card or self.card
        if self.kind == "onnx":
            return Predictor(self.build(card), card)

        from detcli.engine.device import inference_batch, pick_device, place
        from detcli.engine.group import launched
        from detcli.models.folding import fold_for_good

        device = pick_device(card.config.train.device, launched().local_rank)
        detector = place(fold_for_good(self.detector(card)), device, card.config.train.precision)
        return Predictor(detector, card, inference_batch(device, card.preprocessing.size))


def open_stored(model: PathLike | None) -> Stored:
    """Open what `--model` names; given None, the newest run."""
    if model is not None and is_hub_model(model):
        from detcli.models.hub.load import load_hub_detector
        from detcli.models.hub.source import HubSource

        source = HubSource(str(model))
        build = partial(load_hub_detector, source)
        return Stored(source.name, source.card(), "hub", build, source.family.takes_text)
    path = find_checkpoint(model)
    if path.suffix.lower() == ".onnx":
        from detcli.inference.runtime import OnnxDetector

        network = OnnxDetector(path)
        return Stored(str(path), network.card, "onnx", network.using)
    return Stored(str(path), read_card(path), "checkpoint", partial(_from_checkpoint, path))


def _from_checkpoint(path: Path, card: Card) -> "Detector":
    from detcli.engine.checkpoint import load_detector

    return load_detector(path, card)
