"""What readers share: collecting rows into tables, and reading numbers as people write them."""

import math
from collections.abc import Hashable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from detcli.data.formats.shapes import Box, joined_box
from detcli.data.table import Problems, Table, default_ids, text_column
from detcli.data.tree import Tree, folder_of, name_of, stem_key
from detcli.errors import UserError
from detcli.ops.boxes import to_xywh


class Status(IntEnum):
    """What the files say of an image. `unlabelled.py` draws the conclusions."""

    LABELLED = 0  # even if with no box
    LISTED = 1  # a list of a split's images names it, and it has no label file
    NO_FILE = 2  # it only lies among the others
    UNLABELLED = 3  # the format says that nobody has labelled it
    NOTHING_FOUND = 4  # a model found nothing in it, and nobody has checked that


class Labels(NamedTuple):
    """One split as its label files give it, before any image is opened.

    `table.sizes` is 0 and `table.area` NaN where the files give none. With `normalised`, boxes
    are shares of the upright image.
    """

    split: str | None
    table: Table
    normalised: bool = False
    status: np.ndarray | None = None  # (N,) of `Status`; None if all are labelled

    def select_images(self, keep: np.ndarray) -> "Labels":
        """The images that the (N,) mask `keep` picks."""
        status = None if self.status is None else self.status[keep]
        return self._replace(table=self.table.select_images(keep), status=status)


