"""The anchor-free head of recent YOLOs: each side's distance is a distribution over bins."""

from typing import Annotated

from msgspec import Meta

from detcli.config import Depth
from detcli.models.coders import DistanceCoder
from detcli.models.heads.base import Features, TowerHead
from detcli.registry import HEADS


@HEADS.register("decoupled")
class DecoupledHead(TowerHead):
    """Separate class and box branches on each level, with no objectness."""

    def __init__(
        self,
        features: Features,
        *,
        bins: Annotated[int, Meta(ge=2, le=1024)] = 16,
        convs: Depth = 2,
        separable: bool = True,
    ) -> None:
        # Even logits would start every box 15 cells wide; most objects are about 5.
        start = [-0.4 * min(step, 15) for step in range(bins)] * 4
        super().__init__(features, DistanceCoder(bins), start, convs, separable)
