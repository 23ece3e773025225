"""What a model finds, and what a user gets."""

import base64
import html
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from detcli.data.images import encode_image, fitted_size, read_image, resize
from detcli.drawing.boxes import class_colour, draw_boxes, write_picture
from detcli.errors import UserError
from detcli.files import PathLike, csv_lines, write_file
from detcli.inference.inputs import Source, as_file
from detcli.inference.selection import Names, class_indices
from detcli.inference.video import Frame, Video
from detcli.tracking.tracker import Step

COLUMNS = ("file", "page", "frame", "seconds", "track", "label", "score", "x1", "y1", "x2", "y2")
PREVIEW_SIDE, PREVIEWS = 960, 8  # what a notebook shows at most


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


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """One image's detections, best first. `file` is None for an image given in memory."""

    file: str | None
    width: int
    height: int
    boxes: np.ndarray  # (D, 4) xyxy pixels of the upright image
    scores: np.ndarray  # (D,) calibrated
    indices: np.ndarray  # (D,) into `classes`
    classes: Sequence[str]  # all of the model's
    source: Source
    frame: Frame | None = None  # if the image is one of a video
    page: int | None = None  # from 0, if the image is one of a TIFF's several
    tracks: np.ndarray | None = None  # (D,) ids, if objects are tracked
    step: Step | None = None  # what this frame did to all the tracks, for counting

    def __len__(self) -> int:
        return len(self.scores)

    def __repr__(self) -> str:
        frame = f", frame={self.frame.number}" if self.frame else ""
        return f"Prediction(file={self.file!r}{frame}, counts={dict(self.counts())})"

    @cached_property
    def labels(self) -> list[str]:
        """Each detection's class name."""
        return [self.classes[index] for index in self.indices.tolist()]

    @property
    def is_trackable(self) -> bool:
        """Whether it may be a frame: of a video, or given in memory."""
        return self.frame is not None or self.file is None

    def select(self, keep: Any) -> "Prediction":
        """The detections that a mask, an index array or a slice picks."""
        tracks = None if self.tracks is None else self.tracks[keep]
        boxes, scores, indices = self.boxes[keep], self.scores[keep], self.indices[keep]
        return replace(self, boxes=boxes, scores=scores, indices=indices, tracks=tracks)

    def filter(self, classes: Names | None = None, score: float = 0) -> "Prediction":
        """The detections of these `classes` that reach this `score`."""
        keep = self.scores >= score
        if classes is not None:
            keep &= np.isin(self.indices, class_indices(classes, self.classes))
        return self.select(keep)

    def counts(self) -> Counter[str]:
        """The number of detections of each class."""
        return Counter(self.labels)

    def rows(self) -> list[dict[str, Any]]:
        """A flat dict per detection, as `pandas.DataFrame` takes. Of `COLUMNS`, it has those that
        apply."""
        rows = self._detections()
        corners = [dict(zip(COLUMNS[-4:], row.pop("box"))) for row in rows]
        return [self._place() | row | box for row, box in zip(rows, corners)]

    def to_json(self) -> dict[str, Any]:
        """Its entry in `predict --json`."""
        size = {"width": self.width, "height": self.height}
        return {**self._place(), **size, "detections": self._detections()}

    def image(self) -> np.ndarray:
        """The upright image (H, W, 3) as uint8 RGB. That of a file is read again."""
        if isinstance(self.source, np.ndarray):
            return self.source
        if isinstance(self.source, Video):
            assert self.frame
            kept = self.frame.pixels
            return kept if kept.size else self.source.picture(self.frame.number)
        with as_file(self.source) as (file, page):
            return read_image(file, page=page)[0]

    def draw(self, image: np.ndarray | None = None) -> np.ndarray:
        """A copy of its `image` (H, W, 3) uint8 RGB with the boxes on it, a colour for each class
        or each track."""
        if self.tracks is None:
            captions = [f"{name} {score:.2f}" for name, score in zip(self.labels, self.scores)]
            colours = self.indices.tolist()
        else:
            colours = self.tracks.tolist()
            captions = [f"{name} #{track}" for name, track in zip(self.labels, colours)]
        pixels = self.image() if image is None else image
        return draw_boxes(pixels, self.boxes, captions, list(map(class_colour, colours)))

    def save(self, path: PathLike) -> None:
        """Write the drawn image to a .jpg or .png file, or the rows to a .csv file."""
        suffix = Path(path).suffix.lower()
        if suffix == ".csv":
            Predictions([self]).save(path)
        elif suffix in (".jpg", ".jpeg", ".png"):
            write_picture(Path(path).expanduser(), self.draw())
        else:
            raise UserError(f"{path}: a prediction is saved as .jpg, .png or .csv.")

    def csv_lines(self) -> bytes:
        """Its `rows`, to stand under a header of all the `COLUMNS`."""
        return csv_lines(map(row.get, COLUMNS) for row in self.rows())

    def without_pixels(self) -> "Prediction":
        """The prediction without its frame's picture, so that a whole video's fit in memory."""
        if self.frame is None:
            return self
        frame = self.frame._replace(pixels=self.frame.pixels[:0].copy())
        return replace(self, frame=frame, step=None)

    def _repr_jpeg_(self) -> bytes:
        drawn, side = self.draw(), min(max(self.width, self.height), PREVIEW_SIDE)
        return encode_image(resize(drawn, fitted_size((self.width, self.height), side)))

    def _place(self) -> dict[str, Any]:
        if self.frame:
            return {"file": self.file, "frame": self.frame.number, "seconds": self.frame.seconds}
        return {"file": self.file} | ({} if self.page is None else {"page": self.page})

    def _detections(self) -> list[dict[str, Any]]:
        rows = zip(self.labels, self.scores.round(6).tolist(), self.boxes.round(2).tolist())
        detections = [{"label": label, "score": score, "box": box} for label, score, box in rows]
        if self.tracks is None:
            return detections
        return [row | {"track": track} for row, track in zip(detections, self.tracks.tolist())]


class Predictions(list[Prediction]):
    """A list with a prediction for each image."""

    def filter(self, classes: Names | None = None, score: float = 0) -> "Predictions":
        """Each prediction's detections of these `classes` that reach this `score`."""
        return Predictions(prediction.filter(classes, score) for prediction in self)

    def counts(self) -> Counter[str]:
        """The number of detections of each class."""
        return Counter(name for prediction in self for name in prediction.labels)

    def rows(self) -> list[dict[str, Any]]:
        """A flat dict per detection, as `pandas.DataFrame` takes."""
        return [row for prediction in self for row in prediction.rows()]

    def save(self, path: PathLike) -> None:
        """Write the rows to a .csv file."""
        if Path(path).suffix.lower() != ".csv":
            raise UserError(f"{path}: a list is saved as .csv. For pictures, save each prediction.")
        lines = b"".join(prediction.csv_lines() for prediction in self)
        write_file(Path(path).expanduser(), csv_lines([COLUMNS]) + lines)

    def _repr_html_(self) -> str:
        figure = '<figure><img src="data:image/jpeg;base64,{}"><figcaption>{}</figcaption></figure>'
        figures = [
            figure.format(base64.b64encode(shown._repr_jpeg_()).decode(), html.escape(repr(shown)))
            for shown in self[:PREVIEWS]
        ]
        more = f"<p>and {len(self) - PREVIEWS:,} more</p>" if len(self) > PREVIEWS else ""
        return "".join(figures) + more
