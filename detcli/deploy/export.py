"""From a checkpoint to the bytes of a checked ONNX file."""

import msgspec
import numpy as np

from detcli.config import Config, DataConfig
from detcli.console import log
from detcli.deploy.check import check_export
from detcli.deploy.package import package
from detcli.deploy.quantise import quantise
from detcli.deploy.trace import trace
from detcli.inference.card import Card
from detcli.inference.onnx import OnnxDetector
from detcli.models.folding import fold_for_good
from detcli.models.wrappers import for_inference
from detcli.sources import Model

CHECKED_IMAGES = 4


class Export:
    """A model traced once, to be written in fp32 or in int8. `images` are at the model's size."""

    def __init__(self, model: Model, images: list[np.ndarray], nms: bool) -> None:
        model.require_native()
        config, preprocessing = model.card.config.model, model.card.preprocessing
        if nms and config.nms.is_soft:
            log.warning("note: ONNX has no Soft-NMS, so NMS stays outside the file.")
            nms = False
        detector = for_inference(fold_for_good(model.detector()), config)
        self.card, self.images, self.nms = _without_paths(model.card), images, nms
        self.network = trace(detector, preprocessing.size)
        self.fp32 = package(self.network, self.card, nms)
        self.compared = check_export(
            detector, OnnxDetector(self.fp32), images[:CHECKED_IMAGES], preprocessing
        )

    def int8(self) -> bytes:
        """The file in int8."""
        batches = (self.card.preprocessing.letterbox([image]) for image in self.images)
        return package(quantise(self.network, batches), self.card, self.nms)


def _without_paths(card: Card) -> Card:
    """A file that is shipped must not tell where its maker keeps things."""
    own = card.config.data
    data = DataConfig(size=own.size, tile=own.tile, rename=own.rename)
    return msgspec.structs.replace(card, config=Config(model=card.config.model, data=data))
