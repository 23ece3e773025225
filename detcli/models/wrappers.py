"""Flip test-time augmentation (TTA) and box voting. Each wraps any detector, for inference only."""

import torch
from torch import Tensor

from detcli.config import ModelConfig
from detcli.models.detector import Detector
from detcli.models.overlap import iou
from detcli.models.refiner import best_rows
from detcli.ops.voting import SAME, VOTERS, voters


def for_inference(detector: Detector, config: ModelConfig) -> Detector:
    """The detector inside the wrappers that the config turns on."""
    if config.mirror:
        detector = FlipTTA(detector)
    if config.vote:
        detector = BoxVoting(detector, voters(config))
    return detector


class Wrapper(Detector):
    """A detector that changes the `scored_boxes` of another."""

    def __init__(self, inner: Detector) -> None:
        super().__init__(inner.nms)
        self.inner, self.multiple, self.one_by_one = inner, inner.multiple, inner.one_by_one

    def feature_map(self, images: Tensor) -> Tensor:
        return self.inner.feature_map(images)


class FlipTTA(Wrapper):
    """Each image's boxes are followed by those of its horizontal flip, flipped back."""

    def scored_boxes(self, images: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        # A frozen ViT is most of the cost, so its tokens are flipped and not computed again.
        tokens = self.inner.vit_tokens(images) if tokens is None else tokens
        if self.one_by_one:
            boxes, scores = self.inner.scored_boxes(images, tokens)
            flipped = None if tokens is None else tokens.flip(2)
            flip_boxes, flip_scores = self.inner.scored_boxes(images.flip(2), flipped)
        else:
            both = None if tokens is None else torch.cat([tokens, tokens.flip(2)])
            boxes, scores = self.inner.scored_boxes(torch.cat([images, images.flip(2)]), both)
            (boxes, flip_boxes), (scores, flip_scores) = boxes.chunk(2), scores.chunk(2)
        width, (x1, y1, x2, y2) = images.shape[2], flip_boxes.unbind(2)
        flip_boxes = torch.stack([width - x2, y1, width - x1, y2], 2)
        return torch.cat([boxes, flip_boxes], 1), torch.cat([scores, flip_scores], 1)


class BoxVoting(Wrapper):
    """Several priors see each object and err in different ways, so their mean is tighter than the
    best (Gidaris and Komodakis, 2015). Voting comes before any threshold, so none moves a box."""

    def __init__(self, inner: Detector, voters: int) -> None:
        super().__init__(inner)
        self.voters = voters

    def scored_boxes(self, images: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        boxes, scores = self.inner.scored_boxes(images, tokens)
        return vote(boxes, scores, self.voters), scores


def vote(boxes: Tensor, scores: Tensor, voters: int = VOTERS) -> Tensor:
    """`xyxy` boxes (B, P, 4), with each of the best moved to the mean of those of its class that
    overlap it, weighted by `scores` (B, P, C)."""
    rows = best_rows(scores.amax(2), voters).unsqueeze(2)
    weights, labels = scores.gather(1, rows.expand(-1, -1, scores.shape[2])).max(2)
    own = boxes.gather(1, rows.expand(-1, -1, 4))
    alike = (iou(own[:, :, None], own[:, None]) > SAME) & (labels[:, :, None] == labels[:, None])
    shares = alike * weights[:, None]
    total = shares.sum(2, keepdim=True)
    means = torch.where(total > 0, shares @ own / total, own)  # an empty box overlaps no other
    return boxes.scatter(1, rows.expand(-1, -1, 4), means)
