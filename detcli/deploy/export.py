"""From a model to the files of a checked export."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from msgspec.structs import replace

from detcli.config import Config, DataConfig
from detcli.console import log
from detcli.deploy.check import check_export
from detcli.deploy.formats import NCNN, ONNX, Files, Format
from detcli.deploy.package import package
from detcli.deploy.quantise import quantise
from detcli.deploy.static import freeze
from detcli.deploy.trace import trace
from detcli.errors import UserError
from detcli.inference.card import HUB, Card
from detcli.inference.exported import ExportedDetector
from detcli.models.folding import fold_for_good
from detcli.models.refiner import Refiner
from detcli.models.wrappers import for_inference
from detcli.sources import Model, open_export

CHECKED_IMAGES = 4


class Built(NamedTuple):
    """An export's files, and the detector that opening them gave."""

    files: Files
    detector: ExportedDetector


class Export:
    """A model traced once, to be written in fp32 or in int8. It is checked on `images` (H, W, 3).

    A file of fixed shape holds neither the resize nor NMS. The shape is the card's, if it has one.
    """

    def __init__(
        self,
        model: Model,
        images: list[np.ndarray],
        nms: bool = True,
        form: Format = ONNX,
        resize: bool = True,
    ) -> None:
        detector, card = fold_for_good(model.detector()), _without_paths(model.card)
        config, preprocessing = card.config.model, card.preprocessing
        self.static = form.static or preprocessing.shape is not None
        if nms and config.nms.is_soft and not self.static:
            log.warning("note: ONNX has no Soft-NMS, so NMS stays outside the file.")
        self.nms = nms and not (self.static or config.nms.is_soft)
        self.form, self.resize = form, resize and not self.static
        one_shape = self.static or preprocessing.square or not detector.traces_any_shape
        if one_shape and preprocessing.shape is None:
            preprocessing = replace(preprocessing, shape=(_side(card),) * 2)
        in_graph = config
        if form is NCNN:  # it has no top-k, so its caller votes
            detector.one_by_one, in_graph = True, replace(config, vote=False)
        for part in detector.modules():
            if isinstance(part, Refiner):
                part.fixed_shapes = self.static
        self.card = replace(card, preprocessing=preprocessing)
        self.images = [preprocessing.resized(image) for image in images]
        size = preprocessing.shape or preprocessing.size
        self.network = trace(for_inference(detector, in_graph), size)
        self.fp32 = self._built(self.network)
        ours, samples = for_inference(detector, config), self.images[:CHECKED_IMAGES]
        self.compared = check_export(ours, self.fp32.detector, samples, preprocessing)

    def int8(self) -> Built:
        """The export in int8."""
        batches = (self.card.preprocessing.letterbox([image]) for image in self.images)
        return self._built(quantise(self.network, batches))

    def _built(self, network: onnx.ModelProto) -> Built:
        content = package(network, self.card, self.nms, self.resize)
        files = self.form.convert(freeze(content) if self.static else content, self.card)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, self.form.file)
            for suffix, part in files.items():
                file.with_suffix(suffix).write_bytes(part)
            try:
                return Built(files, open_export(file))
            except UserError as error:
                cause = str(error).removeprefix(f"{file}: ")
                raise UserError(f"This model does not run as {self.form.name}: {cause}") from None


def _side(card: Card) -> int:
    """That of the square that holds any letterbox."""
    size = card.preprocessing.size
    return int(card.preprocessing.letterbox_size(size, size)[0])


def _without_paths(card: Card) -> Card:
    """A file that is shipped must not tell where its maker keeps things."""
    model, own = card.config.model, card.config.data
    if card.hub is not None:
        card = replace(card, hub=replace(card.hub, config={}))  # it rebuilds the model in torch
    if model.hub is not None and not model.hub.startswith(HUB):  # a folder
        name = Path(model.hub).name
        model = replace(model, hub=name)
        card = replace(card, pretrained=card.pretrained and replace(card.pretrained, name=name))
    data = DataConfig(size=own.size, tile=own.tile, rename=own.rename)
    return replace(card, config=Config(model=model, data=data), trained_on=None)
