"""Assignment by IoU thresholds, as in Faster R-CNN and RetinaNet."""

import math

from detcli.config import Share
from detcli.errors import UserError
from detcli.models.assigners.base import Assigner, Assignment, settle, top, without
from detcli.models.batch import Objects
from detcli.models.heads.base import DenseOutput
from detcli.models.overlap import iou
from detcli.registry import ASSIGNERS

MOST = 64  # positives per object; any more are ignored


@ASSIGNERS.register("max_iou")
class MaxIou(Assigner):
    """An anchor is positive from the IoU `positive`, negative below `negative`, and ignored in
    between. Each object also takes its best anchor, however poor."""

    needs_anchors = True

    def __init__(self, *, positive: Share = 0.5, negative: Share = 0.4) -> None:
        if not 0.1 <= negative <= positive:
            raise UserError("model.assigner: negative must lie between 0.1 and positive.")
        self.positive, self.negative = positive, negative

    def __call__(self, output: DenseOutput, objects: Objects) -> Assignment:
        # An IoU of t needs centres within (1 - t) / 2t of the anchor's side.
        reach = output.priors.longest * (1 - self.negative) / (2 * self.negative)
        prior, valid = output.priors.around(objects.centres, math.ceil(reach))
        overlap = iou(output.priors.anchors[prior], objects.boxes[:, None]) * valid
        background = without(output, objects, prior, overlap >= self.negative)
        columns, wanted = top(overlap, valid, MOST)
        prior, overlap = prior.gather(1, columns), overlap.gather(1, columns)
        wanted[:, 1:] &= overlap[:, 1:] >= self.positive
        overlap[:, 0] += 1  # an object's best anchor is not taken from it
        return Assignment(prior, settle(output, objects, prior, wanted, overlap), None, background)
