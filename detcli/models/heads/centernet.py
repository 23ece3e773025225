"""CenterNet's head (Zhou et al., "Objects as Points"): objects are the peaks of a heat map."""

import math

from torch import Tensor
from torch.nn import functional as F

from detcli.config import Depth
from detcli.errors import UserError
from detcli.models.coders import DeltaCoder
from detcli.models.heads.base import DenseOutput, Features, TowerHead
from detcli.registry import HEADS


@HEADS.register("centernet")
class CenterNetHead(TowerHead):
    """On one level: a heat map per class, and at each cell the centre's offset and the log size."""

    trained_by = ("gaussian", "reads one peak per object off its heat map")

    def __init__(self, features: Features, *, convs: Depth = 1, separable: bool = True) -> None:
        if len(features.strides) > 1:
            raise UserError("model.neck.levels: the centernet head takes one level, such as [4].")
        size = math.log(48 / features.strides[0])
        super().__init__(features, DeltaCoder(), [0, 0, size, size], convs, separable)

    def scores(self, output: DenseOutput) -> Tensor:
        """Only a cell that beats its eight neighbours scores, which takes the place of NMS."""
        heat = output.logits.transpose(1, 2).unflatten(2, output.priors.sizes[0])
        peaks = (heat == F.max_pool2d(heat, 3, 1, 1)).flatten(2).transpose(1, 2)
        return super().scores(output) * peaks
