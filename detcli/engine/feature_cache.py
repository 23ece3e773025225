"""Computing a frozen network's features once per image, not once per step.

An augmented sample says where each part of it came from, so its features are the cached ones,
moved, scaled and mirrored as its pixels were.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from detcli.data.augment import Augmentation, Piece, Sample
from detcli.data.store import ArrayStore
from detcli.inference.preprocess import Preprocessing

# From images (B, H, W, 3) to maps (B, h, w, C) that span them.
Features = Callable[[Tensor], Tensor]


class Map(NamedTuple):
    """One image's features."""

    values: Tensor  # (h, w, C) float16
    share: np.ndarray  # (2,) of its width and its height that is image, and not padding


def map_of(features: Features, preprocessing: Preprocessing, pixels: np.ndarray) -> Map:
    """Run a network on an image, as it would be in prediction."""
    pixels = preprocessing.resized(pixels)
    padded = torch.from_numpy(preprocessing.stack([pixels]))
    share = np.divide(pixels.shape[1::-1], padded.shape[2:0:-1])
    return Map(features(padded)[0].half().cpu().contiguous(), share)


class FeatureCache:
    """The `maps` of images in order, on disk in `folder`, as far as they fit in `budget` bytes."""

    def __init__(
        self, maps: Iterable[Map], stride: int, folder: Path, budget: float = np.inf
    ) -> None:
        self.stride = stride  # of the maps that it assembles
        self.maps, self.shares = ArrayStore(folder), list[np.ndarray]()
        for values, share in maps:
            self.maps.append(values.numpy())
            self.shares.append(share)
            if self.maps.nbytes > budget:
                break

    def assemble(self, samples: Sequence[Sample]) -> Tensor:
        """The maps (B, H / stride, W / stride, C) of samples on one canvas; 0 where unknown."""
        rows, columns = (side // self.stride for side in samples[0].pixels.shape[:2])
        batch = torch.zeros(len(samples), rows, columns, self.maps[0].shape[2])
        for total, sample in zip(batch, samples):
            for piece in (piece for piece in sample.pieces if piece.row < len(self.maps)):
                own, share = torch.from_numpy(self.maps[piece.row]), self.shares[piece.row]
                across = self._weights(piece, 0, columns, own.shape[1], share[0])
                down = self._weights(piece, 1, rows, own.shape[0], share[1])
                strips = (down @ own.flatten(1).float()).unflatten(1, own.shape[1:])
                total.baddbmm_(across.expand(rows, -1, -1), strips)
        return batch

    def _weights(self, piece: Piece, axis: int, cells: int, known: int, share: float) -> Tensor:
        """(cells, known) linear interpolation along one axis; 0 outside the piece."""
        centres = (np.arange(cells) + 0.5) * self.stride
        (first, last), (low, high) = piece.frame[:, axis], np.sort(piece.window[:, axis])
        place = ((centres - first) / (last - first) * share * known - 0.5).clip(0, known - 1)
        weights = (1 - np.abs(place[:, None] - np.arange(known))).clip(0)
        return torch.from_numpy(weights * ((centres >= low) & (centres < high))[:, None]).float()


def traceable(augmentations: Sequence[Augmentation]) -> bool:
    """Whether each says how it moves the pixels."""
    return all(getattr(step, "traces_pieces", False) for step in augmentations)
