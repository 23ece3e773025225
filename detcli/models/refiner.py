"""Box refinement: a second stage that moves each side to where the object ends, and may rescore.

A dense head guesses all four sides from one point, so its error grows with the object. This reads
the finest level along the sides themselves (after Wang et al., "Side-Aware Boundary Localization").
Rescoring ranks tight boxes first, by a predicted IoU (after Jiang et al., "IoU-Net").
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detcli.config import RefinerConfig
from detcli.models.layers import OUTPUT_GAIN, conv
from detcli.models.priors import Priors

GRID, WIDTH = 12, 32  # the points that are read each way, and their channels
DETAIL = 16  # more channels, from the backbone at stride 4
SUMMARY = 64  # channels that describe a whole box
REACH = 0.75  # of the grid from a box's centre, in box sizes
SPREAD = 0.11  # of an untrained refiner's guess for a side, in box sizes
LEAST_QUALITY = 0.05  # the factor on the scores of the worst boxes, and of those not refined


def best_rows(scores: Tensor, most: int, min_score: float = 0.0) -> Tensor:
    """(B, K, 1) the rows of each image's best boxes by `scores` (B, P, C). K is what the image with
    the most boxes of `min_score` needs, up to `most`."""
    best = scores.amax(2)
    # A trace would fix a count that was taken from the shape.
    count = (best >= min_score).sum(1).max().clamp(1, most)
    return best.topk(count).indices.unsqueeze(2)  # type: ignore[arg-type]


class Refiner(nn.Module):
    """`channels` and `stride` are those of the neck's level that it reads. It ignores classes."""

    steps: Tensor
    prior: Tensor

    def __init__(self, channels: int, stride: int, config: RefinerConfig) -> None:
        super().__init__()
        self.config = config
        self.fixed_shapes = False  # for exports: run on `config.boxes` boxes, whatever they score
        self.stride, self.narrow = stride, conv(channels, WIDTH, 1)
        self.width = WIDTH + DETAIL if config.detail else WIDTH
        self.look = nn.Sequential(
            nn.Conv2d(2 * self.width, WIDTH, 1),
            nn.SiLU(),
            nn.Conv2d(WIDTH, WIDTH, 3, padding=1),
            nn.SiLU(),
        )
        self.sides = nn.Sequential(
            nn.Conv1d(2 * WIDTH, WIDTH, 3, padding=1), nn.SiLU(), nn.Conv1d(WIDTH, 2, 3, padding=1)
        )
        self.rescorer = _Rescorer() if config.rescore else None
        steps = torch.linspace(-REACH, REACH, GRID)
        # Untrained, it leaves each side where it is.
        prior = -((steps - torch.tensor([[-0.5], [0.5]])) / SPREAD).square() / 2
        self.register_buffer("steps", steps, persistent=False)
        self.register_buffer("prior", prior, persistent=False)

    def read(self, maps: list[Tensor]) -> list[Tensor]:
        """The features (B, C, H, W) that boxes are refined on, from a detector's own."""
        narrowed = self.narrow(maps[0].float())
        return [narrowed, maps[-1].float()] if self.config.detail else [narrowed]

    def forward(self, features: list[Tensor], boxes: Tensor) -> tuple[Tensor, Tensor | None]:
        """Better `xyxy` boxes (B, K, 4) for rough ones; and if it rescores, the logits (B, K) of
        their quality."""
        centres = (boxes[..., :2] + boxes[..., 2:]).unsqueeze(3) / 2
        sizes = (boxes[..., 2:] - boxes[..., :2]).clamp(min=2).unsqueeze(3)
        x, y = ((centres + sizes * self.steps) * 2 / self.stride).unbind(2)
        height, width = features[0].shape[2:]
        x, y = (x / width - 1).unsqueeze(2), (y / height - 1).unsqueeze(3)
        grid = torch.stack(torch.broadcast_tensors(x, y), 4).flatten(1, 2)
        read = [F.grid_sample(level, grid, align_corners=False) for level in features]
        crops = torch.cat([part.permute(0, 2, 3, 1) for part in read], 3)
        crops = crops.reshape(-1, GRID, GRID, self.width)
        # Unlike the box's middle is what tells this object from its neighbours.
        unlike = (crops - crops[:, 4:-4, 4:-4].mean((1, 2), keepdim=True)).abs()
        seen = self.look(torch.cat([crops, unlike], 3).permute(0, 3, 1, 2))
        seen = seen.permute(0, 2, 3, 1)  # as it lies in memory, which is faster to reduce
        profiles = [torch.cat([seen.mean(across), seen.amax(across)], 2) for across in (1, 2)]
        along = self.sides[:2](torch.stack(profiles, 1).flatten(0, 1).transpose(1, 2))
        logits, quality = OUTPUT_GAIN * self.sides[2](along) + self.prior, None
        if self.rescorer is not None:
            corrections, quality = self.rescorer(along)
            logits, quality = logits + corrections, quality.reshape(boxes.shape[0], -1)
        places = (logits.softmax(2) @ self.steps).reshape(boxes.shape[0], -1, 2, 2)  # axis, end
        return (centres + sizes * places).transpose(2, 3).flatten(2), quality

    def refine_best(
        self, maps: list[Tensor], boxes: Tensor, scores: Tensor, priors: Priors
    ) -> tuple[Tensor, Tensor]:
        """All boxes (B, P, 4) and scores (B, P, C), with the best boxes refined and rescored."""
        config, features, best = self.config, self.read(maps), scores.amax(2, keepdim=True)
        ranks = best
        if config.rescore:  # a box that is left out loses its score, so duplicates must go first
            ranks = best + (priors.peaks(best[..., 0]).unsqueeze(2) & (best >= config.min_score))
        rows = best_rows(ranks, config.boxes, 0 if self.fixed_shapes else config.min_score)
        rough = refined = boxes.gather(1, rows.expand(-1, -1, 4))
        for _ in range(config.passes):
            refined, quality = self(features, refined)
        # Another image of the batch may have had more boxes to refine.
        due = best.gather(1, rows) >= config.min_score
        boxes = boxes.scatter(1, rows.expand(-1, -1, 4), torch.where(due, refined, rough))
        if quality is None:
            return boxes, scores
        # Not `zeros_like`, whose shape the ONNX exporter takes for a constant.
        factors = (0 * best).scatter(1, rows, quality.sigmoid().unsqueeze(2) * due)
        return boxes, scores * factors.clamp(min=LEAST_QUALITY)


class _Rescorer(nn.Module):
    """Sees both axes of a box at once. From their profiles (2 K, WIDTH, GRID), it gives corrections
    (2 K, 2, GRID) to the logits of the sides, and the logits (K, 1) of the box's quality."""

    def __init__(self) -> None:
        super().__init__()
        self.summary = nn.Sequential(nn.Linear(2 * WIDTH * GRID, SUMMARY), nn.SiLU())
        self.corrections, self.quality = nn.Linear(SUMMARY, 4 * GRID), nn.Linear(SUMMARY, 1)
        nn.init.zeros_(self.corrections.weight)
        nn.init.zeros_(self.corrections.bias)

    def forward(self, profiles: Tensor) -> tuple[Tensor, Tensor]:
        # With so many inputs, Adam's steps would otherwise be too large.
        summary = self.summary(profiles.reshape(-1, 2 * WIDTH * GRID) / OUTPUT_GAIN)
        return self.corrections(summary).reshape(-1, 2, GRID), OUTPUT_GAIN * self.quality(summary)
