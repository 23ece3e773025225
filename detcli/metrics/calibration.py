"""Making a score of 0.8 mean right (IoU >= 0.5) 80% of the time, and measuring how well it does."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from detcli.data.table import Table
from detcli.metrics.results import Results
from detcli.metrics.thresholds import Curve, Front, curves_of, match_for_thresholds

KNOTS = (-21.0, -6.0, -3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 5.0, 21.0)  # raw scores, as logits
LEAST_SLOPE = 0.05
FIT_FROM = 0.01  # lower scores are countless, and nobody reads them
COUNT_FROM = 0.1
FOLDS = 4


class Calibration(msgspec.Struct, frozen=True):
    """A strictly increasing map: straight lines between knots, from logit to logit."""

    raw: tuple[float, ...] = (KNOTS[0], KNOTS[-1])
    calibrated: tuple[float, ...] = (KNOTS[0], KNOTS[-1])
    threshold: float = 0.25  # the calibrated score of best F1
    fronts: dict[str, Front] = msgspec.field(default_factory=dict)  # by class, on `val`

    def apply(self, scores: np.ndarray) -> np.ndarray:
        """Calibrated scores for raw ones."""
        return _sigmoid(np.interp(_logit(scores), self.raw, self.calibrated))

    def applied(self, results: Results) -> Results:
        """Raw results with calibrated scores, which is what any threshold is compared with."""
        return replace(results, score=self.apply(results.score))

    def invert(self, score: float) -> float:
        """The raw score that calibrates to `score`."""
        return float(_sigmoid(np.interp(_logit(np.array(score)), self.calibrated, self.raw)))


class Outcomes(NamedTuple):
    """The detections that are true or false positives at IoU 0.5, and the objects to be found."""

    image: np.ndarray
    score: np.ndarray
    tp: np.ndarray  # bool: a true positive
    objects: int
    curves: Mapping[str, Curve] = {}  # the same, class by class


class Reliability(NamedTuple):
    """Calibration error over detections above 0.1, and per bin: mean score, precision, count."""

    error: float | None
    bins: list[tuple[float, float, int]]


def outcomes(table: Table, results: Results, max_dets: int | None = None) -> Outcomes:
    """Match at IoU 0.5; by default under the cap that the table fits under."""
    matches, objects = match_for_thresholds(table, results, max_dets)
    keep, curves = matches.ignored == 0, curves_of(table.classes, matches, objects, results)
    score = results.score[matches.order[keep]]
    return Outcomes(matches.image[keep], score, matches.tp[keep] > 0, int(objects.sum()), curves)


def fit_calibration(seen: Outcomes) -> Calibration:
    """Fit the map by maximum likelihood, and pick the threshold of best F1 and each class's own."""
    fitted = _fit_curve(seen.score, seen.tp)
    fronts = {name: curve.rescored(fitted.apply).front() for name, curve in seen.curves.items()}
    threshold = fitted.threshold
    if seen.tp.any():
        threshold = float(fitted.apply(np.array(best_threshold(seen))))
    return msgspec.structs.replace(fitted, threshold=threshold, fronts=fronts)


def best_threshold(seen: Outcomes) -> float:
    """The raw score of best F1: midway between the last detection kept and the first left out."""
    if not seen.tp.any():
        return 0.25
    order = np.argsort(-seen.score, kind="stable")
    score = seen.score[order]
    f1 = np.cumsum(seen.tp[order]) / (np.arange(1, len(order) + 1) + seen.objects)
    below = np.append(score[1:], min(score[-1], 0))
    best = np.argmax(np.where(below < score, f1, -1))  # equal scores cannot be told apart
    return float(score[best] + below[best]) / 2


def cross_validated(seen: Outcomes) -> np.ndarray:
    """Each score, calibrated by a fit that did not see its image."""
    scores = np.empty(len(seen.score))
    for fold in range(FOLDS):
        own = seen.image % FOLDS == fold
        scores[own] = _fit_curve(seen.score[~own], seen.tp[~own]).apply(seen.score[own])
    return scores


def reliability(scores: np.ndarray, tp: np.ndarray) -> Reliability:
    """Expected calibration error in bins 0.1 wide: the mean gap between score and precision."""
    keep = scores > COUNT_FROM
    place = np.minimum(scores[keep] * 10, 9).astype(int)
    counts, said, right = (np.bincount(place, w, 10) for w in (None, scores[keep], tp[keep]))
    error = float(np.abs(said - right).sum() / counts.sum()) if keep.any() else None
    return Reliability(error, [(s / n, r / n, int(n)) for s, r, n in zip(said, right, counts) if n])


def _fit_curve(scores: np.ndarray, tp: np.ndarray) -> Calibration:
    """Logistic regression on one ramp per stretch between knots, by damped Newton steps.

    A penalty pulls neighbouring slopes together and towards 1, so that few detections give a
    straight line and none leave the scores as they are.
    """
    keep, knots = scores >= FIT_FROM, np.array(KNOTS)

    def ramps(logits: np.ndarray) -> np.ndarray:
        spans = logits[:, None].clip(knots[:-1], knots[1:]) - np.clip(0, knots[:-1], knots[1:])
        return np.c_[np.ones(len(logits)), spans]

    design, target = ramps(_logit(scores[keep])), tp[keep]
    start = np.r_[0.0, np.ones(len(knots) - 1)]
    floor = np.r_[-np.inf, [LEAST_SLOPE] * (len(knots) - 1)]
    steps = np.diff(np.eye(len(knots))[1:], axis=0)
    penalty = 2 * steps.T @ steps + 0.1 * np.eye(len(knots))
    weights = start.copy()
    for _ in range(100):
        chance = _sigmoid(design @ weights)
        gradient = design.T @ (chance - target) + penalty @ (weights - start)
        hessian = (design.T * (chance * (1 - chance))) @ design + penalty
        free = (weights > floor) | (gradient < 0)
        step = np.linalg.solve(hessian[np.ix_(free, free)], gradient[free])
        weights[free] = np.maximum(weights[free] - step / max(np.abs(step).max(), 1), floor[free])
        if np.abs(step).max() < 1e-6:
            break
    # The bounds keep calibrated scores far enough from 0 and 1 for float64 to tell them apart.
    values = np.clip(ramps(knots) @ weights, LEAST_SLOPE * knots - 40, LEAST_SLOPE * knots + 15)
    return Calibration(KNOTS, tuple(values.tolist()))


def _logit(scores: np.ndarray) -> np.ndarray:
    scores = np.clip(scores.astype(np.float64), 1e-300, 1 - 1e-16)
    return np.log(scores) - np.log1p(-scores)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.exp(-np.logaddexp(0, -logits))
