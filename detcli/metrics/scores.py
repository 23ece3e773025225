"""The four metrics, and the score that each gives."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detcli.console import log
from detcli.data.table import Table
from detcli.errors import UserError, suggest
from detcli.metrics.matching import Rules, match
from detcli.metrics.precision import COCO_POINTS, VOC07_POINTS, accumulate, mean
from detcli.metrics.results import Results

METRICS = ("coco", "coco-fast", "ap50", "voc07")
COCO_RULES = Rules(
    thresholds=np.linspace(0.5, 0.95, 10).tolist(),
    areas=((0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10)),
    max_dets=100,
)
STAT_NAMES = (
    *("AP", "AP50", "AP75", "AP small", "AP medium", "AP large"),
    *("AR 1", "AR 10", "AR", "AR small", "AR medium", "AR large"),
)


@dataclass(frozen=True)
class Score:
    """Fractions; None where there is no object to find."""

    metric: str
    ap: float | None
    ap50: float | None
    per_class: dict[str, float | None]
    per_class_ap50: dict[str, float | None]
    objects: dict[str, int]
    stats: list[float | None] | None = None  # the 12 COCO numbers, as in STAT_NAMES

    def to_json(self) -> dict[str, Any]:
        """The document that `eval --json` prints."""
        return {k: v for k, v in vars(self).items() if not (k == "stats" and v is None)}


@dataclass(frozen=True)
class Metric:
    """A metric with its options, checked before any work starts."""

    name: str = "coco-fast"
    iou: float = 0.5
    max_dets: int | None = None  # 100 for the COCO metrics, no cap for the others
    inclusive: bool = False

    def __post_init__(self) -> None:
        if self.name not in METRICS:
            raise UserError(f"Unknown metric '{self.name}'. {suggest(self.name, METRICS)}")
        if not 0 < self.iou <= 1:
            raise UserError(f"--iou must be above 0 and at most 1, not {self.iou}.")
        if self.max_dets is not None and not 1 <= self.max_dets <= 10**9:
            raise UserError(f"--max-dets must be from 1 to 10^9, not {self.max_dets}.")
        if self.is_coco and (self.iou != 0.5 or self.inclusive):
            raise UserError("--iou and --inclusive belong to --metric ap50 and voc07.")

    @property
    def is_coco(self) -> bool:
        """Whether it averages over COCO's ten IoU thresholds."""
        return self.name.startswith("coco")

    def score(self, table: Table, results: Results) -> Score:
        """Score `results` against `table`."""
        if not self.is_coco:
            return self._voc_score(table, results)
        rules = replace(COCO_RULES, max_dets=self.max_dets or 100)
        if self.name == "coco":
            from detcli.metrics.reference import pycocotools_curves

            precision, recall = pycocotools_curves(table, results, rules.max_dets)
        else:
            precision, _, recall = accumulate(table, match(table, results, rules), COCO_POINTS)
        ap = precision.mean(-1)
        parts = [ap[0], ap[0, :, 0], ap[0, :, 5], *ap[1:], *recall[0].T, *recall[1:, ..., 2]]
        score = _score(self.name, table, ap[0].mean(-1), ap[0, :, 0])
        return replace(score, stats=[mean(part) for part in parts])

    def explain(self, table: Table) -> None:
        """Say where the data makes the figure mean something other than it seems to."""
        if self.is_coco and table.difficult.any():
            log.warning(f"note: {table.difficult.sum():,} difficult boxes are scored as crowds.")
        cap = self.max_dets or (100 if self.is_coco else np.inf)
        pairs = (table.image * len(table.classes) + table.label)[~table.ignored]
        if (most := np.unique(pairs, return_counts=True)[1].max(initial=0)) > cap:
            log.warning(
                f"note: an image has {most} objects of one class, but only {cap} detections per "
                f"image and class count. `eval --max-dets {2 * most}` lifts that cap."
            )

    def _voc_score(self, table: Table, results: Results) -> Score:
        aps = {}
        for iou in {self.iou, 0.5}:
            rules = Rules(
                (iou,), max_dets=self.max_dets or 2**62, voc=True, inclusive=self.inclusive
            )
            curves = accumulate(table, match(table, results, rules), VOC07_POINTS)
            aps[iou] = (curves.precision.mean(-1) if self.name == "voc07" else curves.area)[0, :, 0]
        return _score(self.name, table, aps[self.iou], aps[0.5])


def _score(metric: str, table: Table, ap: np.ndarray, ap50: np.ndarray) -> Score:
    def by_name(values: np.ndarray) -> dict[str, float | None]:
        return {n: None if np.isnan(v) else v for n, v in zip(table.classes, values.tolist())}

    counts = np.bincount(table.label[~table.ignored], minlength=len(table.classes))
    objects = dict(zip(table.classes, counts.tolist()))
    return Score(metric, mean(ap), mean(ap50), by_name(ap), by_name(ap50), objects)
