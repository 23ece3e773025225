"""How many planted label mistakes `data audit` finds, and the AP that its fixes win back.

    python scripts/bench_audit.py DATA [--images 500] [--minutes M] [--epochs N] [--keep DIR]

A seeded sample of DATA has 5% of its boxes spoilt, in every split, and is audited. With --epochs, a
simulated reviewer goes through 1.5 times as many suspects as there are mistakes, and accepts each
suggestion that comes closer to the original label. yolo_af is then trained on the spoilt, the
mended and the original labels, and scored on the original val labels.
"""

import argparse
import csv
import resource
import tempfile
from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from measure import DETCLI, measure

import detcli
from detcli.data.convert import write_dataset
from detcli.data.fixes import CORNERS, NEW_CORNERS, Mistake, as_cell, sheet_text, short_paths
from detcli.data.read import read_dataset
from detcli.data.table import Dataset, Table
from detcli.ops.boxes import clip_boxes, iou, to_xywh

SHARE, SHIFT, LOOKED_AT = 0.05, (0.2, 0.4), 1.5
Row = dict[str, str]


class Planted(NamedTuple):
    """A spoilt label. Boxes are `xyxy`."""

    kind: str
    image: int
    label: int
    true_box: np.ndarray
    box: np.ndarray


def subset(dataset: Dataset, images: int) -> Dataset:
    """A seeded sample of so many images, from every split in proportion."""
    share = min(images / sum(map(len, dataset.splits.values())), 1)
    rng = np.random.default_rng(0)
    splits = {
        split: table.select_images(rng.permutation(len(table)) < round(share * len(table)))
        for split, table in dataset.splits.items()
    }
    return replace(dataset, splits=splits)


def corrupt(table: Table, rng: np.random.Generator) -> tuple[Table, list[Planted]]:
    """The table with 5% of its boxes spoilt, and those.

    The kinds take turns: deleted; given any other class, if there is one; moved in any direction
    by 20% to 40% of the box's width and height, and clipped to the image.
    """
    rows = rng.permutation(np.flatnonzero(table.visible & ~table.ignored))
    used = np.flatnonzero(table.class_counts())
    kinds = ["missing box", "loose box"] + ["wrong class"] * (len(used) > 1)
    label, xywh, keep = table.label.copy(), table.xywh.copy(), np.ones(len(table.label), bool)
    planted = []
    for number, row in enumerate(rows[: round(SHARE * len(rows))]):
        kind, image, box = kinds[number % len(kinds)], table.image[row], table.clipped[row]
        if kind == "missing box":
            keep[row] = False
        elif kind == "wrong class":
            label[row] = rng.choice(used[used != label[row]])
        else:
            angle = rng.uniform(0, 2 * np.pi)
            move = rng.uniform(*SHIFT) * (box[2:] - box[:2]) * (np.cos(angle), np.sin(angle))
            box = clip_boxes(box + np.tile(move, 2), table.sizes[image])
            xywh[row] = to_xywh(box[None])
        planted.append(Planted(kind, image, table.label[row], table.clipped[row], box))
    return replace(table, label=label, xywh=xywh).select_boxes(keep), planted


def box_in(row: Row, columns: tuple[str, ...] = CORNERS) -> np.ndarray:
    return np.array([float(row[column]) for column in columns])


def points_at(row: Row, planted: Planted) -> bool:
    """Whether a suspect is the spoilt label itself, or a box at IoU 0.5 with the deleted one."""
    if planted.kind == Mistake.MISSING:
        return row["kind"] == Mistake.MISSING and iou(box_in(row), planted.true_box) >= 0.5
    return row["kind"] != Mistake.MISSING and np.abs(box_in(row) - planted.box).max() < 0.05


