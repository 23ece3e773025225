"""Comparing models or results files, on the images that none of them was trained on."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detcli.api.options import TRUTH_KEYS, as_overrides, refuse_options
from detcli.api.scoring import Scored, from_file, from_model
from detcli.config import Overrides, refuse_unused
from detcli.console import log
from detcli.data.classes import match_classes
from detcli.data.read import Paths
from detcli.data.repeats import find_copies
from detcli.data.table import Table
from detcli.data.tree import stem_of
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.metrics.compare import Difference, Differences, compare_results
from detcli.metrics.matching import fitting_cap
from detcli.metrics.results import Results
from detcli.metrics.scores import Metric

ROUNDING = 0.5  # pixels by which a change of format may move a box


@dataclass(frozen=True)
class Side:
    """One of the runs that are compared."""

    name: str
    own_images: int  # of its own split, of which the common ones are scored
    ap: float
    ap50: float
    against_first: Differences | None


@dataclass(frozen=True)
class Comparison:
    """The sides on their common images. The differences here are the last's from the first."""

    images: int
    max_dets: int
    ap: Difference
    ap50: Difference
    per_class: dict[str, Difference]
    sides: list[Side]
    same_images: bool  # whether every side's own split is the common images
    same_labels: bool  # on those; if not, the last side's labels count


def compare(
    a: PathLike,
    b: PathLike,
    *more: PathLike,
    data: Paths | None = None,
    images: PathLike | None = None,
    split: str | None = None,
    image_ids: str | None = None,
    category_ids: str | None = None,
    overrides: Overrides = (),
) -> Comparison:
    """Whether the COCO AP of B, and of any more, really differs from A's.

    Each is a run, checkpoint or results file. All are scored on the images that their splits have
    in common, against the last one's labels. `image_ids` and `category_ids` are as in `evaluate`,
    or one for each side as in "id/id+1".
    """
    names = [str(side) for side in (a, b, *more)]
    options = as_overrides(overrides, data=data, images=images)
    is_file = [Path(name).suffix.lower() == ".json" for name in names]
    if not any(is_file):
        refuse_options("models", image_ids=image_ids, category_ids=category_ids)
    if all(is_file):
        refuse_unused(options, TRUTH_KEYS)
    readings = (_for_each(reading, len(names)) for reading in (image_ids, category_ids))
    scored = [
        from_file(name, split, None, options, *own)
        if file
        else from_model(name, split, None, options)
        for name, file, *own in zip(names, is_file, *readings)
    ]
    return _on_common_images(names, scored)


def _for_each(reading: str | None, sides: int) -> list[str | None]:
    """Each side's reading, from "A/B" or from one for all."""
    if reading is None or "/" not in reading:
        return [reading] * sides
    if len(parts := reading.split("/")) != sides:
        raise UserError(f"'{reading}' gives {len(parts)} readings for {sides} sides.")
    return [part or None for part in parts]


def _on_common_images(names: list[str], scored: list[Scored]) -> Comparison:
    last = scored[-1].table
    rows = np.array([_rows_in(side.table, last) for side in scored])
    common = rows.min(0) >= 0
    table, rows = last.select_images(common), rows[:, common]
    splits = ", ".join(f"{name} on {len(side.table):,}" for name, side in zip(names, scored))
    if not common.any():
        raise UserError(
            f"These were not scored on the same images ({splits}), and have none in common. "
            "Name images that none of them was trained on with --data."
        )
    if table.ignored.all():
        raise UserError("The split has no objects to compare on.")
    same_images = all(len(side.table) == len(table) for side in scored)
    if not same_images:
        log.warning(f"note: these were not scored on the same images ({splits}).")
    Metric().explain(table)
    cap = fitting_cap(table)
    results = [_moved(side, own, table) for side, own in zip(scored, rows)]
    found = list(compare_results(table, results, cap))
    sides = [Side(names[0], len(scored[0].table), found[0].ap.a, found[0].ap50.a, None)]
    sides += [
        Side(name, len(side.table), own.ap.b, own.ap50.b, own)
        for name, side, own in zip(names[1:], scored[1:], found)
    ]
    same_labels = all(_labelled_alike(side.table, own, table) for side, own in zip(scored, rows))
    ap, ap50, per_class = found[-1].ap, found[-1].ap50, found[-1].per_class
    return Comparison(len(table), cap, ap, ap50, per_class, sides, same_images, same_labels)


def _rows_in(own: Table, table: Table) -> np.ndarray:
    """(N,) for each image of `table`, its row in `own` or -1. It may have been copied since."""
    if np.array_equal(own.names, table.names) and np.array_equal(own.files, table.files):
        return np.arange(len(table))
    places = {image: row for row, image in enumerate(zip(own.names, own.files))}
    rows = np.array([places.get(image, -1) for image in zip(table.names, table.files)])
    elsewhere = np.flatnonzero(rows < 0)
    for row, copy in zip(elsewhere, find_copies(table.select_images(rows < 0), own)):
        # A flipped or resized copy would need other boxes, and has another name or size.
        named = stem_of(table.files[row]) == stem_of(own.files[copy])
        equal = table.marks[row] == own.marks[copy]
        if copy >= 0 and (equal or named) and (table.sizes[row] == own.sizes[copy]).all():
            rows[row] = copy
    return rows


def _moved(side: Scored, rows: np.ndarray, table: Table) -> Results:
    """A side's detections on its `rows` (N,), which are the images of `table`."""
    found = side.results.select(np.argsort(side.results.image, kind="stable"))
    starts = np.searchsorted(found.image, np.arange(len(side.table) + 1))
    found = found.select(np.concatenate([np.arange(*starts[row : row + 2]) for row in rows]))
    image = np.repeat(np.arange(len(rows)), np.diff(starts)[rows])
    label = np.array(match_classes(side.table.classes, table.classes))[found.label]
    return Results(image, label, found.xywh, found.score).select(label >= 0)


def _labelled_alike(own: Table, rows: np.ndarray, table: Table) -> bool:
    """Whether those `rows` (N,) of `own` have the labels of `table`, in the same order."""
    if not np.array_equal(np.diff(own.starts)[rows], np.diff(table.starts)):
        return False
    own = own.select_boxes(np.concatenate([np.arange(*own.starts[row : row + 2]) for row in rows]))
    labels = np.array(match_classes(own.classes, table.classes))[own.label]
    return np.array_equal(labels, table.label) and np.allclose(own.xywh, table.xywh, atol=ROUNDING)
