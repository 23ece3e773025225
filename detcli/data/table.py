"""The columnar table that every reader yields, and the dataset that holds one per split."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from detcli.ops.boxes import clip_boxes, to_xyxy

Id = int | str
EVERY_CLASS = -1  # the label of an ignored region in a training sample
SPLITS = ("train", "val", "test")
IMAGE_COLUMNS = ("names", "files", "sources", "ids", "sizes", "marks", "sealed", "model_labelled")
BOX_COLUMNS = ("image", "label", "xywh", "area", "crowd", "difficult")


@dataclass(frozen=True)
class Table:
    """N images and their M boxes. Boxes are sorted by image, and keep file order within one."""

    classes: list[str]
    category_ids: list[Id]  # the user's id of each class
    names: np.ndarray  # (N,) text: each image as the labels name it
    files: np.ndarray  # (N,) text: where it lies; empty if it was not found
    sources: np.ndarray  # (N,) text: the file that holds its labels
    ids: np.ndarray  # (N,) the user's image ids, int64 or text
    sizes: np.ndarray  # (N, 2) int64 width and height of the upright image
    image: np.ndarray  # (M,) int64 row of the box's image
    label: np.ndarray  # (M,) int64 index into `classes`
    xywh: np.ndarray  # (M, 4) float64 pixels, not clipped
    area: np.ndarray  # (M,) float64
    crowd: np.ndarray  # (M,) bool
    difficult: np.ndarray  # (M,) bool
    # What opening the files showed, so that no check has to open them again. Zeros until then.
    marks: np.ndarray  # (N,) int64: equal for copies
    sealed: np.ndarray  # (N,) bool: known to be whole
    # K regions in which every class is ignored, sorted by image. They are no boxes of any class.
    region_image: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))  # (K,)
    region_xywh: np.ndarray = field(default_factory=lambda: np.zeros((0, 4)))  # (K, 4)
    # (N,) bool: a model made its labels, and nobody has checked them. By default, none.
    model_labelled: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    def __post_init__(self) -> None:
        if not len(self.model_labelled):
            object.__setattr__(self, "model_labelled", np.zeros(len(self), bool))

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def starts(self) -> np.ndarray:
        """(N + 1,): image i owns the boxes `starts[i]:starts[i + 1]`."""
        return np.searchsorted(self.image, np.arange(len(self) + 1))

    @cached_property
    def paths(self) -> np.ndarray:
        """`files` as plain bytes. Reading a Python string writes to its reference count, which
        would make each loader process copy the memory that it lies in."""
        return np.array([os.fsencode(file) for file in self.files])

    @cached_property
    def ignored(self) -> np.ndarray:
        """(M,) boxes that the loss and the scorer ignore."""
        return self.crowd | self.difficult

    @cached_property
    def clipped(self) -> np.ndarray:
        """(M, 4) `xyxy` boxes, clipped to their images."""
        return clip_boxes(to_xyxy(self.xywh), self.sizes[self.image])

    @cached_property
    def visible(self) -> np.ndarray:
        """(M,) boxes that have some area inside their image."""
        return (self.clipped[:, 2:] - self.clipped[:, :2]).min(1) > 0

    @property
    def most_boxes(self) -> int:
        """The boxes of the most crowded image."""
        return int(np.diff(self.starts).max())

    @property
    def background(self) -> int:
        """The number of images without a box."""
        return int((np.diff(self.starts) == 0).sum())

    @property
    def images_with_objects(self) -> int:
        """The number of images with a box that is not ignored."""
        return len(np.unique(self.image[~self.ignored]))

    def rows(self, image: int) -> slice:
        """The boxes of one image."""
        return slice(self.starts[image], self.starts[image + 1])

    def class_counts(self) -> np.ndarray:
        """(C,) boxes per class."""
        return np.bincount(self.label, minlength=len(self.classes))

    def classes_in(self, group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct pairs of an image's `group` (N,) and a class in it; ignored boxes aside."""
        pairs = (group[self.image] * len(self.classes) + self.label)[~self.ignored]
        return np.divmod(np.unique(pairs), len(self.classes))

    def images_per_class(self) -> np.ndarray:
        """(C,) the images that hold an object of each class, not counting ignored ones."""
        return np.bincount(self.classes_in(np.arange(len(self)))[1], minlength=len(self.classes))

    def select_boxes(self, keep: np.ndarray) -> "Table":
        """The same images with the boxes that a mask or an index array picks."""
        return replace(self, **{name: getattr(self, name)[keep] for name in BOX_COLUMNS})

    def select_images(self, keep: np.ndarray) -> "Table":
        """The images that the (N,) mask `keep` picks, with their boxes and regions."""
        table, rows = self.select_boxes(keep[self.image]), np.cumsum(keep) - 1
        regions = keep[self.region_image]
        return replace(
            table,
            image=rows[table.image],
            region_image=rows[self.region_image[regions]],
            region_xywh=self.region_xywh[regions],
            **{name: getattr(self, name)[keep] for name in IMAGE_COLUMNS},
        )

    def regions_of(self, image: int) -> np.ndarray:
        """(k, 4) `xyxy` ignored regions of one image, clipped to it."""
        start, stop = np.searchsorted(self.region_image, (image, image + 1))
        return clip_boxes(to_xyxy(self.region_xywh[start:stop]), self.sizes[[image]])

    def regions_as_crowds(
        self, image: np.ndarray | None = None, label: np.ndarray | None = None
    ) -> "Table":
        """The table with each ignored region as one crowd box per class, as COCO would say it.

        Given the `image` and `label` (D,) of some detections, a region is repeated only for the
        classes that were detected in its image, which scores the same.
        """
        if not len(self.region_image):
            return self
        classes = len(self.classes)
        if image is None or label is None:
            pairs = (np.unique(self.region_image)[:, None] * classes + np.arange(classes)).ravel()
        else:
            pairs = np.unique(image * classes + label)
        starts, stops = (np.searchsorted(pairs, (self.region_image + n) * classes) for n in (0, 1))
        owners, labels = np.divmod(
            np.concatenate([pairs[a:b] for a, b in zip(starts, stops)]), classes
        )
        xywh, crowd = np.repeat(self.region_xywh, stops - starts, 0), np.ones(len(owners), bool)
        crowds = (owners, labels, xywh, xywh[:, 2] * xywh[:, 3], crowd, ~crowd)
        columns: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), values])
            for name, values in zip(BOX_COLUMNS, crowds)
        }
        table = replace(
            self, region_image=self.region_image[:0], region_xywh=self.region_xywh[:0], **columns
        )
        return table.select_boxes(np.argsort(table.image, kind="stable"))

    def with_classes(self, classes: list[str], index: Sequence[int] | None = None) -> "Table":
        """The table on another list of classes.

        `index` gives each present class's place in it, or -1 to leave its boxes out; by default
        classes are matched by name. A new class gets a category id that is not in use.
        """
        if index is None:
            places = {name: place for place, name in enumerate(classes)}
            index = [places.get(name, -1) for name in self.classes]
        ids = dict(zip(reversed(index), reversed(self.category_ids)))
        free = max((i for i in self.category_ids if isinstance(i, int)), default=0) + 1
        category_ids = [ids.get(place, free + place) for place in range(len(classes))]
        label = np.array(index, np.int64)[self.label]
        table = replace(self, classes=classes, category_ids=category_ids, label=label)
        return table if (label >= 0).all() else table.select_boxes(label >= 0)


