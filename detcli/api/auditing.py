"""Auditing a dataset's labels."""

import math
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from detcli.api.loading import named_model
from detcli.api.options import as_overrides
from detcli.config import MissingLabels
from detcli.console import log, plural
from detcli.data.cache import ImageCache
from detcli.data.checks import announce
from detcli.data.convert import refuse_inside
from detcli.data.fixes import Mistake, sheet_text
from detcli.data.formats import WRITERS
from detcli.data.read import Paths, read_dataset
from detcli.data.table import Dataset, Table, join_tables
from detcli.errors import UserError
from detcli.files import PathLike, locked_output, write_file
from detcli.sources import Model

if TYPE_CHECKING:
    from detcli.audit.ranking import Suspect

SHEET, PAGE = "suspects.csv", "review.html"
LIKELY = 0.5
WRITING_SECONDS, WRITING_SHARE = 6, 0.04  # of `minutes`, kept for ranking and the page


@dataclass(frozen=True)
class Audit:
    """What an audit found, the likeliest first. Each suspect is a row of the `sheet`, by column."""

    suspects: list[dict[str, str]]
    judged: int
    images: int
    sheet: Path
    page: Path
    command: list[str]  # that applies the saved fixes

    def counts(self) -> dict[str, tuple[int, int]]:
        """By kind: the suspects, and those of them that are likelier than not."""
        scores = {
            kind.value: [float(row["score"]) for row in self.suspects if row["kind"] == kind]
            for kind in Mistake
        }
        return {kind: (len(own), sum(s >= LIKELY for s in own)) for kind, own in scores.items()}


def audit_data(
    path: Paths,
    out: PathLike,
    *,
    model: PathLike | None = None,
    minutes: float | None = None,
    images: PathLike | None = None,
    device: str | None = None,
    missing_labels: MissingLabels = "auto",
    started: float | None = None,
) -> Audit:
    """Rank the likely label mistakes of every split, and write them and a review page into `out`.

    Images are judged by cross-validation, or by `model` if it was not trained on them.
    `minutes` counts from `started`, a `time.monotonic()` value; by default, from this call.
    """
    until, folder = _deadline(minutes, started), Path(out).expanduser()
    if model is not None and minutes is not None:
        raise UserError("Give --model or --minutes, not both.")
    dataset = read_dataset(path, images, missing_labels=missing_labels)
    refuse_inside(folder, dataset)
    for name in (SHEET, PAGE):
        if (folder / name).exists():
            raise UserError(
                f"{folder / name} exists, and may hold your decisions. Choose another --out, or "
                "delete it first."
            )
    table, splits = _readable(dataset)
    judge = (
        None if model is None else named_model(model).configured(as_overrides((), device=device))
    )
    with locked_output(folder):
        from detcli.audit.review import review_page, sheet_rows

        suspects, judged = _suspects(table, splits, judge, folder, device or "auto", until)
        if judged < len(table) and minutes is not None:
            log.warning(f"note: {len(table) - judged:,} images are not judged. Raise --minutes.")
        suspects.sort(key=lambda suspect: -suspect.score)
        rows = sheet_rows(suspects, table, splits, dataset)
        command = _fixing_command(dataset, images, missing_labels)
        write_file(folder / SHEET, sheet_text(rows))
        write_file(folder / PAGE, review_page(suspects, rows, table, dataset, command))
    total = sum(map(len, dataset.splits.values()))
    return Audit(rows, judged, total, folder / SHEET, folder / PAGE, command)


def _deadline(minutes: float | None, started: float | None) -> float:
    if minutes is None:
        return math.inf
    if not 0 < minutes < math.inf:
        raise UserError(f"--minutes must be above 0, not {minutes:g}.")
    seconds = 60 * minutes * (1 - WRITING_SHARE) - WRITING_SECONDS
    return (time.monotonic() if started is None else started) + seconds


def _readable(dataset: Dataset) -> tuple[Table, np.ndarray]:
    """All images that can be read as one table, and the name (N,) of each one's split."""
    table = join_tables(list(dataset.splits.values()))
    splits = np.repeat(list(dataset.splits), list(map(len, dataset.splits.values())))
    files = table.files.copy()
    checked = replace(table, files=files)
    ImageCache(checked, 64).fill(0, dataset.problems)
    announce(dataset.problems)
    table = checked.select_images(files != "")
    if not (table.visible & ~table.ignored).any():
        raise UserError(
            f"{dataset.path}: no readable image has a box to judge. If the images lie elsewhere, "
            "name their folder with --images."
        )
    return table, splits[files != ""]


def _suspects(
    table: Table, splits: np.ndarray, model: Model | None, scratch: Path, device: str, until: float
) -> "tuple[list[Suspect], int]":
    """The suspects of both judges, and the number of images that they judged."""
    from detcli.audit import given
    from detcli.audit.folds import Folds
    from detcli.audit.ranking import rank
    from detcli.models.devices import memory_explained
    from detcli.runtimes.device import pick_device

    seen, found = np.ones(len(table), bool), []
    with memory_explained():
        if model is not None:
            model = given.ready_for(model, table)
            seen = given.seen_by(model, table, splits == "train")
            if seen.any():
                log.warning(
                    f"note: the model has seen {plural(int(seen.sum()), 'image')} of "
                    f"{len(table):,} and would forgive their labels, so cross-validation judges "
                    "those."
                )
            if not seen.all():
                found.append(rank(table, given.opinions(model, table, ~seen), "model"))
        if seen.any():
            folds = Folds(table, seen, scratch, pick_device(device), until)
            found.append(rank(table, folds.opinions(), "cross-validation"))
    return [one for own, _ in found for one in own], sum(count for _, count in found)


def _fixing_command(dataset: Dataset, images: PathLike | None, missing_labels: str) -> list[str]:
    first = dataset.path.parent if dataset.path.suffix in (".yaml", ".yml") else dataset.path
    words = ["detcli", "data", "convert", *map(str, dataset.paths), "--fixes", "fixes.csv"]
    words += ["--to", dataset.format if dataset.format in WRITERS else "coco"]
    if images is not None:
        words += ["--images", str(Path(images).expanduser().resolve())]
    if missing_labels != "auto":
        words += ["--missing-labels", missing_labels]
    return [*words, "--out", str(first.parent / f"{first.stem}-fixed")]