class Builder:
    """Collects images and boxes for formats that name each box's class."""

    def __init__(self, tree: Tree, problems: Problems, classes: Iterable[str] = ()) -> None:
        self.tree = tree
        self.problems = problems
        self.declared = list(dict.fromkeys(classes))
        self.images: list[tuple[str, str, str, str | None, float, float]] = []
        self.boxes: list[tuple[float, ...]] = []
        self.index = {name: place for place, name in enumerate(self.declared)}
        self._spellings = {normalize("NFC", name): name for name in self.declared}
        self._status: list[Status] = []
        self._regions: list[tuple[float, ...]] = []
        self._groups: dict[Hashable, int] = {}
        self._numbered: int | None = None

    def add_image(
        self,
        name: str,
        source: str,
        split: str | None,
        size: tuple[float, float] = (0, 0),
        file: str | None = None,
        status: Status = Status.LABELLED,
    ) -> int:
        """Add an image and return its row. Without `file`, it is looked for by `name`."""
        name = name.replace("\\", "/")
        if file is None:
            file = self.tree.find_image(name, source, split)
        if not (0 <= size[0] < 2**31 and 0 <= size[1] < 2**31):
            raise UserError(f"{source}: the size of '{name}' is {size[0]:g} x {size[1]:g}.")
        self.images.append((name, file, source, split or self.tree.split_of(file), *size))
        self._status.append(status)
        return len(self.images) - 1

    def add_box(
        self,
        image: int,
        label: str,
        box: Box,
        crowd: bool = False,
        difficult: bool = False,
        group: Hashable = None,
    ) -> None:
        """Add an `xyxy` box to the image at row `image`.

        An image's shapes of one class and one `group` are parts of one object, and give one box.
        """
        if not (label := label.strip()):
            raise UserError(f"{self.images[image][2]}: an object has no class name.")
        if (place := self.index.get(label)) is None:
            # An accent may be typed as one character or as two; the first spelling stays.
            label = self._spellings.setdefault(normalize("NFC", label), label)
            place = self.index.setdefault(label, len(self.index))
        row = len(self.boxes)
        if group is not None:
            row = self._groups.setdefault((image, place, group), row)
        if row == len(self.boxes):
            self.boxes.append((image, place, *box, crowd, difficult))
        else:
            *other, was_crowd, was_difficult = self.boxes[row][2:]
            marks = (crowd or was_crowd, difficult or was_difficult)
            self.boxes[row] = (image, place, *joined_box(other, box), *marks)

    def add_ignored_region(self, image: int, box: Box) -> None:
        """Add an `xyxy` region in which every class is ignored. It adds no class and no box."""
        self._regions.append((image, *joined_box(box)))

    def skip_shape(self, source: str, kind: str) -> None:
        """Note a shape that has no box, such as a point."""
        self.problems.add("shapes without a box", source, f"a '{kind}' shape was left out")

    def add_unlabelled_images(self, status: Status = Status.NO_FILE) -> None:
        """Add the images that no label names. `unlabelled.py` decides which are background."""
        known = {image[1] for image in self.images}
        splits = {folder_of(image[1]): image[3] for image in self.images}
        rest = [file for file in self.tree.images if file not in known]
        # A namesake of a missing image is its mask or its converted copy, and so no background.
        missing = {stem_key(name) for name, file, *_ in self.images if not file}
        rest = [f for f in rest if f not in self.tree.masks and stem_key(f) not in missing]
        for file in rest:
            if folder_of(file) in splits:
                self.add_image(name_of(file), file, splits[folder_of(file)], (0, 0), file, status)
        self._numbered = len(self.images)  # a stray logo must not change the ids of the rest
        if status == Status.NO_FILE and (apart := [f for f in rest if folder_of(f) not in splits]):
            stems = {(stem_key(file), self.tree.split_of(file)) for file in known}
            for file in apart:
                if (stem_key(file), self.tree.split_of(file)) not in stems:  # else a preview
                    self.add_image(name_of(file), file, None, (0, 0), file, status)

    def finish(self, normalised: bool = False, first_id: int = 1) -> list[Labels]:
        """One table per split. Classes that no list declares follow in sorted order."""
        if not self.images:
            return []
        names, files, sources, splits, widths, heights = zip(*self.images)
        rows = np.array(self.boxes, np.float64).reshape(-1, 8)
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        regions = np.array(sorted(self._regions), np.float64).reshape(-1, 5)
        classes = self.declared + sorted(self.index.keys() - self.declared)
        places = np.argsort([self.index[name] for name in classes])
        ids = default_ids(names[: self._numbered])
        table = Table(
            classes=classes,
            category_ids=list(range(first_id, first_id + len(classes))),
            names=text_column(names),
            files=text_column(files),
            sources=text_column(sources),
            ids=np.r_[ids, ids.max(initial=0) + 1 + np.arange(len(names) - len(ids))],
            sizes=np.array([widths, heights]).T.round().astype(np.int64),
            image=rows[:, 0].astype(np.int64),
            label=places[rows[:, 1].astype(np.int64)].astype(np.int64),
            xywh=to_xywh(rows[:, 2:6]),
            area=np.full(len(rows), np.nan),
            crowd=rows[:, 6] > 0,
            difficult=rows[:, 7] > 0,
            marks=np.zeros(len(names), np.int64),
            sealed=np.zeros(len(names), bool),
            region_image=regions[:, 0].astype(np.int64),
            region_xywh=to_xywh(regions[:, 1:]),
        )
        return by_split(Labels(None, table, normalised, np.array(self._status)), splits)


def by_split(labels: Labels, splits: Sequence[str | None]) -> list[Labels]:
    """The labels of each split, given the split of each image."""
    return [
        labels.select_images(np.array([s == split for s in splits]))._replace(split=split)
        for split in dict.fromkeys(splits)
    ]


def number(text: str | None, place: str, what: str) -> float:
    """A finite number, written with a decimal point or a decimal comma."""
    try:
        if math.isfinite(value := float((text or "").replace(",", "."))):
            return value
    except ValueError:
        pass
    found = f"is '{text.strip()[:40]}', not a number" if text and text.strip() else "is missing"
    raise UserError(f"{place}: {what} {found}.")


def flag(text: str | None, place: str, what: str) -> bool:
    """A yes-or-no field. Empty and unknown (-1, `Unspecified`) mean no."""
    word = (text or "").strip().lower()
    if word in ("true", "yes", "false", "no", "", "unspecified"):
        return word in ("true", "yes")
    return number(word, place, what) > 0
