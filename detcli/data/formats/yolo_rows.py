"""The rows of YOLO label files: a class, then a box, a polygon, or a box and more.

A row does not say which it is, so the values of the whole dataset decide.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from detcli.data.formats.builder import number
from detcli.data.formats.shapes import bounding_box
from detcli.errors import UserError
from detcli.files import read_text

Row = tuple[float, ...]  # the class index, then `xyxy` shares of the image
Scored = tuple[int, list[float]]  # a row's place among its file's rows, and its five values
SAMPLED = 200  # files from which long rows are judged
SLACK = 0.02  # of the image, by which a box may pass its edge and a keypoint its box
MOST = 0.9  # of the rows or keypoints, that must agree with a reading


def read_rows(source: str, classes: int, box_first: bool) -> tuple[list[Row], list[Scored]]:
    """A file's boxes. Those with a fifth value are placeholders, until `scored_boxes` has seen all.

    With `box_first`, whatever follows the box is left out.
    """
    rows: list[Row] = []
    scored = []
    for line, row in _numbers(source):
        if len(row) > 5 and (box_first or _has_seen_keypoint(row)):
            row = row[:5]
        label, values = row[0], row[1:]
        if len(values) == 5 and math.isfinite(sum(values)):
            scored.append((len(rows), values))
            values = values[1:4] + values[1:2]  # these are shares, whichever is the score
        if len(values) < 4 or len(values) % 2:
            cause = (
                f"has {len(row)} values; expected 'class cx cy w h', or a class and a polygon. "
                "Keypoints need kpt_shape in data.yaml, and a polygon can have no score"
            )
        elif not (math.isfinite(sum(row)) and min(values) >= -1 and max(values) <= 2):
            cause = "has coordinates outside 0 to 1; YOLO gives shares of the image, not pixels"
        elif not (0 <= label < classes and label.is_integer()):
            cause = f"has the class {label:g}, but the class names are numbered 0 to {classes - 1}"
        elif len(values) > 4:
            rows.append((label, *bounding_box(values[0::2], values[1::2])))
            continue
        else:
            x, y, width, height = values
            rows.append((label, x - width / 2, y - height / 2, x + width / 2, y + height / 2))
            continue
        raise UserError(f"{source}, line {line}: the row {cause}.")
    return rows, scored


def scored_boxes(values: np.ndarray, source: str) -> tuple[np.ndarray, str]:
    """The `xyxy` boxes (M, 4) in rows of five values (M, 5), and where the fifth stands.

    The reading that puts more boxes inside their images is taken.
    """
    last = (_fits(values[:, :4]) & (values[:, 4] >= 0)).mean()
    second = (_fits(values[:, 1:]) & (values[:, 0] >= 0)).mean()
    if last == second or max(last, second) < 0.5:
        how = "either way" if last >= 0.5 else "neither way"
        raise UserError(
            f"{source}: rows of six values could be 'class cx cy w h score' or 'class score cx cy "
            f"w h', and the boxes fit their images {how}. Remove the score column."
        )
    boxes = values[:, :4] if last > second else values[:, 1:]
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    return np.hstack([centres - halves, centres + halves]), "last" if last > second else "second"


def starts_with_box(sources: Sequence[str]) -> bool:
    """Whether rows that are all of one length hold a box and more, and not a polygon."""
    rows: list[list[float]] = []
    for source in sources[:: len(sources) // SAMPLED + 1]:
        for _, row in _numbers(source):
            if len(row) < 7 or (rows and len(row) - 1 != len(rows[0])):
                return False
            rows.append(row[1:])
    values = np.array(rows)
    if not rows or not np.isfinite(values).all() or _fits(values[:, :4]).mean() < MOST:
        return False
    boxes, rest = values[:, :4], values[:, 4:]
    if rest.shape[1] == 2 and (rest[:, 1] >= 1).all() and not (rest[:, 1] % 1).any():
        return True  # a tracker's score and id
    if rest.shape[1] == 4 and np.allclose(
        boxes[:, :2] + rest[:, :2], boxes[:, 2:] + rest[:, 2:], atol=1e-3
    ):
        return False  # the corners of a turned rectangle
    for numbers in (3, 2):
        if rest.shape[1] % numbers == 0:
            points = rest.reshape(len(rows), -1, numbers)
            if _inside(points[..., :2], boxes).mean() < MOST:
                continue
            if rest.shape[1] % 2 or (numbers == 3 and np.isin(points[..., 2], (0, 1, 2)).all()):
                return True
            raise UserError(
                f"{sources[0]}: the rows could be a polygon, or a box and {points.shape[1]} "
                f"keypoints. Say which in data.yaml: 'kpt_shape: [{points.shape[1]}, {numbers}]' "
                "for keypoints, or 'task: segment' for polygons."
            )
    return False


def _has_seen_keypoint(row: list[float]) -> bool:
    """Keypoints come with a flag of 0, 1 or 2, and no polygon has a coordinate of 2."""
    return len(row) % 3 == 2 and 2 in row[7::3] and set(row[7::3]) <= {0, 1, 2}


def _fits(boxes: np.ndarray) -> np.ndarray:
    """(M,) the `cx cy w h` boxes (M, 4) that lie in their image."""
    reach = np.abs(boxes[:, :2] - 0.5) + boxes[:, 2:] / 2
    return (reach <= 0.5 + SLACK).all(1) & (boxes[:, 2:] >= 0).all(1)


def _inside(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """(M, K) the points (M, K, 2) that lie in their `cx cy w h` box, or are absent at (0, 0)."""
    near = np.abs(points - boxes[:, None, :2]) <= boxes[:, None, 2:] / 2 + SLACK
    return near.all(2) | (points <= 0).all(2)


def _numbers(source: str) -> Iterator[tuple[int, list[float]]]:
    """Each row's line and values."""
    for line, text in enumerate(read_text(source).splitlines() if source else (), start=1):
        try:
            row = list(map(float, text.split()))
        except ValueError:
            row = _unusual_row(text, f"{source}, line {line}")
        if row:
            yield line, row


def _unusual_row(text: str, place: str) -> list[float]:
    """A row with a comment, decimal commas, or commas or semicolons between its values."""
    text = text.partition("#")[0].replace(";", " ").replace(", ", " ")
    fields = text.split()
    if len(fields) == 1 and "." in text:
        fields = text.strip().split(",")
    named = len(fields) in (9, 10) and fields[8][:1].isalpha()
    if named or text.startswith(("imagesource:", "gsd:")):
        raise UserError(
            f"{place}: four corners and a class name are the DOTA format, but other rows are "
            "YOLO. Keep one format in a dataset."
        )
    return [number(field, place, "a value") for field in fields]
