"""Images in, detections out, in pixels of the upright image."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np

from detcli.console import progress
from detcli.data.cache import ImageCache
from detcli.data.classes import model_to_table
from detcli.data.images import ImageError, fitted_size, read_image, resize
from detcli.errors import UserError
from detcli.inference.card import Card
from detcli.inference.sources import Source, expand
from detcli.metrics.results import Results
from detcli.ops.boxes import clip_boxes, to_xywh
from detcli.parallel import in_threads

EVAL_SCORE = 0.001
Resized = tuple[np.ndarray, tuple[int, int]]  # pixels at the model's size, and the image's own size


class Detections(NamedTuple):
    """One image's `xyxy` boxes (D, 4), scores (D,) and class indices (D,), best first."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray


class Detects(Protocol):
    """What a predictor needs of a model."""

    def detect(self, images: np.ndarray, min_score: float) -> list[Detections]:
        """Detections with raw scores, in the pixels of `images` (B, H, W, 3) uint8 RGB."""
        ...


@dataclass(frozen=True)
class Prediction:
    """One image's detections, best first. `file` is None for an image given in memory."""

    file: str | None
    width: int
    height: int
    boxes: np.ndarray  # (D, 4) xyxy pixels of the upright image
    scores: np.ndarray  # (D,) calibrated
    labels: list[str]

    def to_json(self) -> dict[str, Any]:
        """Its entry in `predict --json`."""
        rows = zip(self.labels, self.scores.round(6).tolist(), self.boxes.round(2).tolist())
        detections = [{"label": label, "score": score, "box": box} for label, score, box in rows]
        size = {"width": self.width, "height": self.height}
        return {"file": self.file, **size, "detections": detections}


class Predictor:
    """A model that is ready to run."""

    def __init__(self, detector: Detects, card: Card, batch: int = 4) -> None:
        self.detector, self.card, self.batch = detector, card, batch

    @property
    def classes(self) -> list[str]:
        """The names of the classes that it finds."""
        return self.card.classes

    def predict(self, images: Any, score: float | None = None) -> list[Prediction]:
        """Detect in files, folders, globs, RGB arrays or Pillow images; one prediction per image.

        `score` is the lowest calibrated score to keep; by default, that of best F1.
        """
        return list(self.stream(images, score))

    def stream(
        self,
        images: Any,
        score: float | None = None,
        on_error: Callable[[ImageError], None] | None = None,
    ) -> Iterator[Prediction]:
        """`predict`, one image at a time. With `on_error`, unreadable files go to it."""
        calibration, sources = self.card.calibration, expand(images)
        threshold = calibration.threshold if score is None else score
        if not 0 <= threshold <= 1:
            raise UserError(f"The score threshold must lie between 0 and 1, not {threshold}.")
        readable: list[Source] = []

        def resized() -> Iterator[Resized]:
            mapper: Any = in_threads if len(sources) > 1 else map
            for source, loaded in zip(sources, mapper(self._load, sources)):
                if not isinstance(loaded, ImageError):
                    readable.append(source)
                    yield loaded
                elif on_error is None:
                    raise loaded
                else:
                    on_error(loaded)

        found = self._detect(resized(), max(calibration.invert(threshold), 1e-6))
        for number, ((boxes, scores, labels), size) in enumerate(found):
            file = source if isinstance(source := readable[number], str) else None
            names = [self.classes[label] for label in labels.tolist()]
            yield Prediction(file, *size, boxes, calibration.apply(scores), names)

    def results(self, images: ImageCache, rows: Sequence[int] | None = None) -> Results:
        """Raw detections down to 0.001 on a table's images, in the table's classes."""
        table = images.table
        places = np.array(model_to_table(self.classes, table))
        # Images of one shape follow each other, so that batches are full.
        chosen = range(len(table)) if rows is None else rows
        rows = sorted(chosen, key=lambda row: table.sizes[row, 0] / table.sizes[row, 1])
        resized = zip(in_threads(images.__getitem__, rows), map(tuple, table.sizes[rows]))
        found = progress(self._detect(resized, EVAL_SCORE), desc="Detecting", total=len(rows))
        parts = {}
        for row, ((boxes, scores, labels), _) in zip(rows, found):
            # Rounded here, so that the results file scores exactly as these arrays do.
            xywh, score = to_xywh(boxes).round(3), scores.astype(np.float64).round(8)
            part = Results(np.full(len(score), row), places[labels], xywh, score)
            parts[row] = part.select(part.label >= 0)
        return Results.join([parts[row] for row in sorted(parts)])

    def _load(self, source: Source) -> Resized | ImageError:
        size = self.card.preprocessing.size
        if isinstance(source, np.ndarray):
            own = (source.shape[1], source.shape[0])
            return resize(source, fitted_size(own, size)), own
        try:
            return read_image(source, size)
        except ImageError as error:
            return error

    def _detect(
        self, images: Iterable[Resized], min_score: float
    ) -> Iterator[tuple[Detections, tuple[int, int]]]:
        """Detections and image sizes, in order. Images that share a canvas share a batch."""
        pending, preprocessing = iter(images), self.card.preprocessing
        while chunk := list(islice(pending, 4 * self.batch)):
            groups, found = defaultdict(list), dict[int, Detections]()
            for number, (pixels, _) in enumerate(chunk):
                groups[preprocessing.canvas(pixels.shape[1], pixels.shape[0])].append(number)
            for group in groups.values():
                for start in range(0, len(group), self.batch):
                    numbers = group[start : start + self.batch]
                    batch = preprocessing.stack([chunk[number][0] for number in numbers])
                    found.update(zip(numbers, self.detector.detect(batch, min_score)))
            for number, (pixels, size) in enumerate(chunk):
                boxes, scores, labels = found[number]
                scale = np.array([size[0] / pixels.shape[1], size[1] / pixels.shape[0]] * 2)
                boxes = clip_boxes(boxes * scale, size)
                keep = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
                yield Detections(boxes[keep], scores[keep], labels[keep]), size
