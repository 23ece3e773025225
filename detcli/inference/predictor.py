"""Images in, detections out, in pixels of the upright image."""

import threading
from collections import defaultdict
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import chain, groupby, islice
from typing import Any, NamedTuple

import numpy as np

from detcli.console import progress
from detcli.data.cache import ImageCache
from detcli.data.classes import model_to_table
from detcli.data.images import ImageError, read_image
from detcli.data.tiles import windows
from detcli.errors import UserError
from detcli.inference.card import Card
from detcli.inference.detections import Detections, Detects, Prediction, Predictions
from detcli.inference.following import Following
from detcli.inference.inputs import Page, Source, Still, as_file, expand, is_generator
from detcli.inference.selection import Names, Score, Selection, select_thresholds, stored_fronts
from detcli.inference.video import Frame, Video
from detcli.metrics.results import Results
from detcli.metrics.thresholds import Front
from detcli.ops.boxes import to_xywh
from detcli.parallel import ahead, in_threads
from detcli.tracking.tracker import WEAK_SCORE

EVAL_SCORE = 0.001


class Views(NamedTuple):
    """What the model is shown of one image: all of it, and then any tiles."""

    pixels: list[np.ndarray]  # the first at the model's size; tiles are resized in their batch
    windows: np.ndarray  # (K, 4) xyxy: where each lies in the image
    source: Source
    frame: Frame | None = None


class Predictor:
    """A model that is ready to run. Several threads may call it at once."""

    def __init__(self, detector: Detects, card: Card, batch: int = 1) -> None:
        self.detector, self.card, self.batch = detector, card, batch
        # What `recall` and `precision` choose from. `load` also looks in a run's folder for them.
        self.fronts: Callable[[], Mapping[str, Front]] = partial(stored_fronts, card)
        self._running = threading.Lock()  # not every runtime can take two calls at once

    @property
    def classes(self) -> list[str]:
        """The names of the classes that it finds."""
        return self.card.classes

    def predict(self, images: Any, score: Score = None, **options: Any) -> Predictions:
        """Detect in files, folders, globs, encoded bytes, arrays or Pillow images; one prediction
        per image. The `options` are those of `stream`."""
        listed = list(images) if is_generator(images) else images
        return Predictions(p.without_pixels() for p in self.stream(listed, score, **options))

    def stream(
        self,
        images: Any,
        score: Score = None,
        on_error: Callable[[ImageError], None] | None = None,
        *,
        recall: float | None = None,
        precision: float | None = None,
        classes: Names | None = None,
        every: int = 1,
        track: bool = False,
        stop: threading.Event | None = None,
    ) -> Generator[Prediction, None, None]:
        """`predict`, one image or frame at a time. With `on_error`, unreadable files go to it.

        `score` is the lowest calibrated score to keep, or one per class name; by default, that of
        best F1. `recall` or `precision` picks each class's own. Of a video, `every` Nth frame is
        used. `track` follows objects through each video, and through images in memory as if they
        were one. `stop` ends the wait for a network stream.
        """
        thresholds = self.selection(score, recall, precision, classes).thresholds
        if every < 1:
            raise UserError(f"--every must be 1 or more, not {every}.")
        lowest = min(thresholds.min(), WEAK_SCORE) if track else thresholds.min()
        # A little lower, as runtimes round and compare in their own ways. The exact cut is below.
        floor = max(0.99 * self.card.calibration.invert(lowest), 1e-6)
        if self.card.preprocessing.tile:  # as in `results`: a weak part can complete a cut box
            floor = min(floor, EVAL_SCORE)
        following = Following()
        # A generator may be endless or live, so each item is answered before the next is taken.
        for item in images if is_generator(images) else [images]:
            sources = expand(item, self.card.preprocessing.rule)
            live = any(isinstance(source, Video) and not source.is_file for source in sources)
            with closing(self._readable(sources, on_error, every, stop)) as readable:
                for views, found in self._detect(readable, floor, live):
                    prediction = self._prediction(views, found)
                    needed = thresholds[found.labels]
                    if track and prediction.is_trackable:
                        yield following.tracked(prediction, needed)
                    else:
                        yield prediction.select(prediction.scores >= needed)

    def selection(
        self,
        score: Score = None,
        recall: float | None = None,
        precision: float | None = None,
        classes: Names | None = None,
    ) -> Selection:
        """The threshold that these options give each class, and what it gave on validation."""
        return select_thresholds(self.card, self.fronts, score, recall, precision, classes)

    def results(self, images: ImageCache, rows: Sequence[int] | None = None) -> Results:
        """Raw detections down to 0.001 on a table's images, in the table's classes."""
        table, preprocessing = images.table, self.card.preprocessing
        places = np.array(model_to_table(self.classes, table))

        def load(row: int) -> Views:
            whole = windows(table.sizes[row].tolist(), preprocessing.tile)
            if len(whole) == 1 and (pixels := images.in_memory(row)) is not None:
                return Views([pixels], whole, table.files[row])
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

    def _prediction(self, views: Views, found: Detections) -> Prediction:
        source, (width, height) = views.source, views.windows[0, 2:].tolist()
        file, page = source if isinstance(source, Page) else (source, None)
        return Prediction(
            file=str(file) if isinstance(file, str | Video) else None,
            width=width,
            height=height,
            boxes=found.boxes,
            scores=self.card.calibration.apply(found.scores),
            indices=found.labels,
            classes=self.classes,
            source=source,
            frame=views.frame,
            page=page,
        )

    def _readable(
        self,
        sources: list[Source],
        on_error: Callable[[ImageError], None] | None,
        every: int,
        stop: threading.Event | None,
    ) -> Generator[Views, None, None]:
        """Decoding runs ahead of the model, in other threads."""
        for is_video, group in groupby(sources, lambda source: isinstance(source, Video)):
            if is_video:
                loaded = chain.from_iterable(self._frames(video, every, stop) for video in group)
            else:
                mapper: Any = in_threads if len(sources) > 1 else map
                loaded = mapper(ImageError.returned(self._load), group)
            for views in loaded:
                if isinstance(views, Views):
                    yield views
                elif on_error is None:
                    raise views
                else:
                    on_error(views)

    def _frames(
        self, video: Any, every: int, stop: threading.Event | None
    ) -> Iterator[Views | ImageError]:
        with closing(video.frames(every, stop)) as frames:
            views = (self._views(f.pixels, video)._replace(frame=f) for f in frames)
            try:  # a live frame that was fetched ahead would only grow stale
                yield from ahead(views, 2 * self.batch) if video.is_file else views
            except ImageError as error:
                yield error

    def _load(self, source: Still) -> Views:
        preprocessing = self.card.preprocessing
        if isinstance(source, np.ndarray):
            return self._views(source, source)
        with as_file(source) as (file, page):
            if preprocessing.tile:
                return self._views(read_image(file, None, preprocessing.rule, page)[0], source)
            pixels, size = preprocessing.read(file, page)
        return Views([pixels], windows(size, 0), source)

    def _views(self, pixels: np.ndarray, source: Source) -> Views:
        preprocessing = self.card.preprocessing
        frames = windows((pixels.shape[1], pixels.shape[0]), preprocessing.tile)
        tiles = [pixels[y1:y2, x1:x2] for x1, y1, x2, y2 in frames[1:].tolist()]
        return Views([preprocessing.resized(pixels), *tiles], frames, source)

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
                with self._running:
                    detected = self.detector.detect(batch, min_score)
                for n, own in zip(numbers, detected):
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