def text_column(values: Iterable[str]) -> np.ndarray:
    """Strings as one column."""
    return np.array(list(values), dtype=object)


def default_ids(names: Iterable[str]) -> np.ndarray:
    """Ids for a format that has none: the file names if all are distinct numbers, else 1, 2, 3."""
    stems = [name.rpartition("/")[2].rpartition(".")[0] for name in names]
    if all(stem.isdecimal() and len(stem) < 16 for stem in stems):
        numbers = [int(stem) for stem in stems]
        if len(set(numbers)) == len(numbers):
            return np.array(numbers, np.int64)
    return np.arange(1, len(stems) + 1)


def join_tables(tables: Sequence[Table]) -> Table:
    """Tables with the same classes, one after another. Images get new ids if theirs collide."""
    if len(tables) == 1:
        return tables[0]
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(table, name) for table in tables])
        for name in (*IMAGE_COLUMNS, *BOX_COLUMNS, "region_xywh")
    }
    offsets = np.cumsum([0, *map(len, tables)])
    for name in ("image", "region_image"):
        columns[name] = np.concatenate([getattr(t, name) + n for t, n in zip(tables, offsets)])
    return with_distinct_ids(replace(tables[0], **columns))


def with_distinct_ids(table: Table) -> Table:
    """The table, with new image ids if its own repeat, or mix numbers and text."""
    ids = table.ids.tolist()
    if len(set(ids)) == len(ids) and len(set(map(type, ids))) < 2:
        return table
    return replace(table, ids=default_ids(table.names))


class Problem(NamedTuple):
    """Something wrong with a file, or something that was clipped, dropped or guessed."""

    kind: str
    file: str
    message: str


class Problems(list[Problem]):
    """The problems of one dataset."""

    def add(self, kind: str, file: object, message: str) -> None:
        """Record one."""
        self.append(Problem(kind, str(file), message))

    def summary(self) -> list[str]:
        """One line per kind, with its count and its first example."""
        first = {problem.kind: problem for problem in reversed(self)}
        return [
            f"{kind} ({count:,}): {first[kind].file}: {first[kind].message}"
            for kind, count in Counter(problem.kind for problem in self).items()
        ]


@dataclass
class Dataset:
    """Tables by split name (`train`, `val`, `test`). All list the same classes."""

    path: Path  # the first of `paths`
    format: str
    splits: dict[str, Table]
    problems: Problems = field(default_factory=Problems)
    paths: list[Path] = field(default_factory=list)
    unlabelled: Counter[str] = field(default_factory=Counter)  # the images left out of each split
    # Of several datasets, the train images of those that have no val split while another has.
    unsplit: frozenset[str] = frozenset()

    @property
    def classes(self) -> list[str]:
        """The class names, in index order."""
        return next(iter(self.splits.values())).classes
