"""The four metrics, and the score that each gives."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from detcli.console import log
from detcli.data.table import Table
from detcli.errors import UserError, suggest
from detcli.metrics.matching import STANDARD_CAP, Rules, fitting_cap, match, most_of_a_class
from detcli.metrics.precision import COCO_POINTS, VOC07_POINTS, accumulate, mean
from detcli.metrics.results import Results
from detcli.metrics.thresholds import Counts, total

METRICS = ("coco", "coco-fast", "ap50", "voc07")
COCO_RULES = Rules(
    thresholds=np.linspace(0.5, 0.95, 10).tolist(),
    areas=((0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10)),
    max_dets=STANDARD_CAP,
)
STAT_NAMES = (
    *("AP", "AP50", "AP75", "AP small", "AP medium", "AP large"),
    *("AR 1", "AR 10", "AR", "AR small", "AR medium", "AR large"),
)


@dataclass(frozen=True)
class Score:
    """Fractions; None where there is no object to find. COCO's `ap` is mAP@[.5:.95]."""

    metric: str
    ap: float | None
    ap50: float | None
    per_class: dict[str, float | None]
    per_class_ap50: dict[str, float | None]
    objects: dict[str, int]
    max_dets: int | None  # the detections that counted per image and class; None for all
    stats: list[float | None] | None = None  # the 12 COCO numbers, as in STAT_NAMES
    standard_ap: float | None = None  # with COCO's cap of 100 in place of `max_dets`
    standard_ap50: float | None = None
    counts: dict[str, Counts] | None = None  # per class, at a score threshold that was asked for

    @property
    def cap_note(self) -> str:
        """Which cap this is, with the standard figure if that differs. Empty for no cap."""
        if self.max_dets is None:
            return ""
        note = f"Up to {self.max_dets:,} detections count per image and class."
        if self.stats is None or self.ap is None:
            return note
        own = f"AP {self.ap:.3f}, AP50 {self.ap50:.3f}"
        standard = f"AP {self.standard_ap:.3f}, AP50 {self.standard_ap50:.3f}"
        if standard == own:
            return note
        return f"{note} With COCO's standard of {STANDARD_CAP}: {standard}."

    def to_json(self) -> dict[str, Any]:
        """The document that `eval --json` prints."""
        absent = () if self.stats else ("stats", "standard_ap", "standard_ap50")
        document = {key: value for key, value in vars(self).items() if key not in absent}
        if counts := document.pop("counts"):
            per_class = {name: _figures(own) for name, own in counts.items()}
            document["at_score"] = _figures(total(counts.values())) | {"per_class": per_class}
        return document


def _figures(counts: Counts) -> dict[str, Any]:
    return {"precision": counts.precision, "recall": counts.recall, **counts._asdict()}


@dataclass(frozen=True)
class Metric:
    """A metric with its options, checked before any work starts."""

    name: str = "coco-fast"
    iou: float | None = None  # 0.5 for the VOC metrics
    max_dets: int | None = None  # by default, `fitting_cap` for the COCO metrics; none for others
    inclusive: bool = False

    def __post_init__(self) -> None:
        if self.name not in METRICS:
            raise UserError(f"Unknown metric '{self.name}'. {suggest(self.name, METRICS)}")
        if self.iou is not None and not 0 < self.iou <= 1:
            raise UserError(f"--iou must be above 0 and at most 1, not {self.iou}.")
        if self.max_dets is not None and not 1 <= self.max_dets <= 10**9:
            raise UserError(f"--max-dets must be from 1 to 10^9, not {self.max_dets}.")
        if self.is_coco and (self.iou is not None or self.inclusive):
            raise UserError("--iou and --inclusive belong to --metric ap50 and voc07.")

    @property
    def is_coco(self) -> bool:
        """Whether it averages over COCO's ten IoU thresholds."""
        return self.name.startswith("coco")

    def score(self, table: Table, results: Results) -> Score:
        """Score `results` against `table`."""
        table = table.regions_as_crowds(results.image, results.label)
        if not self.is_coco:
            return self._voc_score(table, results)
        score = standard = self._coco_score(table, results, self.max_dets or fitting_cap(table))
        if score.max_dets != STANDARD_CAP:
            standard = Metric()._coco_score(table, results, STANDARD_CAP)
        return replace(score, standard_ap=standard.ap, standard_ap50=standard.ap50)

    def explain(self, table: Table) -> None:
        """Say where the data makes the figure mean something other than it seems to."""
        if self.is_coco and table.difficult.any():
            log.warning(f"note: {table.difficult.sum():,} difficult boxes are scored as crowds.")
        most, cap = most_of_a_class(table), fitting_cap(table)
        crowded = f"note: an image has {most:,} objects of one class"
        if self.max_dets is not None and most > self.max_dets:
            log.warning(
                f"{crowded}, but only {self.max_dets:,} detections per image and class count. "
                f"`eval --max-dets {cap}` lifts that cap."
            )
        elif self.max_dets is None and self.is_coco and cap > STANDARD_CAP:
            log.info(
                f"{crowded}, so up to {cap:,} detections per image and class count. "
                f"`eval --max-dets {STANDARD_CAP}` gives COCO's standard figure."
            )

    def _coco_score(self, table: Table, results: Results, max_dets: int) -> Score:
        rules = replace(COCO_RULES, max_dets=max_dets)
        if self.name == "coco":
            from detcli.metrics.reference import pycocotools_curves

            precision, recall = pycocotools_curves(table, results, max_dets)
        else:
            precision, _, recall = accumulate(table, match(table, results, rules), COCO_POINTS)
        ap = precision.mean(-1)
        parts = [ap[0], ap[0, :, 0], ap[0, :, 5], *ap[1:], *recall[0].T, *recall[1:, ..., 2]]
        score = _score(self.name, table, ap[0].mean(-1), ap[0, :, 0], max_dets)
        return replace(score, stats=[mean(part) for part in parts])

    def _voc_score(self, table: Table, results: Results) -> Score:
        aps, own = {}, self.iou or 0.5
        for iou in {own, 0.5}:
            rules = Rules(
                (iou,), max_dets=self.max_dets or 2**62, voc=True, inclusive=self.inclusive
            )
            curves = accumulate(table, match(table, results, rules), VOC07_POINTS)
            aps[iou] = (curves.precision.mean(-1) if self.name == "voc07" else curves.area)[0, :, 0]
        return _score(self.name, table, aps[own], aps[0.5], self.max_dets)


def _score(
    metric: str, table: Table, ap: np.ndarray, ap50: np.ndarray, max_dets: int | None
) -> Score:
    def by_name(values: np.ndarray) -> dict[str, float | None]:
        return {n: None if np.isnan(v) else v for n, v in zip(table.classes, values.tolist())}

    counts = np.bincount(table.label[~table.ignored], minlength=len(table.classes))
    objects = dict(zip(table.classes, counts.tolist()))
    return Score(metric, mean(ap), mean(ap50), by_name(ap), by_name(ap50), objects, max_dets)
