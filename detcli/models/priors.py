"""Priors: the points, each with an anchor box, from which a dense head predicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

Shapes = tuple[tuple[tuple[float, float], ...], ...]  # per level, each anchor's width and height


class Places(NamedTuple):
    """Any selection of priors. The leading dimensions are the same in all three."""

    points: Tensor  # (..., 2) the centre of the cell, in pixels
    strides: Tensor  # (..., 1)
    sizes: Tensor  # (..., 2) the anchor's width and height; the cell's, in an anchor-free head

    def take(self, index: Tensor) -> "Places":
        """The priors that `index` picks along the first dimension."""
        return Places(*(values[index] for values in self))


@dataclass(frozen=True)
class Priors:
    """All P priors of one input size, ordered by level, anchor, row and column."""

    places: Places
    grids: Tensor  # (L * A, 4) per level and anchor: first prior, columns, rows and stride
    anchors: Tensor  # (P, 4) xyxy
    strides: tuple[int, ...]
    sizes: tuple[tuple[int, int], ...]  # each level's rows and columns
    longest: float  # the longest side of any anchor, in its level's strides

    def __len__(self) -> int:
        return len(self.places.points)

    def around(self, centres: Tensor, radius: int) -> tuple[Tensor, Tensor]:
        """The priors within `radius` cells of each centre (G, 2), on every level.

        Returns their indices (G, K), and which of them lie on the input. With K fixed, assigning
        costs the same at any image size. The first of each level and anchor is the centre's cell.
        """
        steps = torch.arange(2 * radius + 1, device=centres.device)
        steps = (steps + radius) % (2 * radius + 1) - radius  # 0 first
        first, columns, rows, stride = self.grids.T[..., None, None]
        x, y = (centres.long().T[..., None, None, None] // stride).unbind()
        x, y = x.minimum(columns - 1) + steps, y.minimum(rows - 1) + steps[:, None]
        valid = (x >= 0) & (x < columns) & (y >= 0) & (y < rows)
        return ((first + y * columns + x) * valid).flatten(1), valid.flatten(1)

    def peaks(self, values: Tensor) -> Tensor:
        """(B, P) whether each of the `values` (B, P) is the highest in its 3 x 3 cells."""
        anchors, first, found = len(self.grids) // len(self.sizes), 0, []
        for rows, columns in self.sizes:
            last = first + anchors * rows * columns
            level = values[:, first:last].reshape(-1, anchors, rows, columns)
            found.append((F.max_pool2d(level, 3, 1, 1) == level).flatten(1))
            first = last
        return torch.cat(found, 1)


def make_priors(maps: Sequence[Tensor], strides: Sequence[int], shapes: Shapes) -> Priors:
    """The priors for feature maps (B, C, H, W)."""
    if torch.jit.is_tracing():  # in an export, the sizes are not constants
        traced = tuple((level.shape[2], level.shape[3]) for level in maps)
        return _priors.__wrapped__(traced, tuple(strides), shapes, maps[0].device)
    sizes = tuple((int(level.shape[2]), int(level.shape[3])) for level in maps)
    return _priors(sizes, tuple(strides), shapes, maps[0].device)


@lru_cache(maxsize=64)
def _priors(
    sizes: tuple[tuple[int, int], ...],
    strides: tuple[int, ...],
    shapes: Shapes,
    device: torch.device,
) -> Priors:
    # Tensors made in inference mode could not be used for training later.
    with torch.inference_mode(False):
        blocks, grids, first = [], [], 0
        for (rows, columns), stride, level_shapes in zip(sizes, strides, shapes):
            axes = torch.meshgrid(torch.arange(rows), torch.arange(columns), indexing="ij")
            cells = torch.stack(axes[::-1], 2).reshape(-1, 2)
            for shape in level_shapes:
                rest = torch.tensor([stride, *shape]).float().expand(cells.shape[0], 3)
                blocks.append(torch.cat([(cells + 0.5) * stride, rest], 1))
                grids.append((int(first), int(columns), int(rows), stride))
                first += cells.shape[0]
        values = torch.cat(blocks).to(device).split([2, 1, 2], 1)
        places = Places(*(part.contiguous() for part in values))
        anchors = torch.cat([places.points - places.sizes / 2, places.points + places.sizes / 2], 1)
        longest = max(max(map(max, level)) / stride for level, stride in zip(shapes, strides))
        return Priors(places, torch.tensor(grids, device=device), anchors, strides, sizes, longest)
