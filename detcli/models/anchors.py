"""Anchor shapes: sharing them out over levels, and fitting them to a dataset."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from detcli.config import Positive
from detcli.data.table import Table
from detcli.errors import UserError
from detcli.models.priors import Shapes

Anchors = tuple[tuple[Positive, Positive], ...] | Literal["auto"]
PER_LEVEL = 3


def per_level(anchors: Anchors, strides: Sequence[int]) -> Shapes:
    """An equal share of the anchors for each level. `auto`, before any data is seen, is squares."""
    if anchors == "auto":
        return tuple(tuple((s * (3.0 + n),) * 2 for n in range(PER_LEVEL)) for s in strides)
    count, rest = divmod(len(anchors), len(strides))
    if rest or not count:
        raise UserError(
            f"model.head: {len(anchors)} anchors cannot be shared out over {len(strides)} levels."
        )
    return tuple(tuple(anchors[level * count :][:count]) for level in range(len(strides)))


def box_sizes(table: Table, size: int) -> np.ndarray:
    """(M, 2) widths and heights of the boxes to learn, with each image's longer side at `size`."""
    sizes = (table.clipped[:, 2:] - table.clipped[:, :2]) * size
    return (sizes / table.sizes[table.image].max(1)[:, None])[table.visible & ~table.ignored]


def fit_anchors(sizes: np.ndarray, count: int) -> np.ndarray:
    """(count, 2) widths and heights, smallest first, by k-means on the IoU with `sizes` (M, 2)."""
    sizes = np.random.default_rng(0).permutation(sizes)[:20_000].clip(1)
    by_area = sizes[np.argsort(sizes.prod(1), kind="stable")]
    anchors = by_area[((np.arange(count) + 0.5) / count * len(sizes)).astype(int)]
    for _ in range(50):
        nearest = shape_iou(sizes, anchors).argmax(1)
        for cluster in np.unique(nearest):
            anchors[cluster] = np.median(sizes[nearest == cluster], axis=0)
    return anchors[np.argsort(anchors.prod(1), kind="stable")].round(1)


def shape_iou(sizes: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """(M, A) IoU of widths and heights, as if the boxes had one centre."""
    shared = np.minimum(sizes[:, None], anchors).prod(2)
    return shared / (sizes.prod(1)[:, None] + anchors.prod(1) - shared)
