"""Box refinement: a second stage that moves each side to where the object ends.

A dense head guesses all four sides from one point, so its error grows with the object. This reads
the finest level along the sides themselves (after Wang et al., "Side-Aware Boundary Localization").
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detcli.models.batch import Objects
from detcli.models.devices import to_device
from detcli.models.layers import OUTPUT_GAIN, conv

REFINED = 300  # of an image's boxes, the best first
GRID, WIDTH = 12, 32  # the points that are read each way, and their channels
REACH = 0.75  # of the grid from a box's centre, in box sizes
SAMPLES = 32  # jittered copies of an image's objects, to learn from
NOISE = 0.11  # of their sides, in box sizes
WEIGHT = 4.0


def best_rows(scores: Tensor, most: int) -> Tensor:
    """(B, K, 1) the rows of each image's `most` best boxes by `scores` (B, P, C), or all P."""
    best = scores.amax(2)
    count = (best >= 0).sum(1).max().clamp(1, most)  # a trace would fix one taken from the shape
    return best.topk(count).indices.unsqueeze(2)  # type: ignore[arg-type]


class Refiner(nn.Module):
    """`channels` and `stride` are those of the level that it reads. It ignores classes."""

    steps: Tensor
    prior: Tensor

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride, self.narrow = stride, conv(channels, WIDTH, 1)
        self.look = nn.Sequential(
            nn.Conv2d(2 * WIDTH, WIDTH, 1),
            nn.SiLU(),
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1),
            nn.SiLU(),
        )
        self.sides = nn.Sequential(
            nn.Conv1d(2 * WIDTH, WIDTH, 3, padding=1), nn.SiLU(), nn.Conv1d(WIDTH, 2, 3, padding=1)
        )
        steps = torch.linspace(-REACH, REACH, GRID)
        # Untrained, it leaves each side where it is.
        prior = -((steps - torch.tensor([[-0.5], [0.5]])) / NOISE).square() / 2
        self.register_buffer("steps", steps, persistent=False)
        self.register_buffer("prior", prior, persistent=False)

    def forward(self, level: Tensor, boxes: Tensor) -> Tensor:
        """Better `xyxy` boxes (B, K, 4) for rough ones, from the level (B, C, H, W)."""
        centres = (boxes[..., :2] + boxes[..., 2:]).unsqueeze(3) / 2
        sizes = (boxes[..., 2:] - boxes[..., :2]).clamp(min=2).unsqueeze(3)
        x, y = ((centres + sizes * self.steps) * 2 / self.stride).unbind(2)
        x, y = (x / level.shape[3] - 1).unsqueeze(2), (y / level.shape[2] - 1).unsqueeze(3)
        grid = torch.stack(torch.broadcast_tensors(x, y), 4).flatten(1, 2)
        crops = F.grid_sample(self.narrow(level.float()), grid, align_corners=False)
        crops = crops.permute(0, 2, 3, 1).reshape(-1, GRID, GRID, WIDTH)
        # Unlike the box's middle is what tells this object from its neighbours.
        unlike = (crops - crops[:, 4:-4, 4:-4].mean((1, 2), keepdim=True)).abs()
        seen = self.look(torch.cat([crops, unlike], 3).permute(0, 3, 1, 2))
        profiles = [torch.cat([seen.mean(across), seen.amax(across)], 1) for across in (2, 3)]
        logits = OUTPUT_GAIN * self.sides(torch.stack(profiles, 1).flatten(0, 1)) + self.prior
        places = (logits.softmax(2) @ self.steps).reshape(boxes.shape[0], -1, 2, 2)  # axis, end
        return (centres + sizes * places).transpose(2, 3).flatten(2)

    def refine_best(self, level: Tensor, boxes: Tensor, scores: Tensor) -> Tensor:
        """All boxes (B, P, 4), with the best by their scores (B, P, C) refined."""
        rows = best_rows(scores, REFINED).expand(-1, -1, 4)
        return boxes.scatter(1, rows, self(level, boxes.gather(1, rows)))

    def loss(self, level: Tensor, objects: Objects) -> Tensor:
        """The error of the sides in box sizes, after refining jittered copies of the objects."""
        counts = torch.tensor(objects.counts)[:, None]
        rows = (counts.cumsum(0) - counts + torch.rand(len(counts), SAMPLES) * counts).long()
        rows, present = (to_device(v, level.device) for v in (rows, counts > 0))
        truth = F.pad(objects.boxes, (0, 0, 0, 1))[rows]  # an image may have no objects
        sizes = (truth[..., 2:] - truth[..., :2]).repeat(1, 1, 2).clamp(min=4)
        rough = truth + sizes * NOISE * torch.randn_like(truth).clamp(-2, 2)
        return WEIGHT * (((self(level, rough) - truth).abs() / sizes).sum(2) * present).mean()
