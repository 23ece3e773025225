"""FCOS's assignment: the points near an object's centre, on the level that suits its size."""

import math
from typing import Annotated

import torch
from msgspec import Meta

from detcli.config import Positive
from detcli.models.assigners.base import Assigner, Assignment, inside_or_nearest, settle, top
from detcli.models.batch import Objects
from detcli.models.heads.base import DenseOutput
from detcli.models.overlap import area
from detcli.registry import ASSIGNERS


@ASSIGNERS.register("center_sampling")
class CenterSampling(Assigner):
    """A point within `radius` strides of the centre learns an object whose farthest side is
    between `reach` / 2 and `reach` strides away. Of several objects, it learns the smallest."""

    needs_anchors = False

    def __init__(
        self, *, radius: Annotated[float, Meta(ge=0.5, le=16)] = 1.5, reach: Positive = 8.0
    ) -> None:
        self.radius, self.reach = radius, reach

    def __call__(self, output: DenseOutput, objects: Objects) -> Assignment:
        priors = output.priors
        prior, valid = priors.around(objects.centres, math.ceil(self.radius - 0.5))
        points, strides, _ = priors.places.take(prior)
        strides, offset = strides[..., 0], (points - objects.centres[:, None]).abs()
        farthest = (offset + objects.sizes[:, None] / 2).amax(2) / strides
        suits = (farthest <= self.reach) | (strides == priors.strides[-1])
        suits &= (farthest > self.reach / 2) | (strides == priors.strides[0])
        distance = offset.amax(2) / strides
        allowed = (
            valid & suits & (distance <= self.radius) & inside_or_nearest(output, objects, prior)
        )
        allowed[:, 0] |= ~allowed.any(1)  # a thin object may hold no point of its own level
        columns, wanted = top(-distance, allowed, 2 * math.ceil(2 * self.radius) ** 2)
        prior = prior.gather(1, columns)
        claim = torch.broadcast_to(-area(objects.boxes)[:, None], prior.shape)
        return Assignment(prior, settle(output, objects, prior, wanted, claim))
