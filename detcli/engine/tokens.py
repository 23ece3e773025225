"""The frozen ViT's tokens of a run's images.

They may take a third of a timed run. So that the user sees an AP early, training starts on a
share of the images, and the others are cached after the first validation.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from detcli.data.prepare import TrainingData
from detcli.engine.feature_cache import FeatureCache
from detcli.engine.plan import Plan
from detcli.inference.card import Card
from detcli.models.backbones.hybrid import STRIDE
from detcli.models.detector import Detector
from detcli.runtimes.device import one_per_core


class Tokens(NamedTuple):
    """The caches that a run has. `finish` caches the training images that are still missing."""

    train: FeatureCache | None = None
    val: FeatureCache | None = None
    finish: Callable[[], object] | None = None


def cache_tokens(
    plan: Plan, detector: Detector, card: Card, data: TrainingData, folder: Path
) -> Tokens:
    """Cache, on the disk of `folder`, what the plan wants before the first step."""
    if not plan.cache_tokens:
        return Tokens()
    network, preprocessing = detector.vit_tokens, card.preprocessing
    train, val = FeatureCache(folder, STRIDE, plan.config.data.token_dropout), None
    fill = partial(train.fill, network, preprocessing, data.train, one_per_core)
    fill(share=plan.first_tokens)
    if not preprocessing.tile:  # the plan does not count the tiles of val
        val = FeatureCache(folder, STRIDE).fill(network, preprocessing, data.val, one_per_core)
    return Tokens(train, val, fill if plan.first_tokens < 1 else None)
