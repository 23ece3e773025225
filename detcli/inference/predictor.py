"""Images in, detections out, in pixels of the upright image."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from detcli.console import progress
from detcli.data.cache import ImageCache
from detcli.data.classes import model_to_table
from detcli.data.images import ImageError, read_image
from detcli.data.tiles import windows
from detcli.errors import UserError
from detcli.inference.card import Card
from detcli.inference.detections import Detections, Detects, Prediction
from detcli.inference.inputs import Page, Source, expand
from detcli.inference.video import Frame, Video
from detcli.metrics.results import Results
from detcli.ops.boxes import to_xywh
from detcli.parallel import ahead, in_threads

EVAL_SCORE = 0.001


class Views(NamedTuple):
    """What the model is shown of one image: all of it, and then any tiles."""

    pixels: list[np.ndarray]  # the first at the model's size; tiles are resized in their batch
    windows: np.ndarray  # (K, 4) xyxy: where each lies in the image
    file: str | None = None
    frame: Frame | None = None
    page: int | None = None


class Predictor:
    """A model that is ready to run."""

    def __init__(self, detector: Detects, card: Card, batch: int = 1) -> None:
        self.detector, self.card, self.batch = detector, card, batch

    @property
    def classes(self) -> list[str]:
        """The names of the classes that it finds."""
        return self.card.classes

    def predict(self, images: Any, score: float | None = None) -> list[Prediction]:
        """Detect in files, folders, globs, arrays or Pillow images; one prediction per image.

        `score` is the lowest calibrated score to keep; by default, that of best F1.
        """
        found = self.stream(list(images) if isinstance(images, Iterator) else images, score)
        return [prediction.without_pixels() for prediction in found]

    def stream(
        self,
        images: Any,
        score: float | None = None,
        on_error: Callable[[ImageError], None] | None = None,
    ) -> Iterator[Prediction]:
        """`predict`, one image or frame at a time. With `on_error`, unreadable files go to it."""
        if isinstance(images, Iterable) and not isinstance(images, Sized):
            # A generator may be endless or live, so each item is answered before the next is taken.
            for item in images:
                yield from self.stream(item, score, on_error)
            return
        calibration, sources = self.card.calibration, expand(images, self.card.preprocessing.rule)
        threshold = calibration.threshold if score is None else score
        if not 0 <= threshold <= 1:
            raise UserError(f"The score threshold must lie between 0 and 1, not {threshold}.")

        def readable() -> Iterator[Views]:
            for loaded in self._load_all(sources):
                if isinstance(loaded, Views):
                    yield loaded
                elif on_error is None:
                    raise loaded
                else:
                    on_error(loaded)

        live = any(isinstance(source, Video) and source.live for source in sources)
        lowest = max(calibration.invert(threshold), 1e-6)
        for views, (boxes, scores, labels) in self._detect(readable(), lowest, live):
            names, size = [self.classes[n] for n in labels.tolist()], views.windows[0, 2:].tolist()
            calibrated = calibration.apply(scores)
            width, height = size
            yield Prediction(
                views.file, width, height, boxes, calibrated, names, views.frame, views.page
            )

    def results(self, images: ImageCache, rows: Sequence[int] | None = None) -> Results:
        """Raw detections down to 0.001 on a table's images, in the table's classes."""
        table, preprocessing = images.table, self.card.preprocessing
        places = np.array(model_to_table(self.classes, table))

        def load(row: int) -> Views:
            whole = windows(table.sizes[row].tolist(), preprocessing.tile)
            if len(whole) == 1 and (pixels := images.in_memory(row)) is not None:
                return Views([pixels], whole)
            return self._load(table.files[row])

        # Images of one shape follow each other, so that batches are full.
        chosen = range(len(table)) if rows is None else rows
        rows = sorted(chosen, key=lambda row: table.sizes[row, 0] / table.sizes[row, 1])
        found = self._detect(in_threads(load, rows), EVAL_SCORE)
        parts = {}
        for (_, (boxes, scores, labels)), row in zip(
            progress(found, desc="Detecting", total=len(rows)), rows
        ):
            # Rounded here, so that the results file scores exactly as these arrays do.
            xywh, score = to_xywh(boxes).round(3), scores.astype(np.float64).round(8)
            part = Results(np.full(len(score), row), places[labels], xywh, score)
            parts[row] = part.select(part.label >= 0)
        return Results.join([parts[row] for row in sorted(parts)])

    def _load_all(self, sources: list[Source]) -> Iterator[Views | ImageError]:
        """Decoding runs ahead of the model, in other threads."""
        for video, images in groupby(sources, lambda s: s if isinstance(s, Video) else None):
            if not isinstance(video, Video):
                mapper: Any = in_threads if len(sources) > 1 else map
                yield from mapper(ImageError.returned(self._load), images)
                continue
            frames = (
                self._views(f.pixels)._replace(file=str(video), frame=f) for f in video.frames()
            )
            try:
                yield from ahead(frames, 1 if video.live else 2 * self.batch)
            except ImageError as error:
                yield error

    def _load(self, source: str | Page | np.ndarray) -> Views:
        preprocessing = self.card.preprocessing
        if isinstance(source, np.ndarray):
            return self._views(source)
        file, page = source if isinstance(source, Page) else (source, None)
        if preprocessing.tile:
            views = self._views(read_image(file, None, preprocessing.rule, page or 0)[0])
        else:
            pixels, size = preprocessing.read(file, page or 0)
            views = Views([pixels], windows(size, 0))
        return views._replace(file=file, page=page)

    def _views(self, pixels: np.ndarray) -> Views:
        preprocessing = self.card.preprocessing
        frames = windows((pixels.shape[1], pixels.shape[0]), preprocessing.tile)
        tiles = [pixels[y1:y2, x1:x2] for x1, y1, x2, y2 in frames[1:].tolist()]
        return Views([preprocessing.resized(pixels), *tiles], frames)

    def _detect(
        self, images: Iterable[Views], min_score: float, at_once: bool = False
    ) -> Iterator[tuple[Views, Detections]]:
        """Each image with its detections, in order. `at_once` waits for no batch to fill."""
        chunk: list[Views] = []
        for views in images:
            chunk.append(views)
            # Frames share a size, so one batch of them is enough; and they are large.
            room = 1 if at_once else self.batch * (1 if views.frame else 4)
            if sum(len(image.pixels) for image in chunk) >= room:
                yield from self._detect_chunk(chunk, min_score)
                chunk = []
        yield from self._detect_chunk(chunk, min_score)

    def _detect_chunk(
        self, chunk: list[Views], min_score: float
    ) -> Iterator[tuple[Views, Detections]]:
        """Views of one letterbox size share a batch."""
        preprocessing, flat = self.card.preprocessing, [p for views in chunk for p in views.pixels]
        frames = [frame for views in chunk for frame in views.windows.tolist()]
        sizes = [preprocessing.fitted(x2 - x1, y2 - y1) for x1, y1, x2, y2 in frames]
        groups, found = defaultdict(list), dict[int, Detections]()
        for number, size in enumerate(sizes):
            groups[preprocessing.letterbox_size(*size)].append(number)
        for group in groups.values():
            for start in range(0, len(group), self.batch):
                numbers = group[start : start + self.batch]
                batch = preprocessing.letterbox(
                    [preprocessing.resized(flat[n], sizes[n]) for n in numbers]
                )
                for n, own in zip(numbers, self.detector.detect(batch, min_score)):
                    found[n] = _in_image(own, sizes[n], frames[n])
        in_order = (found[number] for number in range(len(flat)))
        for views in chunk:
            parts = list(islice(in_order, len(views.pixels)))
            if len(parts) == 1:
                yield views, parts[0]
            else:
                from detcli.inference.merging import merge_tiles  # numba is slow to import

                yield views, merge_tiles(parts, views.windows)


def _in_image(found: Detections, size: tuple[int, int], window: list[int]) -> Detections:
    """Detections on a window that was resized to `size`, in the image's own pixels."""
    low, high = np.array(window[:2] * 2), np.array(window[2:] * 2)
    boxes = (found.boxes * ((high - low) / (size * 2)) + low).clip(low, high)
    keep = (boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1])
    return Detections(boxes[keep], found.scores[keep], found.labels[keep])
