"""The folder that `predict` writes."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from detcli.errors import UserError, suggest
from detcli.files import make_output_folder
from detcli.inference.card import Card
from detcli.inference.detections import Prediction
from detcli.inference.inputs import Page
from detcli.saving.datasets import Datasets
from detcli.saving.names import Shelf
from detcli.saving.outputs import CocoResults, Crops, DrawnImages, Output, Rows
from detcli.saving.videos import Videos
from detcli.tracking.places import Place

KINDS = ("drawn", "crops", "csv", "yolo", "coco")
WAITING = 8  # predictions that may queue to be written


def kinds_to_save(save: str | Sequence[str] | None, draw: bool = True) -> list[str]:
    """What `--save` and `--no-draw` ask for."""
    if save is None:
        return ["drawn"] if draw else []
    kinds = save.lower().replace(",", " ").split() or [""] if isinstance(save, str) else list(save)
    for kind in kinds:
        if kind not in KINDS:
            raise UserError(f"--save has no kind '{kind}'. {suggest(kind, KINDS)}")
    if "drawn" in kinds and not draw:
        raise UserError("Give --save drawn or --no-draw, not both.")
    return kinds


class PredictionFolder:
    """Takes predictions one at a time, and writes them in another thread.

    `files` are the images to come, and `classes` those that are wanted of the model.
    """

    def __init__(
        self,
        path: Path,
        card: Card,
        files: Sequence[str | Page],
        kinds: Sequence[str] = ("drawn",),
        places: Sequence[Place] = (),
        classes: list[str] | None = None,
    ) -> None:
        try:
            make_output_folder(path)
            self.shelf = shelf = Shelf(path)
            self.videos = Videos(shelf, places, "drawn" in kinds)
            self.outputs: list[Output] = [self.videos]
            if files:
                self.outputs.append(CocoResults(shelf, files, card.category_ids))
            if files and "drawn" in kinds:
                self.outputs.append(DrawnImages(shelf))
            if "csv" in kinds:
                self.outputs.append(Rows(shelf))
            if "crops" in kinds:
                self.outputs.append(Crops(shelf, card.classes))
            if formats := [kind for kind in ("yolo", "coco") if kind in kinds]:
                self.outputs.append(Datasets(shelf, formats, card, classes or card.classes))
        except OSError as error:
            raise UserError(f"Cannot write into {path}: {error.strerror}.") from None
        self._failed = False
        self._writer, self._pending = ThreadPoolExecutor(1), deque[Future[None]]()

    def add(self, prediction: Prediction) -> None:
        """Queue a prediction to be saved."""
        self._pending.append(self._writer.submit(self._save, prediction))
        if len(self._pending) > WAITING:
            self._pending.popleft().result()

    def close(self) -> None:
        """End each output, so that it is whole even after an interruption or another's failure."""
        self._writer.shutdown()
        with ExitStack() as stack:
            for output in reversed(self.outputs):
                stack.callback(output.close)
            for work in self._pending:
                work.result()

    def _save(self, prediction: Prediction) -> None:
        if self._failed:
            return  # the first error is the one to tell
        pixels = cache(prediction.image)
        try:
            for output in self.outputs:
                output.add(prediction, pixels)
        except BaseException:
            self._failed = True
            raise
