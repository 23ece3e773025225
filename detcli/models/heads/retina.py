"""RetinaNet's head (Lin et al.): offsets from anchors of several scales and ratios."""

from detcli.config import Depth, Positive
from detcli.models.anchors import Anchors, per_level
from detcli.models.coders import DeltaCoder
from detcli.models.heads.base import Features, TowerHead
from detcli.registry import HEADS


@HEADS.register("retina")
class RetinaHead(TowerHead):
    """Class and box subnets shared by all levels. Anchors are `scales` strides wide at each of
    `ratios` (height over width), unless `anchors` lists them or is `auto`."""

    def __init__(
        self,
        features: Features,
        *,
        scales: tuple[Positive, ...] = (3.0, 3.8, 4.8),
        ratios: tuple[Positive, ...] = (0.5, 1.0, 2.0),
        anchors: Anchors | None = None,
        convs: Depth = 2,
        separable: bool = True,
    ) -> None:
        if anchors is None:
            anchors = tuple(
                (stride * scale / ratio**0.5, stride * scale * ratio**0.5)
                for stride in features.strides
                for scale in scales
                for ratio in ratios
            )
        shapes = per_level(anchors, features.strides)
        super().__init__(features, DeltaCoder(), [0.0] * 4, convs, separable, True, shapes)
