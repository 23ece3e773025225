"""The suspects as a person sees them: the rows of the sheet, and the page to decide on them."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from detcli.audit.ranking import Suspect
from detcli.console import command_line, printable
from detcli.data.fixes import COLUMNS, CORNERS, NEW_CORNERS, Mistake, as_cell, short_paths
from detcli.data.table import Dataset, Table
from detcli.ops.boxes import iou, to_xyxy
from detcli.report.crops import Crop, cut_crops
from detcli.report.templating import page_environment

MOST_SHOWN, MOST_BYTES = 1000, 7_000_000  # of the page's suspects, and of their crops
NEIGHBOURS = 20  # other labels that are drawn in a crop


def sheet_rows(
    suspects: Sequence[Suspect], table: Table, splits: np.ndarray, dataset: Dataset
) -> list[dict[str, str]]:
    """The cells of each suspect, by column. `splits` (N,) names the split of each image."""
    files, sources = short_paths(table.files, dataset), short_paths(table.sources, dataset)
    classes, rows = list(map(as_cell, table.classes)), []
    for one in suspects:
        row = dict.fromkeys(COLUMNS, "") | {
            "kind": one.kind.value,
            "file": as_cell(files[one.image]),
            "score": f"{one.score:.4f}",
            "source": as_cell(sources[one.image]),
            "split": str(splits[one.image]),
            "judge": one.judge,
        }
        row.update(zip(CORNERS, (f"{value:.2f}" for value in _box(one, table))))
        if one.kind is not Mistake.MISSING:
            row["label"] = classes[table.label[one.label]]
        if one.kind is not Mistake.DUPLICATE:
            row["suggestion"] = classes[one.new_class]
        if one.kind is Mistake.LOOSE:
            row.update(zip(NEW_CORNERS, (f"{value:.2f}" for value in one.new_box)))
        rows.append(row)
    return rows


def review_page(
    suspects: Sequence[Suspect],
    rows: Sequence[dict[str, str]],
    table: Table,
    dataset: Dataset,
    command: Sequence[str],
) -> str:
    """One offline page with as many of the first suspects as its limits allow."""
    shown, files = suspects[:MOST_SHOWN], short_paths(table.files, dataset)
    both = np.reshape([(_box(one, table), one.new_box) for one in shown], (-1, 2, 4))
    around = np.hstack([both[:, :, :2].min(1), both[:, :, 2:].max(1)])
    image = np.array([one.image for one in shown], int)
    crops = cut_crops(table, image, around, most_bytes=MOST_BYTES)
    cards: list[dict[str, Any]] = [
        _card(one, crop, table) | {"file": printable(files[one.image]), "row": row}
        for one, crop, row in zip(shown, crops, rows)
        if crop is not None
    ]
    environment = page_environment("detcli.audit")
    names = list(map(printable, table.classes))
    return environment.get_template("review.html").render(
        title=printable(dataset.path.name),
        cards=cards,
        total=len(suspects),
        kinds=[kind for kind in Mistake if any(card["kind"] is kind for card in cards)],
        names=names,
        command=printable(command_line(*command)),
        data={
            "key": hashlib.sha256(ascii(dataset.paths).encode()).hexdigest()[:16],
            "columns": COLUMNS,
            "rows": [[card["row"][column] for column in COLUMNS] for card in cards],
            "classes": [(as_cell(name), text) for name, text in zip(table.classes, names)],
        },
    )


def _box(one: Suspect, table: Table) -> Sequence[float]:
    """The label's box, or the one that is missing."""
    return one.new_box if one.kind is Mistake.MISSING else table.clipped[one.label].tolist()


def _card(one: Suspect, crop: Crop, table: Table) -> dict[str, Any]:
    rows = table.rows(one.image)
    overlaps = iou(table.clipped[rows], to_xyxy(np.array([crop.window])))
    near = rows.start + np.argsort(-overlaps)[: min(np.count_nonzero(overlaps), NEIGHBOURS)]
    return one._asdict() | {
        "crop": crop,
        "class": None if one.kind is Mistake.MISSING else table.label[one.label],
        "old": _outline(_box(one, table)),
        "new": _outline(one.new_box),
        "others": "".join(_outline(table.clipped[row]) for row in near if row != one.label),
    }


def _outline(box: Sequence[float]) -> str:
    """An SVG path."""
    x1, y1, x2, y2 = box
    return f"M{x1:.1f} {y1:.1f}H{x2:.1f}V{y2:.1f}H{x1:.1f}Z"
