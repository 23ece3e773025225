"""The frozen ViT's tokens of a run's images.

They may take a third of a timed run. So that the user sees an AP early, training starts on a
share of the images, and the others are cached after the first validation.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from detcli.data.prepare import TrainingData
from detcli.engine.batches import Batches
from detcli.engine.feature_cache import FeatureCache
from detcli.inference.card import Card
from detcli.models.backbones.hybrid import STRIDE
from detcli.models.detector import Detector
from detcli.runtimes.device import one_per_core


class Tokens:
    """Caches those of a `share` of the training images, and of all validation images."""

    def __init__(
        self, detector: Detector, card: Card, data: TrainingData, folder: Path, share: float
    ) -> None:
        self.train = FeatureCache(folder, STRIDE, card.config.data.token_dropout)
        network, preprocessing = detector.vit_tokens, card.preprocessing
        self._fill: Callable[..., object] = partial(
            self.train.fill, network, preprocessing, data.train, one_per_core
        )
        self._fill(share=share)
        self.val: FeatureCache | None = None
        if not preprocessing.tile:  # the plan does not count the tiles of val
            self.val = FeatureCache(folder, STRIDE)
            self.val.fill(network, preprocessing, data.val, one_per_core)

    def offer(self, batches: Batches) -> None:
        """Let the batches draw the images that are cached so far."""
        batches.ready = np.array(sorted(self.train.places))

    def finish(self, batches: Batches) -> None:
        """Cache the other training images."""
        self._fill()
        self.offer(batches)
