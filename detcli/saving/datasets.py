"""Predictions as a dataset that can be trained on."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from detcli.data.convert import write_dataset
from detcli.data.formats import coco
from detcli.data.images import encode_image
from detcli.data.table import Dataset
from detcli.files import SCRATCH, read_json, write_json
from detcli.inference.card import Card
from detcli.inference.detections import Prediction
from detcli.inference.journal import Entry, as_table, entry_of
from detcli.saving.names import Shelf, image_stem
from detcli.saving.outputs import Output, Pixels


class Datasets(Output):
    """A folder for each of the `formats`, with the images and their boxes as its `train` split."""

    def __init__(self, shelf: Shelf, formats: list[str], card: Card, classes: list[str]) -> None:
        self.shelf, self.formats, self.card, self.classes = shelf, formats, card, classes
        self.entries: list[Entry] = []
        self.scratch = tempfile.TemporaryDirectory(dir=shelf.path, prefix=SCRATCH)
        self.pictures = Shelf(Path(self.scratch.name))  # frames and pages, which are no files yet

    def add(self, prediction: Prediction, pixels: Pixels) -> None:
        file = str(prediction.file)
        if prediction.frame or prediction.page is not None:
            suffix = ".jpg" if prediction.frame else ".png"
            file = str(self.pictures.new_file(image_stem(prediction), suffix))
            Path(file).write_bytes(encode_image(pixels(), suffix, 95))
        self.entries.append(entry_of(prediction, file))

    def close(self) -> None:
        with self.scratch:
            for name in self.formats if self.entries else ():
                self._write(name, self.shelf.new_folder(name))

    def _write(self, name: str, folder: Path) -> None:
        table = as_table(self.entries, self.card.classes)[0]
        table = replace(table, category_ids=self.card.category_ids).with_classes(self.classes)
        folder.rmdir()  # it held the name; Windows renames nothing onto a folder
        write_dataset(Dataset(self.pictures.path, name, {"train": table}), name, folder)
        for file in folder.glob("annotations/*.json"):
            document = read_json(file, dict[str, Any])
            document["info"][coco.MODEL_MARK] = "the model of `detcli predict`"
            write_json(file, document, own=True)
