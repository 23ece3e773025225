"""YOLOX's head (Ge et al.): anchor-free, with objectness on the box branch."""

import math

from detcli.config import Depth
from detcli.models.coders import DeltaCoder
from detcli.models.heads.base import Features, TowerHead
from detcli.registry import HEADS


@HEADS.register("yolox")
class YoloxHead(TowerHead):
    """Each cell gives a centre shift, a log size, and a score of objectness times class."""

    extra = "objectness"

    def __init__(self, features: Features, *, convs: Depth = 2, separable: bool = True) -> None:
        super().__init__(features, DeltaCoder(), [0, 0, math.log(4), math.log(4)], convs, separable)
