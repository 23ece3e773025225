"""What dense heads have in common: their output, and the towers that most are made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from detcli.errors import UserError
from detcli.models.coders import Coder
from detcli.models.layers import Output, conv
from detcli.models.priors import Priors, Shapes, make_priors

RARE = -6.0  # the logit that scores start from: nearly everything is background


class Features(NamedTuple):
    """What a head is built on: the neck's levels, and the number of classes."""

    channels: Sequence[int]
    strides: Sequence[int]
    classes: int


@dataclass(frozen=True)
class DenseOutput:
    """A dense head's float32 outputs for B images and P priors."""

    logits: Tensor  # (B, P, C)
    raw_boxes: Tensor  # (B, P, coder.width)
    extra: Tensor | None  # (B, P) logits of objectness or centre-ness
    priors: Priors
    coder: Coder

    def boxes_at(self, image: Tensor, prior: Tensor) -> Tensor:
        """The `xyxy` boxes (..., 4) of some priors, given as two index tensors that broadcast."""
        offsets = self.coder.offsets(self.raw_boxes[image, prior])
        return self.coder.decode(offsets, self.priors.places.take(prior))

    def scores_at(self, image: Tensor, prior: Tensor, label: Tensor) -> Tensor:
        """The scores (...,) of some priors, each for one class."""
        scores = self.logits[image, prior, label].sigmoid()
        return scores if self.extra is None else scores * self.extra[image, prior].sigmoid()


class DenseHead(nn.Module):
    """A head that predicts from every prior. Subclasses give `predict`."""

    extra: Literal["objectness", "centerness"] | None = None
    trained_by: tuple[str, str] | None = None  # the only assigner that can train it, and why

    def __init__(self, features: Features, coder: Coder, anchors: Shapes | None = None) -> None:
        super().__init__()
        self.strides, self.classes, self.coder = features.strides, features.classes, coder
        self.anchored = anchors is not None
        self.shapes = anchors or tuple(((stride, stride),) for stride in self.strides)
        self.per_cell = len(self.shapes[0])

    def predict(self, level: int, features: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        """Class logits (B, A * C, H, W), raw boxes (B, A * width, H, W), extra (B, A, H, W)."""
        raise NotImplementedError

    def forward(self, maps: list[Tensor]) -> DenseOutput:
        def rows(levels: Sequence[Tensor]) -> Tensor:
            # Channels last comes first, so that a runtime with that layout need move nothing.
            split = [x.permute(0, 2, 3, 1).unflatten(3, (self.per_cell, -1)) for x in levels]
            if self.per_cell > 1:
                split = [level.permute(0, 3, 1, 2, 4) for level in split]
            return torch.cat([level.flatten(1, 3) for level in split], 1)

        logits, boxes, extra = zip(*(self.predict(*item) for item in enumerate(maps)))
        priors = make_priors(maps, self.strides, self.shapes)
        extras = rows(extra)[..., 0] if self.extra else None
        return DenseOutput(rows(logits), rows(boxes), extras, priors, self.coder)

    def scores(self, output: DenseOutput) -> Tensor:
        """(B, P, C) scores at prediction time."""
        scores = output.logits.sigmoid()
        return scores if output.extra is None else scores * output.extra.sigmoid()[..., None]


class TowerHead(DenseHead):
    """One stack of 3x3 convolutions for classes and one for boxes, per level or `shared` by all.

    `start` is the bias of the box outputs of one anchor: the box that training starts from.
    """

    def __init__(
        self,
        features: Features,
        coder: Coder,
        start: Sequence[float],
        convs: int,
        separable: bool,
        shared: bool = False,
        anchors: Shapes | None = None,
    ) -> None:
        super().__init__(features, coder, anchors)
        if shared and len(set(features.channels)) > 1:
            raise UserError("model.neck: this head shares its layers, so it needs an fpn or pan.")
        widths = features.channels[:1] if shared else features.channels

        def towers() -> nn.ModuleList:
            blocks = (
                [conv(w, w, separable=separable, shared=shared) for _ in range(convs)]
                for w in widths
            )
            return nn.ModuleList(nn.Sequential(*stack) for stack in blocks)

        def outputs(bias: Sequence[float], classes: Sequence[int] = ()) -> nn.ModuleList:
            rows = [*bias] * self.per_cell, [*classes] * self.per_cell
            return nn.ModuleList(Output(width, *rows) for width in widths)

        self.class_towers, self.box_towers = towers(), towers()
        self.class_outputs = outputs([RARE] * self.classes, range(self.classes))
        self.box_outputs = outputs(start)
        if self.extra:
            self.extra_outputs = outputs([RARE if self.extra == "objectness" else 0.0])

    def predict(self, level: int, features: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        level %= len(self.box_towers)
        for_boxes = self.box_towers[level](features)
        logits = self.class_outputs[level](self.class_towers[level](features))
        extra = self.extra_outputs[level](for_boxes) if self.extra else None
        return logits, self.box_outputs[level](for_boxes), extra
