"""The plain outputs of `predict`. Each takes predictions one at a time."""

from collections.abc import Callable, Sequence

import msgspec
import numpy as np

from detcli.data.images import encode_image
from detcli.data.table import Id, default_ids
from detcli.files import FreeNames, csv_lines, make_output_folder
from detcli.inference.detections import COLUMNS, Prediction
from detcli.inference.inputs import Page
from detcli.ops.boxes import to_xywh
from detcli.saving.names import Shelf, as_text, image_stem, image_suffix, safe_name, source_stem

Pixels = Callable[[], np.ndarray]  # gives a prediction's image, which is decoded at most once


class Output:
    """One kind of thing that is saved."""

    def add(self, prediction: Prediction, pixels: Pixels) -> None:
        """Save one image's or frame's part of it."""
        raise NotImplementedError

    def close(self) -> None:
        """Make it whole."""


class CocoResults(Output):
    """`results.json`, for the images among the sources. `files` are all of those."""

    def __init__(self, shelf: Shelf, files: Sequence[str | Page], category_ids: list[Id]) -> None:
        names = [file.file if isinstance(file, Page) else file for file in files]
        self.image_ids: dict[object, Id] = dict(zip(files, default_ids(names).tolist()))
        self.category_ids, self.separator = category_ids, b"\n"
        self.file = shelf.open("results", ".json")
        self.file.write(b"[")

    def add(self, prediction: Prediction, pixels: Pixels) -> None:
        if prediction.frame:
            return
        boxes, scores = to_xywh(prediction.boxes).round(2), prediction.scores.round(6)
        for index, box, score in zip(prediction.indices.tolist(), boxes.tolist(), scores.tolist()):
            row = {
                "image_id": self.image_ids[prediction.source],
                "file_name": as_text(str(prediction.file)),
                "category_id": self.category_ids[index],
                "bbox": box,
                "score": score,
            }
            if prediction.page is not None:
                row["page"] = prediction.page
            self.file.write(self.separator + msgspec.json.encode(row))
            self.separator = b",\n"

    def close(self) -> None:
        with self.file:
            self.file.write(b"\n]\n")


class DrawnImages(Output):
    """Each image with its boxes on it."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        shelf.listed.insert(0, "drawn images")

    def add(self, prediction: Prediction, pixels: Pixels) -> None:
        if prediction.frame is None:
            suffix = image_suffix(prediction)
            drawn = encode_image(prediction.draw(pixels()), suffix)
            self.shelf.new_file(image_stem(prediction), suffix).write_bytes(drawn)


class Rows(Output):
    """`detections.csv`, with a row per detection."""

    def __init__(self, shelf: Shelf) -> None:
        self.file = shelf.open("detections", ".csv")
        self.file.write(csv_lines([COLUMNS]))

    def add(self, prediction: Prediction, pixels: Pixels) -> None:
        self.file.write(prediction.csv_lines())
        self.file.flush()

    def close(self) -> None:
        self.file.close()


class Crops(Output):
    """`crops/CLASS/IMAGE-N.jpg`: each box, cut out at the image's own resolution."""

    def __init__(self, shelf: Shelf, classes: Sequence[str]) -> None:
        folder, names = shelf.new_folder("crops"), FreeNames()
        make_output_folder(folder)
        self.folders = [folder / names.take(safe_name(name)) for name in classes]
        self.stems = FreeNames(joint="_")
        self.file = self.stem = ""

    def add(self, prediction: Prediction, pixels: Pixels) -> None:
        stem, suffix = self._stem(prediction), image_suffix(prediction)
        corners = np.c_[np.floor(prediction.boxes[:, :2]), np.ceil(prediction.boxes[:, 2:])]
        for row, (x1, y1, x2, y2) in enumerate(corners.astype(int).tolist()):
            folder = self.folders[prediction.indices[row]]
            folder.mkdir(exist_ok=True)
            which = row + 1 if prediction.tracks is None else f"track-{prediction.tracks[row]}"
            crop = encode_image(pixels()[y1:y2, x1:x2], suffix, 95)
            (folder / f"{stem}-{which}{suffix}").write_bytes(crop)

    def _stem(self, prediction: Prediction) -> str:
        """Namesakes are told apart file by file, so that a long video's names take no memory."""
        own = source_stem(prediction)
        if prediction.file != self.file:
            self.file, self.stem = str(prediction.file), self.stems.take(own)
        return self.stem + image_stem(prediction).removeprefix(own)
