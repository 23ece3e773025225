"""The one interface that the engine trains and runs."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from detcli.config import NmsConfig
from detcli.inference.card import Origin
from detcli.inference.detections import Detections
from detcli.models.batch import Batch
from detcli.models.devices import is_out_of_memory, memory_explained
from detcli.ops.suppress import suppress

Candidates = tuple[Tensor, Tensor, Tensor]  # one image's xyxy boxes (D, 4), scores and labels (D,)


class Detector(nn.Module):
    """Subclasses give `loss` and `scored_boxes`."""

    origin: Origin | None = None
    multiple = 32  # of its input's sides
    square = False  # whether its input must be
    prunable = False
    one_by_one = False  # whether `scored_boxes` takes a single image only
    traces_any_shape = True  # whether a trace of it holds for other shapes than the example's
    spare_parameters = False  # whether some get no gradient

    def __init__(self, nms: NmsConfig) -> None:
        super().__init__()
        self.nms = nms
        self.precision = torch.float32  # of the network; boxes, losses and NMS are always float32

    def loss(self, batch: Batch) -> dict[str, Tensor]:
        """Named scalar losses, whose sum is minimised."""
        raise NotImplementedError

    def scored_boxes(self, images: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """All `xyxy` boxes (B, P, 4) and their scores (B, P, C), for images (B, H, W, 3) uint8.

        `tokens` are their `vit_tokens`, where those are known already.
        """
        raise NotImplementedError

    def vit_tokens(self, images: Tensor) -> Tensor | None:
        """The output (B, h, w, C) of a frozen ViT in its backbone, if it has one."""
        return None

    def feature_map(self, images: Tensor) -> Tensor:
        """A map (B, h, w, C) that spans the images, for a student to distil."""
        raise NotImplementedError

    def candidates(self, images: Tensor, min_score: float) -> list[Candidates]:
        """Each image's detections before NMS."""
        found = []
        for batch in images.split(1) if self.one_by_one else [images]:
            for boxes, scores in zip(*self.scored_boxes(batch)):
                rows, values, labels = self.best_scores(scores, min_score)
                found.append((boxes[rows], values, labels))
        return found

    def pretrained_parameters(self) -> Iterator[nn.Parameter]:
        """The parameters that learn at the backbone's lower rate."""
        raise NotImplementedError

    def rate_shares(self) -> dict[nn.Parameter, float]:
        """The parameters that learn at only a share of their usual rate."""
        return {}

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

    def best_scores(self, scores: Tensor, min_score: float) -> tuple[Tensor, Tensor, Tensor]:
        """The rows, scores and labels of the entries of `scores` (P, C) that NMS should see."""
        rows, labels = (scores >= min_score).nonzero().unbind(1)
        values, room = scores[rows, labels], self.nms.candidates
        if len(values) > room:
            best = values.topk(room, sorted=False).indices.sort().values
            rows, values, labels = rows[best], values[best], labels[best]
        return rows, values, labels
