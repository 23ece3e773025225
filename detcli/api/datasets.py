"""Checking and converting datasets."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from detcli.config import MissingLabels
from detcli.console import plural
from detcli.data.augment import Sample
from detcli.data.checks import (
    announce,
    automatic_size,
    check_images,
    check_labels,
    shorter_sides,
    small_box_advice,
)
from detcli.data.convert import write_dataset
from detcli.data.fixes import apply_fixes, read_fixes
from detcli.data.images import ImageError, read_image
from detcli.data.read import Paths, read_dataset
from detcli.data.table import Dataset, Table, join_tables
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.overwriting import Output, check_output

SHEET_IMAGES, SHEET_SIZE = 16, 400


@dataclass(frozen=True)
class Check:
    """A dataset with all its problems, and how large its boxes are at the training `size`."""

    dataset: Dataset
    size: int
    sides: dict[str, float]  # the boxes' shorter side in pixels, by percentile
    advice: str | None
    sheet: Path | None

    def to_json(self) -> dict[str, Any]:
        """The document that `data check --json` prints."""
        dataset = self.dataset
        splits = {
            name: {
                "images": len(table),
                "boxes": len(table.label),
                "background": table.background,
                "unlabelled": dataset.unlabelled[name],
                "ignored_regions": len(table.region_image),
                "per_class": dict(zip(table.classes, table.class_counts().tolist())),
            }
            for name, table in dataset.splits.items()
        }
        return {
            "format": dataset.format,
            "classes": dataset.classes,
            "splits": splits,
            "unlabelled": dataset.unlabelled.total(),
            "problems": [problem._asdict() for problem in dataset.problems],
            "box_sizes": {"size": self.size, "shorter_side": self.sides, "advice": self.advice},
        }


def check_data(
    path: Paths,
    *,
    images: PathLike | None = None,
    size: int | None = None,
    out: PathLike | None = None,
    missing_labels: MissingLabels = "auto",
) -> Check:
    """Run every check. `out` is a folder, .jpg or .png file for a sheet of labelled samples."""
    if size is not None and size < 32:
        raise UserError(f"--size must be at least 32, not {size}.")
    dataset = read_dataset(path, images, missing_labels=missing_labels)
    whole = join_tables(list(dataset.splits.values()))
    sheet = None if out is None else _sheet_file(Path(out), whole)
    check_images(dataset)
    check_labels(dataset)
    size = size or automatic_size(next(iter(dataset.splits.values())))
    pixels = shorter_sides(whole) * size
    sides = {f"{p}%": round(float(np.percentile(pixels, p)), 1) for p in (5, 50, 95) if len(pixels)}
    if sheet is not None:
        from detcli.report.draw import write_sheet

        write_sheet(sheet, _samples(whole), dataset.classes)
    return Check(dataset, size, sides, small_box_advice(whole, size), sheet)


def convert_data(
    path: Paths,
    to: str,
    out: PathLike,
    *,
    images: PathLike | None = None,
    missing_labels: MissingLabels = "auto",
    fixes: PathLike | None = None,
) -> list[str]:
    """Write one dataset or several as `coco`, `yolo` or `voc`. Returns what changed or could not
    be held. `fixes` is a sheet from an audit, whose accepted rows are applied to the copy."""
    accepted = [] if fixes is None else read_fixes(fixes)
    dataset = read_dataset(path, images, missing_labels=missing_labels)
    announce(dataset.problems)
    changes = []
    if accepted:
        dataset, counts = apply_fixes(dataset, accepted)
        kinds = ", ".join(f"{kind} {count:,}" for kind, count in counts.most_common())
        changes.append(f"{plural(counts.total(), 'label')} fixed: {kinds}")
    if regions := sum(len(table.region_image) for table in dataset.splits.values()):
        if to == "yolo":
            changes.append(f"{regions:,} ignored regions are left out: yolo cannot mark them")
        else:
            changes.append(f"{regions:,} ignored regions become a crowd box of each class")
            dataset.splits = {s: table.regions_as_crowds() for s, table in dataset.splits.items()}
    return changes + write_dataset(dataset, to, out)


def _sheet_file(out: Path, table: Table) -> Path:
    if out.suffix.lower() in (".jpg", ".jpeg", ".png") or out.is_file():
        check_output(out, Output.PICTURE, table.files)
        return out
    check_output(out / "samples.jpg", Output.PICTURE, [*table.files, *table.sources])
    return out / "samples.jpg"


def _samples(table: Table) -> list[Sample]:
    """An image of each class, the rarest first, and then random ones."""
    rng, samples = np.random.default_rng(0), []
    rare = [label for label in np.argsort(table.class_counts()) if table.class_counts()[label]]
    rows = [rng.choice(table.image[table.label == label]) for label in rare[:SHEET_IMAGES]]
    for row in dict.fromkeys([*rows, *rng.permutation(len(table))[:200]]):
        try:
            pixels, _ = read_image(table.files[row], SHEET_SIZE)
        except ImageError:
            continue  # it is among the problems
        samples.append(Sample.of(table, row, pixels))
        if len(samples) == SHEET_IMAGES:
            break
    if not samples:
        raise UserError("No image can be read, so no sheet can be drawn. Try --images.")
    return samples