def reviewed(row: Row, planted: Planted, classes: list[str]) -> Row | None:
    """The row as a reviewer would accept it, with the right class picked from the page's menu."""
    if row["kind"] != planted.kind:
        return None
    if planted.kind == Mistake.LOOSE:
        new, old = (iou(box, planted.true_box) for box in (box_in(row, NEW_CORNERS), planted.box))
        if new <= old:
            return None
    return row | {"suggestion": as_cell(classes[planted.label]), "accept": "yes"}


def spoil(clean: Dataset, out: Path, seed: int) -> dict[str, list[Planted]]:
    """Write the spoilt copy. Returns its mistakes by their `file` in the sheet."""
    rng, splits, mistakes = np.random.default_rng(seed), {}, {}
    for split, table in clean.splits.items():
        splits[split], planted = corrupt(table, rng)
        files = short_paths(table.files, clean)
        for one in planted:
            mistakes.setdefault(as_cell(files[one.image]), []).append(one)
    write_dataset(replace(clean, splits=splits), "coco", out)
    return mistakes


def score(sheet: Path, mistakes: dict[str, list[Planted]], classes: list[str]) -> list[Row]:
    """Print how many mistakes the first suspects hold. Returns the accepted fixes."""
    planted = Counter(one.kind for own in mistakes.values() for one in own)
    with sheet.open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))[: int(LOOKED_AT * planted.total())]
    found, fixes, left = Counter(), [], {file: list(own) for file, own in mistakes.items()}
    for row in rows:
        own = left.get(row["file"], [])
        if (
            place := next((n for n, one in enumerate(own) if points_at(row, one)), None)
        ) is not None:
            found[(one := own.pop(place)).kind] += 1
            fixes.append(reviewed(row, one, classes))
    kinds = ", ".join(f"{kind} {found[kind]} of {count}" for kind, count in sorted(planted.items()))
    share = found.total() / planted.total()
    print(f"found {share:.1%} of {planted.total()} in the first {len(rows)} suspects: {kinds}")
    return list(filter(None, fixes))


def mend(folder: Path, fixes: list[Row]) -> None:
    (folder / "fixes.csv").write_text(sheet_text(fixes), encoding="utf-8")
    detcli.convert_data(folder / "spoilt", "coco", folder / "mended", fixes=folder / "fixes.csv")
    print(f"{len(fixes)} fixes accepted")


def train(folder: Path, labels: str, epochs: int, size: int | None, seed: int) -> None:
    """Print the AP of the last weights: choosing the best would depend on the val labels."""
    out = folder / f"run-{labels}-{seed}"
    detcli.train("yolo_af", data=folder / labels, out=out, epochs=epochs, size=size, seed=seed)
    found = detcli.evaluate(out / "last.safetensors", data=folder / "original")
    print(f"{labels} labels, seed {seed}: AP {found.ap:.3f}, AP50 {found.ap50:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data")
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1, help="of the mistakes")
    parser.add_argument("--minutes", help="for the audit")
    parser.add_argument("--epochs", type=int, help="also train before and after the fixes")
    parser.add_argument("--size", type=int, help="for the trainings")
    parser.add_argument("--trainings", type=int, default=1, help="seeds for each set of labels")
    parser.add_argument("--keep", type=Path, help="a new folder to leave everything in")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = asked.keep or Path(scratch)
        write_dataset(subset(read_dataset(asked.data), asked.images), "coco", folder / "original")
        clean = read_dataset(folder / "original")
        mistakes = spoil(clean, folder / "spoilt", asked.seed)
        limit = ["--minutes", asked.minutes] if asked.minutes else []
        run = measure(
            *DETCLI, "data", "audit", folder / "spoilt", "--out", folder / "audit", *limit
        )
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        print(f"audit: {run.seconds:.0f} s, {cpu:.0f} CPU s, {run.megabytes:.0f} MB")
        fixes = score(folder / "audit" / "suspects.csv", mistakes, clean.classes)
        if asked.epochs:
            mend(folder, fixes)
            for seed, labels in product(range(asked.trainings), ("spoilt", "mended", "original")):
                train(folder, labels, asked.epochs, asked.size, seed)


if __name__ == "__main__":
    main()
