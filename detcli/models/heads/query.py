"""RT-DETR's head (Zhao et al.): the best encoder features become queries that a decoder refines."""

import math
from typing import Annotated, Any, NamedTuple

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn import functional as F

from detcli.config import Count, Weight, Whole, Width
from detcli.errors import UserError
from detcli.models.coders import DeltaCoder
from detcli.models.devices import to_device
from detcli.models.heads.base import RARE, Features
from detcli.models.priors import Places, make_priors
from detcli.registry import HEADS

START_SIZE = 4  # of an encoder feature's box, in strides


class Denoising(NamedTuple):
    """D denoising queries per image: noisy copies of the objects, for the decoder to restore."""

    labels: Tensor  # (B, D)
    boxes: Tensor  # (B, D, 4) xyxy
    group: Tensor  # (D,) queries see their own group only


@HEADS.register("query")
class QueryHead(nn.Module):
    """`queries` boxes per image, refined by `layers` of self-attention and deformable attention.
    Training adds about `denoising` denoising queries, and an L1 box loss of weight `l1`."""

    def __init__(
        self,
        features: Features,
        *,
        queries: Count = 100,
        layers: Annotated[int, Meta(ge=1, le=32)] = 3,
        heads: Width = 4,
        points: Width = 4,
        denoising: Whole = 100,
        l1: Weight = 5.0,
    ) -> None:
        super().__init__()
        width = features.channels[0]
        if set(features.channels) != {width} or width % heads:
            raise UserError(
                f"model.neck: the query head needs an fpn or pan of a width that {heads} divides."
            )
        self.strides, self.classes = features.strides, features.classes
        self.queries, self.denoising, self.l1 = queries, denoising, l1
        self.encoded = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.position = _mlp(4, 2 * width, width)
        self.layers = nn.ModuleList(
            _DecoderLayer(width, heads, len(self.strides), points) for _ in range(layers)
        )
        # One more of each than there are layers: the first reads the encoder's features.
        self.scorers = nn.ModuleList(_ClassScores(width, self.classes) for _ in range(layers + 1))
        self.refiners = nn.ModuleList(_mlp(width, width, 4, zero=True) for _ in range(layers + 1))
        if denoising:
            self.denoising_labels = _LabelEmbedding(self.classes, width)

    def forward(self, maps: list[Tensor], noised: Denoising | None = None) -> tuple[Tensor, Tensor]:
        """Logits (L + 1, B, Q + D, C) and `xyxy` boxes (L + 1, B, Q + D, 4), of the encoder's
        picks and after each layer. Any denoising queries come last."""
        shapes = tuple(((START_SIZE * stride,) * 2,) for stride in self.strides)
        anchors = make_priors(maps, self.strides, shapes).anchors
        memory = self.encoded(torch.cat([level.flatten(2).transpose(1, 2) for level in maps], 1))
        count: Any = torch.as_tensor(anchors.shape[0]).clamp(max=self.queries)  # so that it traces
        picks = self.scorers[0](memory).amax(2).topk(count).indices
        queries = memory.gather(1, picks[..., None].expand(-1, -1, memory.shape[2]))
        boxes, hidden = _refined(anchors[picks], self.refiners[0](queries)), None
        logits = self.scorers[0](queries)
        if noised is not None:
            group = F.pad(noised.group + 1, (picks.shape[1], 0))
            hidden = (group[:, None] != group) & (group != 0)  # real queries must not see these
            queries = torch.cat([queries, self.denoising_labels(noised.labels)], 1)
            boxes = torch.cat([boxes, noised.boxes], 1)
            logits = F.pad(logits, (0, 0, 0, len(noised.group)))
        height, width = (side * self.strides[0] for side in maps[0].shape[2:])
        spans = torch.stack([torch.as_tensor(n) for n in (width, height, width / 2, height / 2)])
        spans = to_device(spans, boxes.device)
        sizes = [(level.shape[2], level.shape[3]) for level in maps]
        outputs = [(logits, boxes)]
        for layer, scorer, refiner in zip(self.layers, self.scorers[1:], self.refiners[1:]):
            boxes = boxes.detach()
            place = torch.cat([boxes[..., :2] + boxes[..., 2:], boxes[..., 2:] - boxes[..., :2]], 2)
            position = self.position(place / 256)
            place = place / spans
            queries = layer(queries, position, place, memory, sizes, hidden)
            boxes = _refined(boxes, refiner(queries))
            outputs.append((scorer(queries), boxes))
        return torch.stack([o[0] for o in outputs]), torch.stack([o[1] for o in outputs])


