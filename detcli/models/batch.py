"""What a detector trains on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from detcli.data.augment import Sample


class Objects(NamedTuple):
    """The G boxes of a batch in one list, sorted by image."""

    image: Tensor  # (G,) index in the batch
    boxes: Tensor  # (G, 4) xyxy pixels of the input
    labels: Tensor  # (G,)
    counts: list[int]  # boxes per image, known without asking the device

    @property
    def centres(self) -> Tensor:
        """(G, 2)."""
        return (self.boxes[:, :2] + self.boxes[:, 2:]) / 2

    @property
    def sizes(self) -> Tensor:
        """(G, 2) widths and heights."""
        return self.boxes[:, 2:] - self.boxes[:, :2]


def _at_least_one(total: Tensor) -> Tensor:
    return total.detach().clamp(min=1)


@dataclass(frozen=True)
class Batch:
    """Images with the objects to learn, and the regions that the loss ignores."""

    images: Tensor  # (B, H, W, 3) uint8 RGB
    objects: Objects
    ignored: Objects
    # Turns a count of positives into the divisor of a summed loss. With several processes, the
    # engine puts one here that makes them act as one large batch.
    normaliser: Callable[[Tensor], Tensor] = _at_least_one
    tokens: Tensor | None = None  # (B, H / 16, W / 16, C) the frozen ViT's, if they are cached
    teacher: Tensor | None = None  # (B, H / 8, W / 8, C) the features to distil

    @staticmethod
    def of(samples: Sequence[Sample]) -> "Batch":
        """Stack samples of one size."""
        images = torch.from_numpy(np.stack([sample.pixels for sample in samples]))
        return Batch(images, _gather(samples, ignored=False), _gather(samples, ignored=True))

    def apply(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        """The batch with `function` applied to each tensor."""

        def each(objects: Objects) -> Objects:
            image, boxes, labels = map(function, objects[:3])
            return Objects(image, boxes, labels, objects.counts)

        return self._changed(function, each)

    def pin_memory(self) -> "Batch":
        """Called by torch's loader."""
        return self.apply(Tensor.pin_memory)

    def part(self, start: int, stop: int) -> "Batch":
        """Some of the images, with their boxes."""

        def cut(objects: Objects) -> Objects:
            rows = slice(sum(objects.counts[:start]), sum(objects.counts[:stop]))
            image, counts = objects.image[rows] - start, objects.counts[start:stop]
            return Objects(image, objects.boxes[rows], objects.labels[rows], counts)

        return self._changed(lambda tensor: tensor[start:stop], cut)

    def _changed(
        self, maps: Callable[[Tensor], Tensor], lists: Callable[[Objects], Objects]
    ) -> "Batch":
        tokens, teacher = (None if v is None else maps(v) for v in (self.tokens, self.teacher))
        objects, ignored = lists(self.objects), lists(self.ignored)
        return Batch(maps(self.images), objects, ignored, self.normaliser, tokens, teacher)


def _gather(samples: Sequence[Sample], ignored: bool) -> Objects:
    masks = [sample.ignored == ignored for sample in samples]
    counts = [int(mask.sum()) for mask in masks]
    boxes = np.concatenate([sample.boxes[mask] for sample, mask in zip(samples, masks)])
    labels = np.concatenate([sample.labels[mask] for sample, mask in zip(samples, masks)])
    image = np.repeat(np.arange(len(samples)), counts)
    return Objects(torch.tensor(image), torch.tensor(boxes).float(), torch.tensor(labels), counts)
