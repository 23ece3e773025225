"""One-to-one matching for set prediction (Carion et al., "DETR")."""

from itertools import pairwise

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from detcli.config import Weight
from detcli.models.batch import Objects
from detcli.models.losses.boxes import giou_loss
from detcli.models.overlap import centre_distance
from detcli.registry import ASSIGNERS


@ASSIGNERS.register("hungarian")
class Hungarian:
    """Gives each object one query, at the least total of a focal `class_cost`, the `l1_cost` of
    the box in image sizes, and its `giou_cost`."""

    def __init__(
        self, *, class_cost: Weight = 2.0, l1_cost: Weight = 5.0, giou_cost: Weight = 2.0
    ) -> None:
        self.class_cost, self.l1_cost, self.giou_cost = class_cost, l1_cost, giou_cost

    def objection(self, head: object) -> str:
        """It trains no dense head."""
        return "matches the queries of the query head; for a dense head, set model.one_to_one"

    def cost(self, logits: Tensor, boxes: Tensor, objects: Objects, size: float) -> Tensor:
        """(L, G, Q) costs, for L layers' logits (L, B, Q, C) and `xyxy` boxes (L, B, Q, 4)."""
        own = logits.transpose(2, 3)[:, objects.image, objects.labels]
        chance = own.sigmoid()
        focal = 0.25 * (1 - chance) ** 2 * F.softplus(-own) - 0.75 * chance**2 * F.softplus(own)
        pair = boxes[:, objects.image], objects.boxes[:, None]
        box_cost = self.l1_cost * centre_distance(*pair) / size + self.giou_cost * giou_loss(*pair)
        return self.class_cost * focal + box_cost

    @torch.no_grad()
    def __call__(self, logits: Tensor, boxes: Tensor, objects: Objects, size: float) -> Tensor:
        """(3, N): the layer, object and query of each pair."""
        costs = self.cost(logits, boxes, objects, size).nan_to_num(0, 1e6, -1e6).cpu().numpy()
        starts, pairs = np.cumsum([0, *objects.counts]), []
        for layer, cost in enumerate(costs):
            for start, stop in pairwise(starts):
                rows, queries = linear_sum_assignment(cost[start:stop])
                pairs.append(np.stack([np.full(len(rows), layer), start + rows, queries]))
        return torch.from_numpy(np.concatenate(pairs, 1)).to(logits.device)
