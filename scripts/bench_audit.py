"""How many planted label mistakes `data audit` finds, and the AP that its fixes win back."""

from dataclasses import replace

import numpy as np

from detcli.data.table import Dataset, Table
from detcli.ops.boxes import clip_boxes, to_xywh

SHARE, SHIFT = 0.05, (0.2, 0.4)


def subset(dataset: Dataset, images: int) -> Dataset:
    """A seeded sample of so many images, from every split in proportion."""
    share = min(images / sum(map(len, dataset.splits.values())), 1)
    rng = np.random.default_rng(0)
    splits = {
        split: table.select_images(rng.permutation(len(table)) < round(share * len(table)))
        for split, table in dataset.splits.items()
    }
    return replace(dataset, splits=splits)


def corrupt(table: Table, rng: np.random.Generator) -> tuple[Table, list[tuple]]:
    """The table with 5% of its boxes spoilt, and (kind, image, label, true box, box) of each.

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
        planted.append((kind, image, table.label[row], table.clipped[row], box))
    return replace(table, label=label, xywh=xywh).select_boxes(keep), planted
