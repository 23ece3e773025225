"""A model's AP and its time per image."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np

from detcli.data.cache import ImageCache
from detcli.data.table import Table
from detcli.inference.predictor import Predictor
from detcli.metrics.scores import Metric

TIMED_IMAGES, TIMED_SECONDS = 30, 3.0


@dataclass(frozen=True)
class Setting:
    """One way to run a model. Times are medians, in milliseconds per image, one image at a time."""

    runtime: str
    precision: str
    size: int
    ap: float | None
    ap50: float | None
    decode_ms: float  # reading, decoding and resizing the file
    model_ms: float
    nms_ms: float
    total_ms: float
    max_dets: int | None


def measure(predictor: Predictor, table: Table, runtime: str, precision: str) -> Setting:
    """Score a predictor on a table, and time it on that table's first files."""
    card = predictor.card
    results = predictor.results(ImageCache(table, card.preprocessing.size))
    score = Metric().score(table, results)
    lowest = card.calibration.invert(card.calibration.threshold)
    times, begun = list[list[float]](), time.perf_counter()
    for file in table.files[:TIMED_IMAGES]:
        decode, (pixels, _) = _timed(card.preprocessing.read, file)
        batch = card.preprocessing.letterbox([pixels])
        predictor.detector.detect(batch, 1.0)  # a new shape is planned once
        # No box scores 1, so this pass leaves NMS nothing to do.
        model, whole = (_timed(predictor.detector.detect, batch, s)[0] for s in (1.0, lowest))
        times.append([decode, model, whole - model])
        if time.perf_counter() - begun > TIMED_SECONDS and len(times) >= 3:
            break
    decode, model, nms = np.median(times, 0).clip(0).tolist()
    size, times_ms = card.preprocessing.size, (decode, model, nms, decode + model + nms)
    return Setting(runtime, precision, size, score.ap, score.ap50, *times_ms, score.max_dets)


def best_within(settings: list[Setting], budget_ms: float) -> Setting | None:
    """The most accurate setting that fits a time."""
    fitting = [setting for setting in settings if setting.total_ms <= budget_ms]
    return max(fitting, key=lambda s: (s.ap or 0, -s.total_ms), default=None)


def _timed(work: Any, *arguments: object) -> tuple[float, Any]:
    begun = time.perf_counter()
    result = work(*arguments)
    return 1000 * (time.perf_counter() - begun), result
