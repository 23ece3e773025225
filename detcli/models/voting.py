"""Box voting (after Gidaris and Komodakis, 2015).

Several priors see each object. They err in different ways, so their mean is tighter than the best.
"""

import torch
from torch import Tensor

from detcli.models.overlap import iou

VOTERS = 200  # of an image's boxes, the best first
SAME = 0.6  # the IoU above which two boxes of a class are of one object


def best_rows(scores: Tensor, most: int) -> Tensor:
    """(B, K, 1) the rows of each image's `most` best boxes by `scores` (B, P, C), or all P."""
    best = scores.amax(2)
    count = (
        (best >= 0).sum(1).max().clamp(1, most)
    )  # a trace would fix a count taken from the shape
    return best.topk(count).indices.unsqueeze(2)  # type: ignore[arg-type]


def vote(boxes: Tensor, scores: Tensor, voters: int = VOTERS) -> Tensor:
    """`xyxy` boxes (B, P, 4), the best of them moved to the mean of their like, weighted by
    `scores` (B, P, C). It comes before any threshold, so that none can move a box."""
    rows = best_rows(scores, voters)
    weights, labels = scores.gather(1, rows.expand(-1, -1, scores.shape[2])).max(2)
    own = boxes.gather(1, rows.expand(-1, -1, 4))
    alike = (iou(own[:, :, None], own[:, None]) > SAME) & (labels[:, :, None] == labels[:, None])
    shares = alike * weights[:, None]
    total = shares.sum(2, keepdim=True)
    means = torch.where(total > 0, shares @ own / total, own)  # an empty box is like no other
    return boxes.scatter(1, rows.expand(-1, -1, 4), means)
