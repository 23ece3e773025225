"""Running a model over a table, shared out among the processes."""

import time

from torch import Tensor

from detcli.data.cache import ImageCache
from detcli.engine.feature_cache import FeatureCache
from detcli.engine.group import Group
from detcli.inference.card import Card
from detcli.inference.predictor import Predictor
from detcli.metrics.results import Results
from detcli.models.detector import Detector
from detcli.models.wrappers import Wrapper, for_inference
from detcli.runtimes.device import inference_batch


def detect_all(predictor: Predictor, images: ImageCache, group: Group) -> Results:
    """Every image's detections exactly once and in table order, on every rank."""
    rows = range(group.rank, len(images.table), group.size)
    results = Results.join(group.gather(predictor.results(images, rows)))
    return results.select(results.image.argsort(kind="stable")) if group.size > 1 else results


class Validator:
    """Runs the `ema` model on the validation images, whose ViT `tokens` may be cached."""

    def __init__(
        self,
        ema: Detector,
        card: Card,
        images: ImageCache,
        tokens: FeatureCache | None,
        group: Group,
    ) -> None:
        self.ema, self.images, self.group = ema, images, group
        detector = for_inference(ema, card.config.model)
        if tokens is not None:
            detector = _CachedTokens(detector, tokens)
        self.predictor = Predictor(detector, card, inference_batch(ema.device, images.size))

    def __call__(self) -> Results:
        self.group.copy_from_leader(list(self.ema.buffers()))
        return detect_all(self.predictor, self.images, self.group)

    def estimate_seconds(self) -> float:
        """The time of a validation, going by one batch once it is warmed up."""
        count = len(self.images.table)
        rows = range(min(self.predictor.batch, count))
        for _ in range(2):
            begun = time.monotonic()
            self.predictor.results(self.images, rows)
        return (time.monotonic() - begun) / len(rows) * count / self.group.size


class _CachedTokens(Wrapper):
    def __init__(self, inner: Detector, cache: FeatureCache) -> None:
        super().__init__(inner)
        self.cache = cache

    def scored_boxes(self, images: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.inner.scored_boxes(images, self.cache.lookup(images))
