"""Where a model comes from: a run folder or checkpoint, an export, or the Hugging Face hub.

Opening one reads its card, and for the first two imports no torch. `runtimes` then runs it.
"""

import copy
import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
from msgspec import structs

from detcli.config import load_config
from detcli.errors import UserError
from detcli.files import RUNS, PathLike
from detcli.inference.card import HUB, Card, read_card
from detcli.inference.exported import ExportedDetector
from detcli.inference.ncnn import NcnnDetector
from detcli.inference.onnx import OnnxDetector
from detcli.inference.openvino import OpenVinoDetector
from detcli.inference.selection import check_score

if TYPE_CHECKING:
    from detcli.models.detector import Detector
    from detcli.models.hub.source import HubSource

ONLY_PREDICTS = "an export only predicts. Name the run it came from."
EXPORTS = {".onnx": OnnxDetector, ".xml": OpenVinoDetector, ".param": NcnnDetector}
IN_A_FOLDER = ("best.safetensors", "last.safetensors", "model.xml", "model.ncnn.param")


@dataclass(frozen=True)
class Model:
    """A model that is described, and not yet built."""

    name: str
    card: Card
    takes_text: bool = False  # its classes are any phrases
    knows_data: bool = False  # its config names the data that it was trained on
    session: ExportedDetector | None = None  # if it is an export

    def detector(self) -> "Detector":
        """The network in torch, on the CPU."""
        raise UserError(f"{self.name}: {ONLY_PREDICTS}")

    @property
    def is_native(self) -> bool:
        """Whether it is made of detcli's own parts, and so takes any size, quantises and prunes."""
        return self.card.hub is None and self.session is None

    def require_native(self) -> None:
        """Refuse an export, and a model of the hub, fine-tuned or not."""
        if self.session is not None:
            raise UserError(f"{self.name}: {ONLY_PREDICTS}")
        if not self.is_native:
            raise UserError(
                f"{self.name} is a model of the hub, and this needs one of detcli's own. Distil it "
                "into one: detcli train yolo_af --teacher MODEL --unlabelled IMAGES"
            )

    @property
    def title(self) -> str:
        """The name to put into files that are passed on: without the user's folders."""
        path = Path(self.name)
        return self.name if self.name.startswith(HUB) else f"{path.parent.name}/{path.name}"

    def fingerprint(self) -> str:
        """Changes with anything that changes its detections."""
        path, card = Path(self.name), self.card
        files = [path] if path.is_file() else sorted(path.glob("*.safetensors"))
        stamps = [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, files)]
        weights = stamps or self.name
        parts = (weights, card.classes, card.preprocessing, card.calibration, card.config.model)
        return hashlib.blake2b(msgspec.json.encode(parts), digest_size=8).hexdigest()

    def configured(self, overrides: dict[str, Any], file: PathLike | None = None) -> Self:
        """The model with a config `file` and then dotted `overrides` over its own settings."""
        own = self.card.config.for_inference()
        asked = load_config(file, overrides, own)
        if asked.model.parts != own.model.parts:
            raise UserError(f"{file} describes another model than this: {own.model.parts}.")
        # The plan fitted anchors and more to the data, so a file gives only its `nms` section.
        model = structs.replace(load_config(None, overrides, own).model, nms=asked.model.nms)
        if model.mirror and model.nms.type == "none":
            raise UserError("Flip TTA (model.mirror) needs NMS, or it finds each object twice.")
        path, images = asked.data.path, asked.data.images
        if "data.path" not in overrides and path == "demo":  # a bundled config's placeholder
            path = own.data.path
        if "data.images" not in overrides and path != own.data.path and images == own.data.images:
            images = None
        data = structs.replace(asked.data, path=path, images=images)
        preprocessing = structs.replace(self.card.preprocessing, tile=data.tile)
        if data.size != "auto":
            preprocessing = preprocessing.at(data.size)
        config = structs.replace(asked, model=model, data=data)
        return self._with(config=config, preprocessing=preprocessing)

    def with_nms(self, **settings: Any) -> Self:
        """The model with other values in its `nms` section."""
        return self._with(config=load_config(None, {"model.nms": settings}, self.card.config))

    def finding(self, phrases: list[str]) -> Self:
        """A model that takes text, with these phrases as its classes."""
        return self._with(classes=phrases, category_ids=list(range(1, len(phrases) + 1)))

    def for_labelling(self) -> Self:
        """A duplicate would become a pseudo-label, so a model of the hub gets NMS."""
        unsuppressed = self.card.hub is not None and self.card.config.model.nms.type == "none"
        return self.with_nms(type="hard") if unsuppressed else self

    def for_export(self, shape: tuple[int, int] | None, score: float | None) -> Self:
        """The model with a fixed input (width, height) and another threshold, if they are given."""
        if self.session is not None:
            raise UserError(f"{self.name}: {ONLY_PREDICTS}")
        preprocessing, calibration = self.card.preprocessing, self.card.calibration
        if shape and (fits := tuple(map(int, preprocessing.letterbox_size(*shape)))) != shape:
            raise UserError(f"This model cannot take that --shape. Try {fits[0]}x{fits[1]}.")
        if score is not None:
            check_score(score)
            calibration = structs.replace(calibration, threshold=score)
        preprocessing = structs.replace(preprocessing, shape=shape)
        return self._with(preprocessing=preprocessing, calibration=calibration)

    def _with(self, **fields: Any) -> Self:
        return replace(self, card=structs.replace(self.card, **fields))


