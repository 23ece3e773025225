"""Trying NMS settings on a model's own candidates."""

import time
from dataclasses import dataclass

import msgspec
import numpy as np

from detcli.config import NmsConfig
from detcli.console import progress
from detcli.data.table import Table
from detcli.inference.predictor import EVAL_SCORE
from detcli.metrics.results import Results
from detcli.metrics.scores import Metric
from detcli.ops.boxes import to_xyxy
from detcli.ops.suppress import suppress

SETTINGS: list[dict[str, object]] = [
    *({"type": "hard", "iou": iou} for iou in (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)),
    *({"type": "hard", "iou": iou, "agnostic": True} for iou in (0.5, 0.7)),
    *({"type": "soft_linear", "iou": iou} for iou in (0.3, 0.5, 0.7)),
    *({"type": "soft_gaussian", "sigma": sigma} for sigma in (0.1, 0.3, 0.5)),
    {"type": "none"},
]


@dataclass(frozen=True)
class Trial:
    """A setting as YAML, its scores, and its time per image."""

    setting: str
    ap: float | None
    ap50: float | None
    ms: float
    max_dets: int | None


def sweep(table: Table, candidates: Results, base: NmsConfig) -> list[Trial]:
    """Score each setting. `candidates` are the detections before NMS, sorted by image."""
    starts = np.searchsorted(candidates.image, np.arange(len(table) + 1))[1:-1]
    columns = (to_xyxy(candidates.xywh).astype(np.float32), candidates.score.astype(np.float32))
    images = list(zip(*(np.split(values, starts) for values in (*columns, candidates.label))))
    trials = []
    Metric().explain(table)
    for setting in progress(SETTINGS, desc="Trying settings"):
        config = msgspec.structs.replace(base, **{"agnostic": False, **setting})
        for boxes, scores, labels in images[:20]:  # load the kernels before the clock starts
            suppress(boxes, scores, labels, config, EVAL_SCORE)
        begun = time.perf_counter()
        kept = [
            suppress(boxes, scores, labels, config, EVAL_SCORE) for boxes, scores, labels in images
        ]
        ms = 1000 * (time.perf_counter() - begun) / len(table)
        chosen = candidates.select(np.concatenate([k + s for (k, _), s in zip(kept, [0, *starts])]))
        scores = np.concatenate([new for _, new in kept]).astype(np.float64)
        score = Metric().score(table, Results(chosen.image, chosen.label, chosen.xywh, scores))
        text = ", ".join(f"{key}: {str(value).lower()}" for key, value in setting.items())
        trials.append(Trial(f"{{{text}}}", score.ap, score.ap50, ms, score.max_dets))
    return trials
