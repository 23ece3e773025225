"""FCOS's head (Tian et al.): each point gives its distances to the sides of the box around it."""

from torch import Tensor

from detcli.config import Depth
from detcli.models.coders import DistanceCoder
from detcli.models.heads.base import DenseOutput, Features, TowerHead
from detcli.registry import HEADS


@HEADS.register("fcos")
class FcosHead(TowerHead):
    """Towers shared by all levels. Centre-ness marks down the poor boxes of off-centre points."""

    extra = "centerness"

    def __init__(self, features: Features, *, convs: Depth = 2, separable: bool = True) -> None:
        super().__init__(features, DistanceCoder(), [1.0] * 4, convs, separable, shared=True)

    def scores(self, output: DenseOutput) -> Tensor:
        return super().scores(output).sqrt()