class Checkpoint(Model):
    """A safetensors file that a run wrote."""

    def detector(self) -> "Detector":
        from detcli.models.checkpoint import load_detector

        return load_detector(Path(self.name), self.card)


@dataclass(frozen=True, kw_only=True)
class InMemory(Model):
    """A detector that is built, and in no file."""

    network: "Detector"

    def detector(self) -> "Detector":
        return copy.deepcopy(self.network).cpu().eval()  # runtimes change what they are given


@dataclass(frozen=True, kw_only=True)
class HubModel(Model):
    """`hf:OWNER/NAME`, or a folder that transformers saved."""

    source: "HubSource"

    def detector(self) -> "Detector":
        from detcli.models.hub.closed import ClosedDetector
        from detcli.models.hub.open_vocabulary import GroundingDino, Owl

        source, config = self.source, self.card.config.model
        if self.takes_text:
            kind = GroundingDino if source.config["model_type"] == "grounding-dino" else Owl
            detector: Detector = kind(source, config.nms, self.card.classes)
        else:
            detector = ClosedDetector(source.load(), source.network, config, list(source.classes))
        detector.origin = source.origin
        return detector.eval()


def open_model(name: PathLike | None) -> Model:
    """What `--model` names; given None, the newest run."""
    if name is not None and is_hub_model(name):
        from detcli.models.hub.source import HubSource  # transformers is slow to import

        source = HubSource(str(name))
        return HubModel(source.name, source.card(), source.family.takes_text, source=source)
    path = find_checkpoint(name)
    if path.suffix.lower() in EXPORTS:
        session = open_export(path)
        return Model(str(path), session.card, session=session)
    return Checkpoint(str(path), read_card(path), knows_data=True)


def open_export(path: Path) -> ExportedDetector:
    """An export, in the runtime that its suffix stands for."""
    return EXPORTS[path.suffix.lower()](path)


def newest_run() -> Path | None:
    """The run under `runs/` that was saved last."""
    found = sorted(RUNS.glob("*/last.safetensors"), key=lambda path: path.stat().st_mtime)
    return found[-1].parent if found else None


def is_hub_model(model: PathLike) -> bool:
    """Whether a name is `hf:OWNER/NAME`, or a folder that transformers saved."""
    return str(model).startswith(HUB) or Path(model, "config.json").expanduser().is_file()


def find_checkpoint(model: PathLike | None) -> Path:
    """The file for a checkpoint, an export or their folder; given None, for the newest run."""
    if (model := model or newest_run()) is None:
        raise UserError(
            f"No run under {RUNS}/. Name one with --model, or make one: detcli train yolo_af"
        )
    path = Path(model).expanduser()
    for candidate in (path, *(path / name for name in IN_A_FOLDER)):
        if candidate.is_file():
            return candidate
    raise UserError(
        f"{model}: no such checkpoint, or run folder with a best.safetensors. "
        f"A model of the hub is named {HUB}OWNER/NAME."
    )
