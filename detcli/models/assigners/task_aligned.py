"""Task-aligned assignment (Feng et al., "TOOD"): learn from the priors that already do best."""

from detcli.config import Count, Weight
from detcli.models.assigners.base import Assigner, Assignment, inside_or_nearest, settle, top
from detcli.models.batch import Objects
from detcli.models.heads.base import DenseOutput
from detcli.models.overlap import iou
from detcli.registry import ASSIGNERS

RADIUS = 3


@ASSIGNERS.register("task_aligned")
class TaskAligned(Assigner):
    """Each object takes the `top_k` priors inside it by score^`alpha` * IoU^`beta`. The best one's
    target score is the object's best IoU, and the others follow in proportion."""

    def __init__(self, *, top_k: Count = 10, alpha: Weight = 0.5, beta: Weight = 2.0) -> None:
        self.top_k, self.alpha, self.beta = top_k, alpha, beta

    def __call__(self, output: DenseOutput, objects: Objects) -> Assignment:
        prior, valid = output.priors.around(objects.centres, RADIUS)
        image, labels = objects.image[:, None], objects.labels[:, None]
        overlap = iou(output.boxes_at(image, prior), objects.boxes[:, None]).clamp(min=1e-4)
        score = output.scores_at(image, prior, labels).clamp(min=1e-12)
        alignment = self.alpha * score.log() + self.beta * overlap.log()
        columns, wanted = top(
            alignment, valid & inside_or_nearest(output, objects, prior), self.top_k
        )
        prior, overlap, alignment = (v.gather(1, columns) for v in (prior, overlap, alignment))
        chosen = settle(output, objects, prior, wanted, overlap)
        alignment = alignment.masked_fill(~chosen, -1e30)
        share = (alignment - alignment.amax(1, keepdim=True)).exp()
        return Assignment(prior, chosen, share * (overlap * chosen).amax(1, keepdim=True))
