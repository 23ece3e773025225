"""SimOTA (Ge et al., "YOLOX"): the better an object is already covered, the more priors it gets."""

import torch

from detcli.config import Count, Weight
from detcli.models.assigners.base import Assigner, Assignment, inside_or_nearest, settle, top
from detcli.models.batch import Objects
from detcli.models.heads.base import DenseOutput
from detcli.models.overlap import iou
from detcli.registry import ASSIGNERS

RADIUS = 2


@ASSIGNERS.register("simota")
class SimOta(Assigner):
    """Each object takes its k cheapest central priors, where k is the sum of its `top_k` IoUs and
    the cost is -log(score) - `iou_weight` * log(IoU). A prior aims for its own IoU."""

    def __init__(self, *, top_k: Count = 10, iou_weight: Weight = 3.0) -> None:
        self.top_k, self.iou_weight = top_k, iou_weight

    def __call__(self, output: DenseOutput, objects: Objects) -> Assignment:
        prior, valid = output.priors.around(objects.centres, RADIUS)
        image, labels = objects.image[:, None], objects.labels[:, None]
        allowed = valid & inside_or_nearest(output, objects, prior)
        overlap = iou(output.boxes_at(image, prior), objects.boxes[:, None]).clamp(min=1e-4)
        score = output.scores_at(image, prior, labels).clamp(min=1e-12)
        merit = score.log() + self.iou_weight * overlap.log()
        best, counted = top(overlap, allowed, self.top_k)
        quota = (overlap.gather(1, best) * counted).sum(1, keepdim=True).floor().clamp(min=1)
        columns, wanted = top(merit, allowed, self.top_k)
        wanted &= torch.arange(columns.shape[1], device=columns.device) < quota
        prior, overlap, merit = (values.gather(1, columns) for values in (prior, overlap, merit))
        return Assignment(prior, settle(output, objects, prior, wanted, merit), overlap)
