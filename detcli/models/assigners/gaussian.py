"""CenterNet's assignment: one positive at each centre, in a Gaussian of forgiven negatives."""

from detcli.config import Positive, Weight
from detcli.models.assigners.base import Assigner, Assignment, settle
from detcli.models.batch import Objects
from detcli.models.heads.base import DenseHead, DenseOutput
from detcli.models.overlap import area
from detcli.registry import ASSIGNERS


@ASSIGNERS.register("gaussian")
class Gaussian(Assigner):
    """The Gaussian's deviation is `spread` of the object's width and height. A negative counts
    (1 - heat)^`beta`."""

    needs_anchors = False

    def __init__(self, *, spread: Positive = 0.09, beta: Weight = 4.0) -> None:
        self.spread, self.beta = spread, beta

    def objection(self, head: DenseHead) -> str | None:
        if len(head.strides) > 1:
            return "draws its heat map on one level; set model.neck.levels to one, such as [4]"
        return super().objection(head)

    def __call__(self, output: DenseOutput, objects: Objects) -> Assignment:
        prior, wanted = output.priors.around(objects.centres, 0)
        images, _, classes = output.logits.shape
        points = output.priors.places.points
        columns = output.priors.sizes[0][1]
        deviation = (self.spread * objects.sizes).clamp(min=0.3 * output.priors.strides[0])
        across, down = (
            (-0.5 * ((line - points[prior, axis]) / deviation[:, axis, None]).square()).exp()
            for axis, line in enumerate((points[:columns, 0], points[::columns, 1]))
        )
        each = (down[:, :, None] * across[:, None]).flatten(1)
        maps = (objects.image * classes + objects.labels)[:, None].expand_as(each)
        heat = each.new_zeros(images * classes, len(points)).scatter_reduce_(0, maps, each, "amax")
        background = (1 - heat).pow(self.beta).view(images, classes, -1).transpose(1, 2)
        chosen = settle(output, objects, prior, wanted, -area(objects.boxes)[:, None])
        return Assignment(prior, chosen, None, background)
