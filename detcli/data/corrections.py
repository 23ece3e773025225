"""Taking a labelling tool's export back into a model-labelled dataset.

Only Label Studio's own formats say which images a person opened. In any other export, an image
counts as checked only if its boxes show it.
"""

from collections import Counter
from dataclasses import replace
from enum import Enum

import numpy as np
from scipy.optimize import linear_sum_assignment

from detcli.data.formats import coco, cvat, label_studio
from detcli.data.formats.documents import json_keys
from detcli.data.model_labelled import ModelLabelled
from detcli.data.review import Json, boxes_by_image
from detcli.data.table import Dataset, Table, join_tables
from detcli.data.tree import name_of
from detcli.errors import UserError
from detcli.ops.boxes import to_xyxy

ROUNDING = 0.51  # pixels that a corner may move on its way through a tool


class Outcome(Enum):
    """What became of an image of the export."""

    CORRECTED = "corrected"
    CONFIRMED = "confirmed"  # checked, and left as it was
    UNSURE = "unsure"  # nothing shows that it was opened, so it stays as it was
    UNKNOWN = "unknown"  # not in the dataset


def take_corrections(
    dataset: ModelLabelled, export: Dataset, all_checked: bool
) -> Counter[Outcome]:
    """Write the export's checked images into the dataset. `all_checked` vouches for them all."""
    table = join_tables(list(export.splits.values())).regions_as_crowds()
    names = np.array(list(map(name_of, table.files)), object)
    known = np.array([name in dataset.entries for name in names], bool)
    if not known.any():
        raise UserError(
            f"{export.path}: none of its images is in {dataset.images}. Export the tasks that "
            "were made from that folder; from Label Studio, as JSON."
        )
    exported = _exported_boxes(dataset, table.select_images(known), names[known])
    vouched = all_checked or export.format == label_studio.NAME
    # Without the model's boxes to start from, an empty image is one that nobody has reached.
    shows_deletions = _from_cvat(export.format, table) and any(
        _partners(boxes, version)
        for name, boxes in exported
        for version in dataset.model_versions(name)
    )
    outcomes, checked = dict[str, Outcome](), dict[str, list[Json]]()
    for name, boxes in exported:  # of two entries for one image, the later counts
        untouched = any(_same(boxes, version) for version in dataset.model_versions(name))
        changed = not untouched and (bool(boxes) or shows_deletions)
        if vouched or changed:
            checked[name] = _with_sources(boxes, dataset.boxes_of(name))
            same = _same(boxes, dataset.boxes_of(name))
            outcomes[name] = Outcome.CONFIRMED if same else Outcome.CORRECTED
        else:
            outcomes.setdefault(name, Outcome.UNSURE)
    if checked:
        dataset.correct(checked)
    return Counter(outcomes.values()) + Counter({Outcome.UNKNOWN: int((~known).sum())})


def _exported_boxes(
    dataset: ModelLabelled, table: Table, names: np.ndarray
) -> list[tuple[str, list[Json]]]:
    """Each image's name with its boxes as annotations, in the dataset's categories."""
    table = table.with_classes([c for c, n in zip(table.classes, table.class_counts()) if n])
    table = replace(table, category_ids=dataset.category_ids(table.classes))
    boxes = boxes_by_image(coco.document(table))
    return [(name, boxes[str(id_)]) for name, id_ in zip(names, table.ids.tolist())]


def _from_cvat(format_name: str, table: Table) -> bool:
    """In COCO files, CVAT gives every box the attribute `occluded`."""
    if format_name == coco.NAME:
        return all(json_keys(file, "occluded")[1] for file in set(table.sources))
    return format_name == cvat.NAME


def _with_sources(boxes: list[Json], earlier: list[Json]) -> list[Json]:
    """The `boxes`, marked as corrected; but one that is among the `earlier` ones stays as it is."""
    partners = _partners(boxes, earlier)
    return [
        {"source": coco.MODEL} | earlier[partners[row]]
        if row in partners
        else box | {"source": coco.CORRECTED}
        for row, box in enumerate(boxes)
    ]


def _same(a: list[Json], b: list[Json]) -> bool:
    return len(a) == len(b) == len(_partners(a, b))


def _partners(a: list[Json], b: list[Json]) -> dict[int, int]:
    """For each box of `a` that `b` has too, its place there."""
    if not a or not b:
        return {}
    first, second = (to_xyxy(np.array([box["bbox"] for box in own], float)) for own in (a, b))
    kinds = [
        np.array([f"{box['category_id']} {_is_ignored(box)}" for box in own]) for own in (a, b)
    ]
    same = (np.abs(first[:, None] - second).max(2) <= ROUNDING) & (kinds[0][:, None] == kinds[1])
    rows, others = linear_sum_assignment(same, maximize=True)
    return {row: other for row, other in zip(rows.tolist(), others.tolist()) if same[row, other]}


def _is_ignored(box: Json) -> bool:
    attributes = box.get("attributes")
    return bool(
        box.get("iscrowd") or (isinstance(attributes, dict) and attributes.get("difficult"))
    )
