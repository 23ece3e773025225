"""The sheet of suspect labels that an audit writes, and applying the rows that a user accepts."""

import csv
import io
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from detcli.console import printable
from detcli.data.formats.sheet import Numbers, find_sheet
from detcli.data.table import BOX_COLUMNS, Dataset, Table
from detcli.errors import UserError, suggest
from detcli.files import PathLike, without_formulas
from detcli.ops.boxes import clip_boxes, iou, to_xywh

CORNERS = ("x1", "y1", "x2", "y2")
NEW_CORNERS = tuple(f"new_{corner}" for corner in CORNERS)
NEEDED = ("kind", "file", "label", "suggestion", *CORNERS)
COLUMNS = (*NEEDED, "score", "source", *NEW_CORNERS, "split", "judge", "accept")
YES, NO = ("yes", "y", "x", "1", "true"), ("no", "n", "0", "false", "")
TOLERANCE = 0.51  # pixels: a spreadsheet may save whole numbers
SAME_OBJECT = 0.6  # the IoU above which two boxes are on one object
STALE = "The labels have changed since the audit. Delete the row, or run `detcli data audit` again."
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What a spreadsheet reads as a number, date, time or truth value, and saves in another form.
_VALUE = re.compile(rf"(?=.*\d)(?:[\d\W]|e|[ap]m|{_MONTH})++|true|false", re.IGNORECASE)
_SMALL_NUMBER = re.compile(r"0|[1-9][0-9]{0,2}")


class Mistake(StrEnum):
    """What can be wrong with a label."""

    MISSING = "missing box"
    WRONG_CLASS = "wrong class"
    LOOSE = "loose box"
    DUPLICATE = "duplicate"


def as_cell(name: str) -> str:
    """A name as text that a spreadsheet neither runs nor changes. Most names stay as they are."""
    text = printable(name).replace("\n", "\\n")
    is_value = _VALUE.fullmatch(text) and not _SMALL_NUMBER.fullmatch(text)
    if text != text.strip() or text.endswith("'"):
        text = f"'{text}'"
    elif is_value or text.startswith("'"):
        text = f"'{text}"
    return without_formulas(text)


def short_paths(files: Iterable[str], dataset: Dataset) -> list[str]:
    """The files from the dataset's folder on, or from their own common one if they lie apart."""
    paths = [file.replace(os.sep, "/") for file in files]
    shared = os.path.commonprefix([path for path in paths if path])  # noqa: RUF071 (cut at a slash)
    own = f"{(dataset.path if dataset.path.is_dir() else dataset.path.parent).as_posix()}/"
    start = len(own) if shared.startswith(own) else shared.rfind("/") + 1
    return [path[start:] for path in paths]


