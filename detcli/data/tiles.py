"""Cutting a large image into overlapping tiles, the same way for training and for prediction."""

import math
from dataclasses import replace

import numpy as np

from detcli import limits
from detcli.data.augment import MIN_VISIBLE
from detcli.data.table import BOX_COLUMNS, IMAGE_COLUMNS, Table
from detcli.errors import UserError
from detcli.ops.boxes import box_area, to_xywh

OVERLAP = 0.25  # of a tile's side, at least: a smaller object is whole in some tile


def windows(size: tuple[int, int], tile: int) -> np.ndarray:
    """(K, 4) `xyxy`: the whole image of `size`, and then its tiles, if it is larger than one."""
    whole = [(0, 0, *size)]
    if not tile or max(size) <= tile:
        return np.array(whole)
    starts = []
    for side in size:
        slack = max(side - tile, 0)
        starts.append(np.linspace(0, slack, math.ceil(slack / (tile * (1 - OVERLAP))) + 1).round())
    if len(starts[0]) * len(starts[1]) > limits.TILES:
        raise UserError(
            "A tile of {} px cuts an image of {} x {} into more than the limit of {:,} tiles. "
            "Raise --tile.".format(tile, *size, limits.TILES)
        )
    tiles = [
        (x, y, min(x + tile, size[0]), min(y + tile, size[1])) for y in starts[1] for x in starts[0]
    ]
    return np.array(whole + tiles, np.int64)


def tiled(table: Table, tile: int) -> tuple[Table, np.ndarray]:
    """A table with a row for each window of each image, and those windows (N, 4).

    An object of which a tile shows too little is marked as a crowd there, and so is not taught.
    """
    table = table.regions_as_crowds()
    frames, images, picks, boxes, owners, first = [], [], [], [], [], 0
    for row, (width, height) in enumerate(table.sizes.tolist()):
        own, rows = windows((width, height), tile), table.rows(row)
        low, high = np.tile(own[:, None, :2], 2), np.tile(own[:, None, 2:], 2)
        inside = table.clipped[rows].clip(low, high) - low
        window, box = np.nonzero(box_area(inside) > 0)
        frames.append(own)
        images.append(np.full(len(own), row))
        picks.append(rows.start + box)
        boxes.append(inside[window, box])
        owners.append(first + window)
        first += len(own)
    frame, image, pick, cut, owner = map(np.concatenate, (frames, images, picks, boxes, owners))
    columns = {name: getattr(table, name)[image] for name in IMAGE_COLUMNS}
    columns |= {name: getattr(table, name)[pick] for name in BOX_COLUMNS}
    columns["crowd"] |= box_area(cut) < MIN_VISIBLE * box_area(table.clipped[pick])
    columns |= {"sizes": to_xywh(frame)[:, 2:], "image": owner, "xywh": to_xywh(cut)}
    return replace(table, **columns), frame
