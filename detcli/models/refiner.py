"""Box refinement: a second stage that moves each side to where the object ends, and may rescore.

A dense head guesses all four sides from one point, so its error grows with the object. This reads
the finest level along the sides themselves (after Wang et al., "Side-Aware Boundary Localization").
Rescoring ranks tight boxes first, by a predicted IoU (after Jiang et al., "IoU-Net").
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detcli.config import RefinerConfig
from detcli.models.devices import autocast
from detcli.models.layers import OUTPUT_GAIN, conv
from detcli.models.priors import Priors

GRID, WIDTH = 12, 32  # the points that are read each way, and their channels
DETAIL = 16  # more channels, from the backbone at stride 4
SUMMARY = 64  # channels that describe a whole box
REACH = 0.75  # of the grid from a box's centre, in box sizes
SPREAD = 0.11  # of an untrained refiner's guess for a side, in box sizes
LEAST_QUALITY = 0.05  # the factor on the scores of the worst boxes, and of those not refined


def best_rows(scores: Tensor, most: int, min_score: float = 0.0) -> Tensor:
    """(B, K) the rows of each image's best boxes by `scores` (B, P). K is what the image with the
    most boxes of `min_score` needs, up to `most`."""
    # A trace would fix a count that was taken from the shape.
    count = (scores >= min_score).sum(1).max().clamp(1, most)
    return scores.topk(count).indices  # type: ignore[arg-type]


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
        with autocast(maps[0].device, maps[0].dtype):
            narrowed = self.narrow(maps[0])
        features = [narrowed, maps[-1]] if self.config.detail else [narrowed]
        for level in features:
            if level.requires_grad:  # `grid_sample` gives a layout that slows the layers before it
                level.register_hook(lambda grad: grad.contiguous(memory_format=torch.channels_last))
        return features

    def forward(self, features: list[Tensor], boxes: Tensor) -> tuple[Tensor, Tensor | None]:
        """Better `xyxy` boxes (B, K, 4) for rough ones; and if it rescores, the logits (B, K) of
        their quality."""
        centres = (boxes[..., :2] + boxes[..., 2:]).unsqueeze(3) / 2
        sizes = (boxes[..., 2:] - boxes[..., :2]).clamp(min=2).unsqueeze(3)
        x, y = ((centres + sizes * self.steps) * 2 / self.stride).unbind(2)
        height, width = features[0].shape[2:]
        x, y = (x / width - 1).unsqueeze(2), (y / height - 1).unsqueeze(3)
        grid = torch.stack(torch.broadcast_tensors(x, y), 4).flatten(1, 2)
        along = self.sides[:2](self._profiles(features, grid))
        logits, quality = OUTPUT_GAIN * self.sides[2](along) + self.prior, None
        if self.rescorer is not None:
            corrections, quality = self.rescorer(along)
            logits, quality = logits + corrections, quality.reshape(boxes.shape[0], -1)
        places = (logits.softmax(2) @ self.steps).reshape(boxes.shape[0], -1, 2, 2)  # axis, end
        return (centres + sizes * places).transpose(2, 3).flatten(2), quality

    def _profiles(self, features: list[Tensor], grid: Tensor) -> Tensor:
        """What lies along each axis of each box, (2 B K, 2 WIDTH, GRID) float32, from the points
        (B, K GRID, GRID, 2) that cover the boxes. Only the points need more than 16 bits."""
        precision = features[0].dtype
        read = [F.grid_sample(level.float(), grid, align_corners=False) for level in features]
        crops = torch.cat([part.to(precision).permute(0, 2, 3, 1) for part in read], 3)
        crops = crops.reshape(-1, GRID, GRID, self.width)
        # Unlike the box's middle is what tells this object from its neighbours.
        unlike = (crops - crops[:, 4:-4, 4:-4].mean((1, 2), keepdim=True)).abs()
        with autocast(crops.device, precision):
            seen = self.look(torch.cat([crops, unlike], 3).permute(0, 3, 1, 2))
        seen = seen.permute(0, 2, 3, 1)  # as it lies in memory, which is faster to reduce
        profiles = [torch.cat([seen.mean(across), seen.amax(across)], 2) for across in (1, 2)]
        return torch.stack(profiles, 1).flatten(0, 1).transpose(1, 2).float()

    def refine_best(
        self, maps: list[Tensor], boxes: Tensor, scores: Tensor, priors: Priors
    ) -> tuple[Tensor, Tensor]:
        """All boxes (B, P, 4) and scores (B, P, C), with the best boxes refined and rescored."""
        config, features, best = self.config, self.read(maps), scores.amax(2)
        ranks = best
        if config.peaks:
            ranks = best * priors.peaks(best)
        elif config.rescore:  # a box that is left out loses its score, so duplicates must go first
            ranks = best + (priors.peaks(best) & (best >= config.min_score))
        rows = best_rows(ranks, config.boxes, 0 if self.fixed_shapes else config.min_score)
        corners = rows.unsqueeze(2).expand(-1, -1, 4)
        rough = refined = boxes.gather(1, corners)
        for _ in range(config.passes):
            refined, quality = self(features, refined)
        # Another image of the batch may have had more boxes to refine.
        due = ranks.gather(1, rows) >= config.min_score
        boxes = boxes.scatter(1, corners, torch.where(due.unsqueeze(2), refined, rough))
        if quality is None:
            return boxes, scores
        # Not `zeros_like`, whose shape the ONNX exporter takes for a constant.
        factors = (0 * best).scatter(1, rows, quality.sigmoid() * due)
        return boxes, scores * factors.clamp(min=LEAST_QUALITY).unsqueeze(2)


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
