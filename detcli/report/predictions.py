"""The folder that `predict` writes: drawn images with COCO-format results, and drawn videos with
a line of JSON for each frame."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO

import cv2
import msgspec
import numpy as np

from detcli.data.images import encode_image, read_image
from detcli.data.table import Id, default_ids
from detcli.errors import RunError, UserError
from detcli.files import FreeNames, make_output_folder
from detcli.inference.card import Card
from detcli.inference.detections import Prediction
from detcli.inference.inputs import Page
from detcli.inference.video import Frame
from detcli.ops.boxes import to_xywh
from detcli.report.draw import class_colour, draw_boxes

WAITING = 8  # predictions that may queue to be written


class PredictionFolder:
    """Takes predictions one at a time, and writes them in another thread.

    It never overwrites a file: a name in use gets a number. `files` are the images to come.
    """

    def __init__(
        self, path: Path, card: Card, files: Sequence[str | Page], draw: bool = True
    ) -> None:
        self.path, self.labels = path, {name: label for label, name in enumerate(card.classes)}
        self.category_ids, self.draws = card.category_ids, draw
        names = [file.file if isinstance(file, Page) else file for file in files]
        self.image_ids: dict[str | Page, Id] = dict(zip(files, default_ids(names).tolist()))
        self.saved: list[str] = []  # the names of all but the drawn images
        self._results: IO[bytes] | None = None
        self._lines: IO[bytes] | None = None
        self._video: cv2.VideoWriter | None = None
        try:
            make_output_folder(path)
            self.names = FreeNames(entry.name for entry in path.iterdir())
            if files:
                self._results = self._named("results", ".json").open("wb")
                self._results.write(b"[")
        except OSError as error:
            raise UserError(f"Cannot write into {path}: {error.strerror}.") from None
        self._separator = b"\n"
        self._writer, self._pending = ThreadPoolExecutor(1), deque[Future[None]]()

    def add(self, prediction: Prediction) -> None:
        """Queue a prediction to be saved."""
        work = self._save_frame if prediction.frame else self._save_image
        self._pending.append(self._writer.submit(work, prediction))
        if len(self._pending) > WAITING:
            self._pending.popleft().result()

    def close(self) -> None:
        """End each file, so that it is whole even after an interruption."""
        self._writer.shutdown()
        self._end_video()
        if self._results:
            self._results.write(b"\n]\n")
            self._results.close()
        for work in self._pending:
            work.result()

    def _save_image(self, prediction: Prediction) -> None:
        assert self._results and prediction.file
        file, page = prediction.file, prediction.page
        image_id = self.image_ids[file if page is None else Page(file, page)]
        boxes, scores = to_xywh(prediction.boxes).round(2), prediction.scores.round(6)
        for name, box, score in zip(prediction.labels, boxes.tolist(), scores.tolist()):
            row = {
                "image_id": image_id,
                "file_name": _as_text(prediction.file),
                "category_id": self.category_ids[self.labels[name]],
                "bbox": box,
                "score": score,
            }
            if page is not None:
                row["page"] = page
            self._results.write(self._separator + msgspec.json.encode(row))
            self._separator = b",\n"
        if self.draws:
            source = Path(file)
            suffix = ".png" if source.suffix.lower() == ".png" else ".jpg"
            drawn = encode_image(
                self._drawn(read_image(file, page=page or 0)[0], prediction), suffix
            )
            stem = source.stem if page is None else f"{source.stem}-page-{page}"
            self._new_file(stem, suffix).write_bytes(drawn)

    def _save_frame(self, prediction: Prediction) -> None:
        assert prediction.frame and prediction.file
        if prediction.frame.number == 0:
            self._start_video(Path(prediction.file).stem, prediction.frame)
        assert self._lines
        line = prediction.to_json() | {"file": _as_text(prediction.file)}
        self._lines.write(msgspec.json.encode(line) + b"\n")
        if self._video:
            drawn = self._drawn(prediction.frame.pixels, prediction)
            self._video.write(cv2.cvtColor(drawn, cv2.COLOR_RGB2BGR))

    def _start_video(self, stem: str, first: Frame) -> None:
        self._end_video()
        stem = _as_text(stem)
        self._lines = self._named(stem, ".jsonl").open("wb", buffering=0)
        if self.draws:
            path, codec = self._named(stem, ".mp4").absolute(), cv2.VideoWriter.fourcc(*"mp4v")
            size = first.pixels.shape[1::-1]
            self._video = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, codec, first.rate, size)
            if not self._video.isOpened():
                raise RunError(f"Cannot write the video {path}. --no-draw saves the boxes alone.")

    def _end_video(self) -> None:
        if self._video:
            self._video.release()
        if self._lines:
            self._lines.close()

    def _drawn(self, pixels: np.ndarray, prediction: Prediction) -> np.ndarray:
        names, scores = prediction.labels, prediction.scores
        captions = [f"{name} {score:.2f}" for name, score in zip(names, scores)]
        colours = [class_colour(self.labels[name]) for name in names]
        return draw_boxes(pixels, prediction.boxes, captions, colours)

    def _named(self, stem: str, suffix: str) -> Path:
        self.saved.append(self._new_file(stem, suffix).name)
        return self.path / self.saved[-1]

    def _new_file(self, stem: str, suffix: str) -> Path:
        return self.names.create(self.path / stem, lambda path: path.touch(exist_ok=False), suffix)


def _as_text(name: str) -> str:
    """A file name need not be valid Unicode, and JSON must be."""
    return name.encode(errors="replace").decode()
