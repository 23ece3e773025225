"""Precision and recall against the score threshold, per class, and the threshold for a target.

Everywhere in detcli, a threshold T keeps the detections whose calibrated score is T or more, and
precision and recall are at IoU 0.5. A model's `Results` hold raw scores, so its curves are
`class_curves(table, calibration.applied(results))`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec
import numpy as np

from detcli.data.table import Table
from detcli.metrics.results import Results

if TYPE_CHECKING:
    from detcli.metrics.matching import Matches

Figure = Literal["recall", "precision"]
TARGETS = np.r_[np.arange(1, 101) / 100, 0.995, 0.999]  # those that a `Front` answers exactly


class Counts(NamedTuple):
    """True and false positives at some threshold, and the objects to be found."""

    tp: int
    fp: int
    objects: int

    @property
    def precision(self) -> float | None:
        """None if nothing is kept."""
        return self.tp / (self.tp + self.fp) if self.tp + self.fp else None

    @property
    def recall(self) -> float | None:
        """None if there is nothing to find."""
        return self.tp / self.objects if self.objects else None


class Pick(NamedTuple):
    """A threshold and what it gives. If the target is not `reached`, this comes nearest to it."""

    threshold: float
    counts: Counts
    reached: bool


class Front(msgspec.Struct, frozen=True, array_like=True):
    """The thresholds worth choosing for one class: no other has both better precision and recall.

    It is small enough for a checkpoint's card.
    """

    objects: int
    points: list[tuple[float, int, int]]  # threshold, tp, fp; recall rises and precision falls

    def pick(self, figure: Figure, target: float) -> Pick | None:
        """Of the thresholds at which `figure` reaches `target`, the one with the best other figure.

        None if the class has no true positive.
        """
        if not self.points:
            return None
        _, tp, fp = np.array(self.points).T
        threshold, *found = self.points[_choose(figure, target, tp, fp, self.objects)]
        counts = Counts(found[0], found[1], self.objects)
        return Pick(threshold, counts, getattr(counts, figure) >= target)


@dataclass(frozen=True)
class Curve:
    """One class's K distinct scores, falling, and the counts if each were the threshold."""

    scores: np.ndarray  # (K,)
    tp: np.ndarray  # (K,)
    fp: np.ndarray  # (K,)
    objects: int
    floor: float  # the lowest score of any class: what lies under it is unknown

    def at(self, threshold: float) -> Counts:
        """The counts over the detections that score `threshold` or more."""
        kept = np.searchsorted(-self.scores, -threshold, "right")
        if not kept:
            return Counts(0, 0, self.objects)
        return Counts(int(self.tp[kept - 1]), int(self.fp[kept - 1]), self.objects)

    def rescored(self, increasing: Callable[[np.ndarray], np.ndarray]) -> "Curve":
        """The curve after a strictly increasing map of its scores, such as a calibration."""
        floor = float(increasing(np.array(self.floor)))
        return replace(self, scores=increasing(self.scores), floor=floor)

    def front(self) -> Front:
        """The points that `TARGETS` pick. Each threshold lies well between two scores, so that
        another runtime's rounding keeps the same detections."""
        rows = np.flatnonzero(np.diff(self.tp, prepend=0))
        precision = self.tp[rows] / (self.tp[rows] + self.fp[rows])
        best_later = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1][1:]
        rows = rows[precision > best_later]
        if not len(rows):
            return Front(self.objects, [])
        columns = (self.tp[rows], self.fp[rows], self.objects)
        picked = (_choose("recall", TARGETS, *columns), _choose("precision", TARGETS, *columns))
        below = np.append(self.scores[1:], self.floor - abs(self.floor) / 100)
        points = [
            (_between(float(below[n]), float(self.scores[n])), int(self.tp[n]), int(self.fp[n]))
            for n in rows[np.union1d(*picked)]
        ]
        return Front(self.objects, points)


def class_curves(table: Table, results: Results, max_dets: int | None = None) -> dict[str, Curve]:
    """The curve of each of the table's classes, over the scores that `results` hold."""
    return curves_of(table.classes, *match_for_thresholds(table, results, max_dets), results)


def match_for_thresholds(
    table: Table, results: Results, max_dets: int | None = None
) -> tuple["Matches", np.ndarray]:
    """Match at IoU 0.5, by default under the cap that the table fits under. With the matches
    come the objects to be found, per class (C,)."""
    # Imported here, because opening a model must not wait for numba.
    from detcli.metrics.matching import Rules, fitting_cap, match

    table = table.regions_as_crowds(results.image, results.label)
    matches = match(table, results, Rules(max_dets=max_dets or fitting_cap(table)))
    return matches, np.bincount(table.label[matches.counted[0]], minlength=len(table.classes))


def curves_of(
    classes: list[str], matches: "Matches", objects: np.ndarray, results: Results
) -> dict[str, Curve]:
    """`class_curves`, from matches that are made already."""
    curves, floor = {}, float(results.score.min()) if len(results) else 0.0
    for label, name in enumerate(classes):
        own = np.arange(matches.starts[label], matches.starts[label + 1])
        own = own[matches.ignored[own] == 0]
        scores, tp = results.score[matches.order[own]], np.cumsum(matches.tp[own] > 0)
        ends = np.flatnonzero(np.diff(scores, append=-np.inf))  # equal scores go together
        fp = ends + 1 - tp[ends]
        curves[name] = Curve(scores[ends], tp[ends], fp, int(objects[label]), floor)
    return curves


def total(counts: Iterable[Counts]) -> Counts:
    """Several classes' counts as one."""
    return Counts(*map(sum, zip(Counts(0, 0, 0), *counts)))


def _choose(
    figure: Figure, target: float | np.ndarray, tp: np.ndarray, fp: np.ndarray, objects: int
) -> np.ndarray:
    """The place on a front for each target: the nearer end, if no point reaches it."""
    if figure == "recall":
        return np.searchsorted(tp / objects, target).clip(max=len(tp) - 1)
    return (np.searchsorted(-tp / (tp + fp), -target, "right") - 1).clip(min=0)


def _between(low: float, high: float) -> float:
    """The number with the fewest decimals in the middle half of `low` to `high`."""
    middle = (low + high) / 2
    rounded = (round(middle, decimals) for decimals in range(1, 16))
    return next((value for value in rounded if abs(value - middle) < (high - low) / 4), high)
