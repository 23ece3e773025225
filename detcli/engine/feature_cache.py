"""The cache of frozen features: the hybrid backbone's ViT tokens, or a teacher's feature maps.

The network sees each image once. An augmented sample says where each part of it came from, so its
features are the cached ones, moved, scaled and flipped as its pixels were.
"""

import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from detcli.console import progress
from detcli.data.augment import Piece, Sample
from detcli.data.cache import ImageCache
from detcli.data.store import ArrayStore
from detcli.inference.preprocess import Preprocessing

DROPOUT_EPOCHS = 12  # over which dropout rises: a short run has no time to overfit


class FeatureCache:
    """A map (h, w, C) fp16 per image, on disk in `folder`. Warped maps have the `stride`."""

    def __init__(self, folder: Path, stride: int, dropout: float = 0.0) -> None:
        self.maps, self.stride, self.dropout = ArrayStore(folder), stride, dropout
        self.places: dict[int, int] = {}  # in `maps`, by the image's row
        self._shares: list[np.ndarray] = []  # of each map's width and height that is not padding
        self._digests: dict[bytes, int] = {}  # places, by the digest of the letterboxed image

    def fill(
        self,
        network: Callable[[Tensor], Any],
        preprocessing: Preprocessing,
        images: ImageCache,
        mapper: Callable[..., Iterator[Any]] = map,
        gigabytes: float = math.inf,
        seconds: float = math.inf,
        share: float = 1.0,
    ) -> Self:
        """Run `network`, from (1, H, W, 3) to (1, h, w, C), on the images that it has not seen:
        on an evenly spaced `share` of them, and within the limits."""

        def compute(row: int) -> tuple[np.ndarray, np.ndarray, bytes]:
            pixels = preprocessing.resized(images[row])
            batch = preprocessing.letterbox([pixels])
            features = network(torch.from_numpy(batch))[0].half().cpu().numpy()
            return features, np.divide(pixels.shape[1::-1], batch.shape[2:0:-1]), _digest(batch[0])

        rows = [row for row in spaced(len(images.table), share) if row not in self.places]
        until = time.monotonic() + seconds
        computed = progress(mapper(compute, rows), desc="Computing features", total=len(rows))
        for (features, filled, digest), row in zip(computed, rows):
            self.places[row] = self._digests[digest] = len(self.maps)
            self._shares.append(filled)
            self.maps.append(features)
            if self.maps.nbytes > gigabytes * 1e9 or time.monotonic() > until:
                break
        return self

    def lookup(self, images: Tensor) -> Tensor:
        """The maps (B, h, w, C) of letterboxed images (B, H, W, 3) that it was filled with."""
        maps = [self.maps[self._digests[_digest(image)]] for image in images.numpy()]
        return torch.from_numpy(np.stack(maps)).float()

    def warped(self, samples: Sequence[Sample], epoch: int, rng: np.random.Generator) -> Tensor:
        """The maps (B, H / stride, W / stride, C) of augmented samples; 0 where none is known."""
        rows, columns = (side // self.stride for side in samples[0].pixels.shape[:2])
        batch = torch.zeros(len(samples), rows, columns, self.maps[0].shape[2])
        for total, sample in zip(batch, samples):
            for piece in (piece for piece in sample.pieces if piece.row in self.places):
                place = self.places[piece.row]
                own, share = torch.from_numpy(self.maps[place]), self._shares[place]
                across = self._weights(piece, 0, columns, own.shape[1], share[0])
                down = self._weights(piece, 1, rows, own.shape[0], share[1])
                strips = (down @ own.flatten(1).float()).unflatten(1, own.shape[1:])
                total.baddbmm_(across.expand(rows, -1, -1), strips)
        if self.dropout:  # cached maps never change, so a head would learn the images by heart
            rate = self.dropout * min(epoch / DROPOUT_EPOCHS, 1)
            kept = rng.random((len(batch), 1, 1, batch.shape[3])) >= rate
            batch *= torch.from_numpy(kept) / (1 - rate)
        return batch

    def _weights(self, piece: Piece, axis: int, cells: int, known: int, share: float) -> Tensor:
        """(cells, known) linear interpolation along one axis; 0 outside the piece."""
        centres = (np.arange(cells) + 0.5) * self.stride
        (first, last), (low, high) = piece.frame[:, axis], np.sort(piece.window[:, axis])
        place = ((centres - first) / (last - first) * share * known - 0.5).clip(0, known - 1)
        weights = (1 - np.abs(place[:, None] - np.arange(known))).clip(0)
        return torch.from_numpy(weights * ((centres >= low) & (centres < high))[:, None]).float()


def spaced(count: int, share: float) -> list[int]:
    """A `share` of so many rows, and at least one. Files often lie sorted by class or scene."""
    return np.linspace(0, count - 1, max(round(share * count), 1)).round().astype(int).tolist()


def _digest(image: np.ndarray) -> bytes:
    return hashlib.sha1(image.data).digest() + str(image.shape).encode()
