"""The folder that `predict` writes: drawn images and COCO-format results."""

from pathlib import Path

import msgspec
import numpy as np

from detcli.data.images import encode_image, read_image
from detcli.data.table import Id, default_ids
from detcli.errors import UserError
from detcli.files import make_output_folder, write_file
from detcli.inference.card import Card
from detcli.inference.predictor import Prediction
from detcli.ops.boxes import to_xywh
from detcli.report.draw import class_colour, draw_boxes


class PredictionFolder:
    """Takes predictions one at a time. It never overwrites a file: a name in use gets a number."""

    def __init__(self, path: Path, card: Card, files: list[str]) -> None:
        self.path, self.labels = path, {name: label for label, name in enumerate(card.classes)}
        self.category_ids = card.category_ids
        self.image_ids: dict[str, Id] = dict(zip(files, default_ids(files).tolist()))
        try:
            make_output_folder(path)
            self.taken = {entry.name.lower() for entry in path.iterdir()}
            self.results = self._free("results", ".json")
            self._file = self.results.open("xb")
        except OSError as error:
            raise UserError(f"Cannot write into {path}: {error.strerror}.") from None
        self._file.write(b"[")
        self._separator = b"\n"

    def add(self, prediction: Prediction) -> None:
        """Append the prediction to the results file."""
        boxes, scores = to_xywh(prediction.boxes).round(2), prediction.scores.round(6)
        for name, box, score in zip(prediction.labels, boxes.tolist(), scores.tolist()):
            row = {
                "image_id": self.image_ids[str(prediction.file)],
                "file_name": str(prediction.file).encode(errors="replace").decode(),
                "category_id": self.category_ids[self.labels[name]],
                "bbox": box,
                "score": score,
            }
            self._file.write(self._separator + msgspec.json.encode(row))
            self._separator = b",\n"

    def draw(self, prediction: Prediction) -> Path:
        """Save the image with its detections, and return where."""
        source = Path(str(prediction.file))
        captions = [
            f"{name} {score:.2f}" for name, score in zip(prediction.labels, prediction.scores)
        ]
        colours = [class_colour(self.labels[name]) for name in prediction.labels]
        drawn: np.ndarray = draw_boxes(read_image(source)[0], prediction.boxes, captions, colours)
        path = self._free(source.stem, ".png" if source.suffix.lower() == ".png" else ".jpg")
        write_file(path, encode_image(drawn, path.suffix), durable=False)
        return path

    def close(self) -> None:
        """End the results file, so that it is whole even after an interruption."""
        self._file.write(b"\n]\n")
        self._file.close()

    def _free(self, stem: str, suffix: str) -> Path:
        name, number = stem + suffix, 1
        while name.lower() in self.taken:
            number += 1
            name = f"{stem}-{number}{suffix}"
        self.taken.add(name.lower())
        return self.path / name
