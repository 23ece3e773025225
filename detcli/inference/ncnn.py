"""Running an exported model in ncnn, the runtime for phones and small boards."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detcli.errors import RunError, UserError
from detcli.files import read_json
from detcli.inference.card import parse_card
from detcli.inference.exported import Arrays, ExportedDetector, require
from detcli.ops.voting import vote, voters
from detcli.parallel import threads

BLOBS = {"images": "in0", "all_boxes": "out0", "all_scores": "out1", "raw_scores": "out2"}


class _Metadata(msgspec.Struct):
    card: dict[str, Any]
    weight_bytes: int


class NcnnDetector(ExportedDetector):
    """A `.param` file, with the `.bin` and the `.json` beside it."""

    runtime = "ncnn"

    def __init__(self, path: Path) -> None:
        require("ncnn", "ncnn")
        import ncnn

        metadata: _Metadata = read_json(path.with_suffix(".json"), _Metadata)
        card = parse_card(msgspec.json.encode(metadata.card).decode(), path)
        super().__init__(card, {"images"}, BLOBS.keys() - {"images"}, one_by_one=True)
        self.net, self.as_mat = ncnn.Net(), ncnn.Mat
        options = self.net.opt
        options.num_threads, options.openmp_blocktime = threads(), 0
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        weights = path.with_suffix(".bin")
        whole = weights.is_file() and weights.stat().st_size == metadata.weight_bytes
        if not whole or self.net.load_param(str(path)) or self.net.load_model(str(weights)):
            raise UserError(f"{path}: not a whole ncnn model with {weights.name}. Export again.")

    def run(self, inputs: Arrays, outputs: list[str]) -> list[np.ndarray]:
        planes = np.ascontiguousarray(inputs["images"][0].transpose(2, 0, 1), np.float32)
        with self.net.create_extractor() as extractor:
            extractor.input(BLOBS["images"], self.as_mat(planes).clone())
            results = [extractor.extract(BLOBS[name]) for name in outputs]
            if any(failed for failed, _ in results):
                raise RunError("ncnn cannot run this model.")
            return [np.array(values).reshape(1, values.h, values.w) for _, values in results]

    def scored_boxes(self, images: np.ndarray) -> list[np.ndarray]:
        """ncnn has no top-k, so box voting is done here."""
        boxes, scores = super().scored_boxes(images)
        config = self.card.config.model
        if config.vote:
            boxes[0] = vote(boxes[0], scores[0], voters(config))
        return [boxes, scores]