class _DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.heads, self.layout = heads, (heads, levels, points)
        self.among_queries = nn.MultiheadAttention(width, heads, batch_first=True)
        self.values, self.mix = nn.Linear(width, width), nn.Linear(width, width)
        self.where, self.weights = (nn.Linear(width, n * math.prod(self.layout)) for n in (2, 1))
        self.feed = _mlp(width, 4 * width, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        # Each head starts by looking along its own direction, from the centre to the box's edge.
        angle = torch.arange(heads) * 2 * math.pi / heads
        rays = torch.stack([angle.cos(), angle.sin()], 1)[:, None, None].expand(-1, levels, 1, 2)
        self.where.bias = nn.Parameter((rays * torch.linspace(0, 1, points)[:, None]).flatten())
        for values in (self.where.weight, self.weights.weight, self.weights.bias):
            nn.init.zeros_(values)

    def forward(
        self,
        queries: Tensor,
        position: Tensor,
        place: Tensor,
        memory: Tensor,
        sizes: list[tuple[int, int]],
        hidden: Tensor | None,
    ) -> Tensor:
        """`place` (B, Q, 4) is each box's centre and size, on an input that spans 0 to 2."""
        keys = queries + position
        heard = self.among_queries(keys, keys, queries, attn_mask=hidden, need_weights=False)[0]
        queries = self.norms[0](queries + heard)
        queries = self.norms[1](queries + self._look(queries + position, place, memory, sizes))
        return self.norms[2](queries + self.feed(queries))

    def _look(
        self, queries: Tensor, place: Tensor, memory: Tensor, sizes: list[tuple[int, int]]
    ) -> Tensor:
        """Deformable attention: a weighted sum of a few points sampled around each box."""
        centres, extents = place[:, :, None, None, None].chunk(2, -1)
        grids = centres - 1 + self.where(queries).unflatten(2, (*self.layout, 2)) * extents / 2
        grids = grids.transpose(1, 2).flatten(0, 1)  # (B * heads, Q, levels, points, 2)
        values = self.values(memory).transpose(1, 2).unflatten(1, (self.heads, -1)).flatten(0, 1)
        samples = [
            F.grid_sample(level.unflatten(2, size), grids[:, :, index], align_corners=False)
            for index, (level, size) in enumerate(
                zip(values.split([h * w for h, w in sizes], 2), sizes)
            )
        ]
        weights = self.weights(queries).unflatten(2, (self.heads, -1)).softmax(-1)
        summed = (torch.cat(samples, 3) * weights.transpose(1, 2).flatten(0, 1)[:, None]).sum(3)
        return self.mix(summed.reshape(queries.shape[0], -1, queries.shape[1]).transpose(1, 2))


class _ClassScores(nn.Linear):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__(width, classes)
        nn.init.constant_(self.bias, RARE)
        self.row_classes = range(classes)


class _LabelEmbedding(nn.Embedding):
    def __init__(self, classes: int, width: int) -> None:
        super().__init__(classes, width)
        self.row_classes = range(classes)


def _mlp(inputs: int, hidden: int, outputs: int, zero: bool = False) -> nn.Sequential:
    last = nn.Linear(hidden, outputs)
    for values in last.parameters() if zero else ():
        nn.init.zeros_(values)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.SiLU(), last)


def _refined(boxes: Tensor, offsets: Tensor) -> Tensor:
    sizes = (boxes[..., 2:] - boxes[..., :2]).clamp(1, 16384)
    places = Places((boxes[..., :2] + boxes[..., 2:]) / 2, sizes[..., :1], sizes)
    return DeltaCoder().decode(offsets / 4, places)
