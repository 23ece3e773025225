"""What assigners have in common: their result, and settling who gets a contested prior."""

from typing import NamedTuple

import torch
from torch import Tensor

from detcli.models.batch import Objects
from detcli.models.heads.base import DenseHead, DenseOutput
from detcli.models.overlap import contains


class Assignment(NamedTuple):
    """Each object's K candidate priors, and which of them learn it. No prior learns two."""

    prior: Tensor  # (G, K) indices
    chosen: Tensor  # (G, K) bool
    quality: Tensor | None = None  # (G, K) the score to aim for, if not 1
    background: Tensor | None = None  # (B, P, 1 or C) how much each negative counts, if not 1


class Assigner:
    """Pairs priors with objects. It runs without gradients, and only when there are objects."""

    needs_anchors: bool | None = None  # True: only anchors; False: only points; None: either

    def objection(self, head: DenseHead) -> str | None:
        """Why it cannot train this head, if it cannot."""
        if self.needs_anchors in (None, head.anchored):
            return None
        if self.needs_anchors:
            return "compares anchors with objects, and this head has no anchors"
        return "picks points, and cannot choose among this head's anchors"

    def __call__(self, output: DenseOutput, objects: Objects) -> Assignment:
        raise NotImplementedError


def inside_or_nearest(output: DenseOutput, objects: Objects, prior: Tensor) -> Tensor:
    """(G, K) candidates whose point is in the box. A tiny object may hold none, so the finest
    level's cell at its centre always counts."""
    inside = contains(objects.boxes[:, None], output.priors.places.points[prior])
    inside[:, 0] = True
    return inside


def top(values: Tensor, allowed: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The columns (G, count) of each row's highest allowed values, and which are allowed."""
    columns = values.masked_fill(~allowed, -torch.inf).topk(min(count, values.shape[1])).indices
    return columns, allowed.gather(1, columns)


def settle(
    output: DenseOutput, objects: Objects, prior: Tensor, wanted: Tensor, claim: Tensor
) -> Tensor:
    """(G, K) `wanted`, with each prior left to the object that has the highest `claim`."""
    slots = (objects.image[:, None] * len(output.priors) + prior).flatten()
    size = output.logits.shape[0] * len(output.priors)
    wanted = wanted.flatten()
    # The second pass breaks ties, as between two equal boxes.
    for values in (claim.flatten(), torch.arange(len(slots), device=slots.device)):
        lowest = -torch.inf if values.is_floating_point() else -1
        values = values.masked_fill(~wanted, lowest)
        best = values.new_full((size,), lowest).scatter_reduce_(0, slots, values, "amax")
        wanted = wanted & (values == best[slots])
    return wanted.view_as(prior)


def without(output: DenseOutput, objects: Objects, prior: Tensor, spared: Tensor) -> Tensor:
    """An `Assignment.background` (B, P, 1) that is 0 at the candidates in `spared` (G, K)."""
    images, priors, _ = output.logits.shape
    slots = (objects.image[:, None] * priors + prior).flatten()
    marks = output.logits.new_zeros(images * priors).index_add_(0, slots, spared.flatten().float())
    return (marks == 0).float().view(images, priors, 1)
