"""YOLOv3's assignment: the cell at an object's centre, and the anchor most like it in shape."""

import torch

from detcli.config import Share
from detcli.models.assigners.base import Assigner, Assignment, settle, without
from detcli.models.batch import Objects
from detcli.models.heads.base import DenseOutput
from detcli.models.overlap import iou
from detcli.registry import ASSIGNERS

RADIUS = 2


@ASSIGNERS.register("best_anchor")
class BestAnchor(Assigner):
    """Anchors whose shape has an IoU above `also` learn the object too; 1 gives the paper's single
    anchor. A nearby prior whose own box has an IoU above `ignore` is not taught as background."""

    needs_anchors = True

    def __init__(self, *, also: Share = 0.6, ignore: Share = 0.5) -> None:
        self.also, self.ignore = also, ignore

    def __call__(self, output: DenseOutput, objects: Objects) -> Assignment:
        near, valid = output.priors.around(objects.centres, RADIUS)
        close = (
            iou(output.boxes_at(objects.image[:, None], near), objects.boxes[:, None]) > self.ignore
        )
        prior, _ = output.priors.around(objects.centres, 0)
        anchors, sizes = output.priors.places.sizes[prior], objects.sizes[:, None]
        shared = torch.minimum(anchors, sizes).prod(2)
        likeness = shared / (anchors.prod(2) + sizes.prod(2) - shared)
        best = likeness == likeness.amax(1, keepdim=True)
        chosen = settle(output, objects, prior, best | (likeness > self.also), likeness + best)
        return Assignment(prior, chosen, None, without(output, objects, near, close & valid))
