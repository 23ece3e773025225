"""Frozen features, computed once for all folds: MobileNetV4 for edges, DINOv2 for semantics."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from detcli.config import BackboneConfig, ContextConfig
from detcli.data.checks import size_for
from detcli.data.images import read_image, resize
from detcli.data.store import ArrayStore
from detcli.data.table import Table
from detcli.models.backbones.convolutional import ConvBackbone
from detcli.models.backbones.hybrid import FrozenViT
from detcli.models.backbones.timm_model import TimmModel

CNN, VIT, PATCH = "mobilenetv4_conv_small", "vit_small_patch14_dinov2", 14
LAYERS = (8, 10, 12)
TOKENS = 400  # of an image, at most
SMALLEST, LARGEST = 320, 640


class Maps(NamedTuple):
    """One image's features, each (h, w, C) fp16, and its pixels. All span the whole image."""

    fine: np.ndarray  # stride 8, with the stride-4 map folded into its channels
    coarse: np.ndarray  # stride 16
    tokens: np.ndarray
    pixels: np.ndarray  # uint8 RGB


class MapStore:
    """The `Maps` of some of a table's rows, on disk in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._arrays = [ArrayStore(folder) for _ in Maps._fields]
        self._places: dict[int, int] = {}

    @property
    def rows(self) -> list[int]:
        """In the order in which they were added."""
        return list(self._places)

    def add(self, row: int, maps: Maps) -> None:
        """Keep an image's."""
        self._places[row] = len(self._places)
        for store, array in zip(self._arrays, maps):
            store.append(array)

    def __getitem__(self, row: int) -> Maps:
        return Maps(*(store[self._places[row]] for store in self._arrays))

    def pixels(self, row: int) -> np.ndarray:
        """An image's pixels alone."""
        return self._arrays[-1][self._places[row]]


def working_size(table: Table) -> tuple[int, int]:
    """The (width, height) that every image is stretched to: the dataset's usual shape, and large
    enough that nine boxes in ten measure 16 pixels."""
    usual = np.median(table.sizes, 0)
    longer = min(max(size_for(table, 16, 0.9), SMALLEST), LARGEST, usual.max())
    width, height = (32 * max(round(side / 32), 2) for side in usual * longer / usual.max())
    return width, height


class Extractor:
    """Maps an image file to its `Maps`, at `size` and with about so many `tokens`."""

    def __init__(self, size: tuple[int, int], device: torch.device) -> None:
        self.size, self.device, self.tokens = size, device, TOKENS
        source = TimmModel(CNN, "the audit's backbone", download=True)
        self.cnn = ConvBackbone(source, BackboneConfig(), [4, 8, 16], truncate=True)
        self.vit = FrozenViT(ContextConfig(name=VIT, layers=LAYERS, cell=PATCH), download=True)
        self.cnn.eval().to(device)
        self.vit.to(device)

    @torch.no_grad()
    def __call__(self, file: str) -> Maps:
        pixels, _ = read_image(file, max(self.size))
        cell = max(math.sqrt(math.prod(self.size) / self.tokens), 16)
        width, height = (PATCH * max(round(side / cell), 1) for side in self.size)
        pixels, small = resize(pixels, self.size), resize(pixels, (width, height))
        finest, fine, coarse = self.cnn(torch.tensor(pixels, device=self.device)[None])
        fine = torch.cat([F.pixel_unshuffle(finest, 2), fine], 1)
        tokens = self.vit(torch.tensor(small, device=self.device)[None])
        levels = (fine.permute(0, 2, 3, 1), coarse.permute(0, 2, 3, 1), tokens)
        fine, coarse, tokens = (level[0].half().contiguous().cpu().numpy() for level in levels)
        return Maps(fine, coarse, tokens, np.array(pixels))
