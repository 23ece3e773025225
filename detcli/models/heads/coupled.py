"""YOLOv3's head (Redmon and Farhadi): one 1x1 convolution gives everything."""

from torch import Tensor, nn

from detcli.models.anchors import Anchors, per_level
from detcli.models.coders import CellCoder
from detcli.models.heads.base import RARE, DenseHead, Features
from detcli.models.layers import Output
from detcli.registry import HEADS

COCO_ANCHORS = (
    *((10, 13), (16, 30), (33, 23)),
    *((30, 61), (62, 45), (59, 119)),
    *((116, 90), (156, 198), (373, 326)),
)


@HEADS.register("coupled")
class CoupledHead(DenseHead):
    """A (5 + C) channels: per anchor x, y, width, height, objectness and the classes.

    `anchors` are widths and heights in pixels, shared out over the levels from the finest; `auto`
    fits three per level to the data.
    """

    extra = "objectness"
    trained_by = ("best_anchor", "can only place a centre inside its own cell")

    def __init__(self, features: Features, *, anchors: Anchors = COCO_ANCHORS) -> None:
        super().__init__(features, CellCoder(), per_level(anchors, features.strides))
        bias = [0.0] * 4 + [RARE] + [-1.0] * self.classes
        rows = [-1] * 5 + list(range(self.classes))
        self.outputs = nn.ModuleList(
            Output(width, bias * self.per_cell, rows * self.per_cell) for width in features.channels
        )

    def grid(self, level: int, features: Tensor) -> Tensor:
        """One level's raw output, laid out (batch, anchor, y, x, 5 + C)."""
        return (
            self.outputs[level](features).unflatten(1, (self.per_cell, -1)).permute(0, 1, 3, 4, 2)
        )

    def predict(self, level: int, features: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        parts = self.grid(level, features).split([4, 1, self.classes], -1)
        boxes, objectness, logits = (part.permute(0, 1, 4, 2, 3).flatten(1, 2) for part in parts)
        return logits, boxes, objectness