def sheet_text(rows: Iterable[dict[str, str]]) -> str:
    """Rows of `COLUMNS` as CSV. Excel needs a byte-order mark to read more than ASCII."""
    text = io.StringIO()
    writer = csv.DictWriter(text, COLUMNS, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue() if text.getvalue().isascii() else f"\ufeff{text.getvalue()}"


class Fix(NamedTuple):
    """An accepted row. Names are as the sheet spells them."""

    place: str
    kind: Mistake
    split: str
    file: str
    label: str
    suggestion: str
    box: np.ndarray  # (4,) xyxy: the label's, or the missing one
    new_box: np.ndarray  # where it is to be


def read_fixes(path: PathLike) -> list[Fix]:
    """The accepted rows of a sheet: all of them, if it has no `accept` column."""
    sheet = find_sheet(str(path), lambda columns: set(NEEDED) <= set(columns))
    if sheet is None:
        raise UserError(
            f"{path}: no header with the columns {', '.join(NEEDED)}. Give the CSV file that the "
            "audit's page saved, or its suspects.csv with yes in the accept column."
        )
    for column in COLUMNS:
        if sheet.columns.count(column.replace("_", "")) > 1:
            raise UserError(f"{path}: has two columns called {column}. Delete one.")
    numbers, fixes = Numbers(sheet), []

    def corners(row: dict[str, str], names: Sequence[str], place: str) -> np.ndarray:
        return np.array([numbers.read(row.get(n.replace("_", ""), ""), place, n) for n in names])

    for place, cells in sheet.rows():
        row = dict(zip(sheet.columns, cells))
        answer, name = row.get("accept", "yes").lower(), " ".join(row["kind"].lower().split())
        if answer in NO:
            continue
        if answer not in YES:
            raise UserError(f"{place}: accept is '{row['accept']}'. Write yes or no.")
        if name not in list(Mistake):
            raise UserError(f"{place}: '{row['kind']}' is no kind. {suggest(name, Mistake)}")
        kind, box = Mistake(name), corners(row, CORNERS, place)
        new_box = corners(row, NEW_CORNERS, place) if kind is Mistake.LOOSE else box
        names = row["file"], row["label"], row["suggestion"]
        fixes.append(Fix(place, kind, row.get("split", "").lower(), *names, box, new_box))
    numbers.check()
    if not fixes:
        raise UserError(
            f"{path}: no row is accepted. Accept suspects on the audit's page and save the fixes, "
            "or write yes in the accept column."
        )
    return fixes


def apply_fixes(dataset: Dataset, fixes: Sequence[Fix]) -> tuple[Dataset, Counter[Mistake]]:
    """The corrected dataset, and how many fixes of each kind it took."""
    images, by_split = _Images(dataset), defaultdict(list)
    for fix in fixes:
        split, row = images.find(fix)
        by_split[split].append((fix, row))
    splits, counts = dict(dataset.splits), Counter[Mistake]()
    for split, own in by_split.items():
        edits = _Edits(splits[split])
        counts.update(fix.kind for fix, row in own if edits.take(fix, row))
        splits[split] = edits.applied()
    return replace(dataset, splits=splits), counts


def _plain(cell: str) -> str:
    """A cell without what programs change: its apostrophe, the form of accents and of slashes."""
    return unicodedata.normalize("NFC", cell.removeprefix("'").strip().replace("\\", "/"))


class _Images:
    """A dataset's images by their `file` cells, or by their bare names where those are enough."""

    def __init__(self, dataset: Dataset) -> None:
        self.places = [(s, row) for s, table in dataset.splits.items() for row in range(len(table))]
        files = (file for table in dataset.splits.values() for file in table.files)
        self.by_path, self.by_name = defaultdict(list), defaultdict(list)
        for place, path in zip(self.places, short_paths(files, dataset)):
            self.by_path[cell := as_cell(path)].append(place)
            for name in {_plain(cell), _plain(cell).rpartition("/")[2]}:
                self.by_name[name].append(place)

    def find(self, fix: Fix) -> tuple[str, int]:
        places = self.by_path.get(fix.file) or self.by_name.get(_plain(fix.file), [])
        places = [(split, row) for split, row in places if fix.split in ("", split)]
        if not places:
            where = f"the {fix.split} split" if fix.split else "the dataset"
            raise UserError(f"{fix.place}: {where} has no image '{fix.file}'. {STALE}")
        if len(places) > 1:
            raise UserError(
                f"{fix.place}: {len(places)} images are called '{fix.file}'. Give its folder and "
                "its split, as suspects.csv does."
            )
        return places[0]


class _Edits:
    """The fixes to one table. Each is checked against the labels as they were, in any order."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.classes = {as_cell(name): place for place, name in enumerate(table.classes)}
        self.labels: dict[int, int] = {}  # by the box's row
        self.boxes: dict[int, tuple[float, ...]] = {}
        self.removed: set[int] = set()
        self.added: dict[tuple[int, tuple[float, ...]], int] = {}  # classes, by image and box

    def take(self, fix: Fix, image: int) -> bool:
        """Record a fix. False if it only repeats an earlier one."""
        if fix.kind is Mistake.MISSING:
            box, label = self._new_box(fix, image), self._class(fix.suggestion, "suggestion", fix)
            if any(self.table.label[row] == label for row in self._overlapping(image, fix.box)):
                raise UserError(f"{fix.place}: '{fix.file}' has this box already. {STALE}")
            return _set_once(self.added, (image, box), label, fix)
        rows = self._labels_meant(fix, image)
        if fix.kind is Mistake.WRONG_CLASS:
            label = self._class(fix.suggestion, "suggestion", fix)
            return _set_once(self.labels, rows[0], label, fix)
        if fix.kind is Mistake.LOOSE:
            return _set_once(self.boxes, rows[0], self._new_box(fix, image), fix)
        rows = [row for row in rows if row not in self.removed]
        if not rows or not self._overlapping(image, fix.box) - self.removed - {rows[-1]}:
            raise UserError(f"{fix.place}: this box of '{fix.file}' has no duplicate. {STALE}")
        self.removed.add(rows[-1])
        return True

    def applied(self) -> Table:
        table, added = self.table, list(self.added)
        xywh = to_xywh(np.reshape([box for _, box in added], (-1, 4)))
        ordinary = np.zeros(len(added), bool)
        new = (
            np.array([image for image, _ in added], np.int64),
            np.array(list(self.added.values()), np.int64),
            xywh,
            xywh[:, 2:].prod(1),
            ordinary,
            ordinary,
        )
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(table, name), values])
            for name, values in zip(BOX_COLUMNS, new)
        }
        table, moved = replace(table, **columns), list(self.boxes)
        table.label[list(self.labels)] = list(self.labels.values())
        table.xywh[moved] = to_xywh(np.reshape(list(self.boxes.values()), (-1, 4)))
        table.area[moved] = table.xywh[moved, 2:].prod(1)
        order = np.argsort(table.image, kind="stable")
        return table.select_boxes(order[~np.isin(order, list(self.removed))])

    def _class(self, cell: str, column: str, fix: Fix) -> int:
        if cell in self.classes:
            return self.classes[cell]
        places = [place for own, place in self.classes.items() if _plain(own) == _plain(cell)]
        if len(places) != 1:
            hint = suggest(cell, self.classes)
            raise UserError(f"{fix.place}: the {column} '{cell}' is no class of the data. {hint}")
        return places[0]

    def _new_box(self, fix: Fix, image: int) -> tuple[float, ...]:
        box = clip_boxes(fix.new_box, self.table.sizes[image])
        if (box[2:] <= box[:2]).any():
            raise UserError(
                f"{fix.place}: the new box has no area in '{fix.file}'. Give x1 < x2 and y1 < y2, "
                "in pixels of its {}x{}.".format(*self.table.sizes[image])
            )
        return tuple(box.tolist())

    def _labels_meant(self, fix: Fix, image: int) -> list[int]:
        """The row of the box that a fix names, or the rows of several equal ones."""
        table, rows = self.table, self.table.rows(image)
        distances = np.abs(table.clipped[rows] - fix.box).max(1)
        distances[table.label[rows] != self._class(fix.label, "label", fix)] = np.inf
        if distances.min(initial=np.inf) > TOLERANCE:
            box = "[{:g}, {:g}, {:g}, {:g}]".format(*fix.box)
            raise UserError(f"{fix.place}: '{fix.file}' has no '{fix.label}' at {box}. {STALE}")
        return (rows.start + np.flatnonzero(distances == distances.min())).tolist()

    def _overlapping(self, image: int, box: np.ndarray) -> set[int]:
        rows = self.table.rows(image)
        overlaps = iou(self.table.clipped[rows], box)
        return set((rows.start + np.flatnonzero(overlaps > SAME_OBJECT)).tolist())


def _set_once(values: dict[Any, Any], key: object, value: object, fix: Fix) -> bool:
    is_new = key not in values
    if values.setdefault(key, value) != value:
        raise UserError(f"{fix.place}: an earlier row fixes this box in another way. Delete one.")
    return is_new
