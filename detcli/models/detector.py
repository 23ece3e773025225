"""The one interface that the engine trains and runs."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from detcli.config import ModelConfig, NmsConfig
from detcli.inference.card import Origin
from detcli.inference.detections import Detections
from detcli.models.backbones import Backbone
from detcli.models.batch import Batch
from detcli.models.losses.hint import hint_loss
from detcli.models.memory import is_out_of_memory, memory_explained
from detcli.ops.suppress import suppress

Candidates = tuple[Tensor, Tensor, Tensor]  # one image's xyxy boxes (D, 4), scores and labels (D,)


class Detector(nn.Module):
    """Subclasses give `loss` and `scored_boxes`."""

    origin: Origin | None = None
    multiple = 32  # of the canvas's sides
    square = False  # whether the canvas must be
    one_by_one = False  # whether `scored_boxes` takes a single image only
    spare_parameters = False  # whether some get no gradient

    def __init__(self, nms: NmsConfig) -> None:
        super().__init__()
        self.nms = nms
        self.precision = torch.float32  # of the network; boxes, losses and NMS are always float32

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Named scalar losses, whose sum is minimised."""
        raise NotImplementedError

    def scored_boxes(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """All `xyxy` boxes (B, P, 4) and their scores (B, P, C), for images (B, H, W, 3) uint8."""
        raise NotImplementedError

    def hints(self, images: Tensor) -> Tensor:
        """A feature map (B, h, w, C) that spans the images, for a student to learn from."""
        raise NotImplementedError

    def candidates(self, images: Tensor, min_score: float) -> list[Candidates]:
        """Each image's detections before NMS."""
        found = []
        for boxes, scores in zip(*self.scored_boxes(images)):
            rows, values, labels = self.best_scores(scores, min_score)
            found.append((boxes[rows], values, labels))
        return found

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        """The parameters that learn at the backbone's lower rate."""
        raise NotImplementedError

    def rate_shares(self) -> dict[nn.Parameter, float]:
        """The parameters that learn at only a share of their usual rate."""
        return {}

    def hold_pretrained(self, held: bool) -> None:
        """While held, the pretrained parameters get no gradients, and cost no backward pass."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """`loss`, under the name that DistributedDataParallel calls."""
        return self.loss(batch)

    @torch.inference_mode()
    def detect(self, images: np.ndarray, min_score: float) -> list[Detections]:
        """Detections with raw scores, in the pixels of `images` (B, H, W, 3) uint8 RGB."""
        with memory_explained():
            try:
                return self._detect(torch.from_numpy(images).to(self.device), min_score)
            except RuntimeError as error:
                if len(images) == 1 or not is_out_of_memory(error):
                    raise
        halves = np.array_split(images, 2)  # past the handler, whose traceback held the tensors
        return [found for half in halves for found in self.detect(half, min_score)]

    def _detect(self, images: Tensor, min_score: float) -> list[Detections]:
        found = []
        for boxes, scores, labels in self.candidates(images, min_score):
            finite = boxes.sum(1).isfinite()
            boxes, scores, labels = boxes[finite], scores[finite], labels[finite]
            keep, scores = suppress(boxes, scores, labels, self.nms, min_score)
            found.append(
                Detections(*(v.cpu().numpy() for v in (boxes[keep], scores, labels[keep])))
            )
        return found

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    def mixed_precision(self, images: Tensor) -> AbstractContextManager[object]:
        """The context that the network itself runs in."""
        mixed = self.precision != torch.float32
        return torch.autocast(images.device.type, self.precision if mixed else None, mixed)

    def best_scores(self, scores: Tensor, min_score: float) -> tuple[Tensor, Tensor, Tensor]:
        """The rows, scores and labels of the entries of `scores` (P, C) that NMS should see."""
        rows, labels = (scores >= min_score).nonzero().unbind(1)
        values, room = scores[rows, labels], self.nms.candidates
        if len(values) > room:
            best = values.topk(room, sorted=False).indices.sort().values
            rows, values, labels = rows[best], values[best], labels[best]
        return rows, values, labels


class Assembled(Detector):
    """A detector made of a backbone, a neck and a head."""

    def __init__(self, config: ModelConfig, backbone: Backbone, neck: Any, head: nn.Module) -> None:
        super().__init__(config.nms)
        self.backbone, self.neck, self.head, self.origin = backbone, neck, head, backbone.origin

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        with self.mixed_precision(batch.images):
            maps = self.neck(self.backbone(batch.images, batch.tokens))
        losses = self.head_losses(maps, batch)
        return losses if batch.hints is None else losses | {"hint": hint_loss(maps[0], batch.hints)}

    def head_losses(self, maps: list[Tensor], batch: Batch) -> dict[str, Tensor]:
        """The losses of the head on the neck's levels."""
        raise NotImplementedError

    def hints(self, images: Tensor) -> Tensor:
        return self.features(images)[0].permute(0, 2, 3, 1)

    def features(self, images: Tensor) -> list[Tensor]:
        """The neck's levels, in float32."""
        with self.mixed_precision(images):
            return [level.float() for level in self.neck(self.backbone(images))]

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        return self.backbone.body.parameters() if self.origin else iter(())

    def hold_pretrained(self, held: bool) -> None:
        self.backbone.held = held and self.origin is not None
