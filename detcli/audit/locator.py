"""A small class-agnostic detector on frozen features. Each fold trains its own."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from detcli.audit.evidence import LABELLED, MIN_SCORE
from detcli.audit.features import Maps
from detcli.config import LossConfig
from detcli.data.augment import Sample
from detcli.models.assigners.task_aligned import TaskAligned
from detcli.models.batch import Batch
from detcli.models.heads.base import Features
from detcli.models.heads.decoupled import DecoupledHead
from detcli.models.layers import conv
from detcli.models.losses.dense import DenseLoss
from detcli.models.necks import FeaturePyramid
from detcli.models.overlap import iou
from detcli.ops import nms

WIDTH, DROPOUT = 48, 0.2
VOTING = 0.6  # the IoU above which a suppressed box has a vote in the one that stays


class Locator(nn.Module):
    """`example` gives the widths of the maps."""

    def __init__(self, example: Maps) -> None:
        super().__init__()
        fine, coarse, tokens = (level.shape[2] for level in example[:3])
        self.narrow = conv(tokens, 2 * WIDTH, 1)
        widths = [fine, coarse + 2 * WIDTH, 2 * WIDTH]
        self.neck = FeaturePyramid(widths, [8, 16, 32], channels=WIDTH, blocks=1)
        self.head = DecoupledHead(Features(self.neck.channels, self.neck.strides, 1), convs=1)
        self.criterion = DenseLoss(TaskAligned(), LossConfig(), None)

    def forward(self, maps: Sequence[Maps], kept: np.ndarray | None = None) -> list[Tensor]:
        """The neck's levels (B, C, h, w). `kept` (B, C, 1, 1) weighs the tokens' channels."""
        device = next(self.parameters()).device
        fine, coarse, tokens = (
            torch.from_numpy(np.stack(level)).to(device).float().permute(0, 3, 1, 2)
            for level in zip(*(own[:3] for own in maps))
        )
        if kept is not None:
            tokens *= tokens.new_tensor(kept)
        tokens = F.interpolate(self.narrow(tokens), coarse.shape[2:], mode="bilinear")
        return self.neck([fine, torch.cat([coarse, tokens], 1), F.avg_pool2d(tokens, 2)])

    def loss(
        self, maps: Sequence[Maps], samples: Sequence[Sample], rng: np.random.Generator
    ) -> Tensor:
        """On a batch of images, whose boxes are all of class 0."""
        # Channel dropout, from `rng`: folds train in threads, which share torch's generator.
        kept = rng.random((len(maps), maps[0].tokens.shape[2], 1, 1)) >= DROPOUT
        levels = self(maps, kept / (1 - DROPOUT))
        batch = Batch.of(samples).apply(lambda values: values.to(levels[0].device))
        return torch.stack(list(self.criterion(self.head(levels), batch).values())).sum()

    @torch.no_grad()
    def locate(self, maps: Maps, most: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `most` `xyxy` boxes (D, 4) and their scores (D,), best first."""
        output = self.head(self([maps]))
        scores = self.head.scores(output)[0, :, 0]
        rows = (scores >= MIN_SCORE).nonzero()[:, 0]
        boxes, scores = output.boxes_at(torch.zeros_like(rows), rows), scores[rows]
        keep = torch.from_numpy(nms(boxes.cpu().numpy(), scores.cpu().numpy(), LABELLED)[:most])
        votes = (iou(boxes[keep, None], boxes) > VOTING) * scores
        voted = votes @ boxes / votes.sum(1, keepdim=True).clamp(min=1e-9)
        return voted.cpu().numpy(), scores[keep].cpu().numpy()
