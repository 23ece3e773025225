"""From matches to precision, recall and AP."""

from typing import NamedTuple

import numpy as np

from detcli.data.table import Table
from detcli.metrics.matching import Matches, kernel

COCO_POINTS = np.linspace(0, 1, 101)
VOC07_POINTS = np.linspace(0, 1, 11)


class Curves(NamedTuple):
    """Per size range A, class C and IoU threshold T. NaN where there is no object to find."""

    precision: np.ndarray  # (A, C, T, R): the best precision at or past each recall point
    area: np.ndarray  # (A, C, T): all-point AP
    recall: np.ndarray  # (A, C, T, 3): with 1, 10 and all detections per image and class


def accumulate(
    table: Table, matches: Matches, points: np.ndarray, weights: np.ndarray | None = None
) -> Curves:
    """Trace each curve. With integer `weights` (N,), each image counts that many times."""
    weights = np.ones(len(table)) if weights is None else weights.astype(np.float64)
    per_object = weights[table.image]
    totals = [np.bincount(table.label, per_object * c, len(table.classes)) for c in matches.counted]
    outcomes = (matches.starts, matches.image, matches.rank, matches.tp, matches.ignored)
    return trace(outcomes, weights, np.array(totals), len(matches.rules.thresholds), points)


def trace(
    outcomes: tuple, weights: np.ndarray, totals: np.ndarray, thresholds: int, points: np.ndarray
) -> Curves:
    """The curves of ranked `outcomes` (as in `Matches`) against `totals` (A, C) objects."""
    shape = (*totals.shape, thresholds)
    curves = Curves(np.zeros((*shape, len(points))), np.zeros(shape), np.zeros((*shape, 3)))
    _trace(outcomes, weights, totals.astype(np.float64), points, *curves)
    for values in curves:
        values[totals == 0] = np.nan
    return curves


def mean(values: np.ndarray) -> float | None:
    """The mean of the values that are defined, or None if none is."""
    defined = values[~np.isnan(values)]
    return float(defined.mean()) if len(defined) else None


@kernel
def _trace(
    outcomes: tuple,
    weights: np.ndarray,
    totals: np.ndarray,
    points: np.ndarray,
    precision: np.ndarray,
    area: np.ndarray,
    recall: np.ndarray,
) -> None:
    """Only true positives (tp) can set the precision envelope, so each curve is a list of them."""
    starts, image, rank, tp, ignored = outcomes
    ranges, classes, count = area.shape
    one = np.uint64(1)
    whole_range = (one << np.uint64(count)) - one
    for c in range(classes):
        room = 0
        for d in range(starts[c], starts[c + 1]):
            room += tp[d] != 0
        found, exact = np.empty((count, room)), np.empty((count, room))
        for a in range(ranges):
            if totals[a, c] == 0:
                continue
            tp_sum, fp_sum, length = np.zeros(count), np.zeros(count), np.zeros(count, np.int64)
            shift, common = np.uint64(a * count), 0.0  # `common`: fp at every threshold
            for d in range(starts[c], starts[c + 1]):
                tp_bits, weight = tp[d] >> shift & whole_range, weights[image[d]]
                ignore_bits = ignored[d] >> shift & whole_range
                if tp_bits == 0 and (ignore_bits == 0) | (ignore_bits == whole_range):
                    common += weight * (ignore_bits == 0)
                    continue
                for t in range(count if weight else 0):
                    if tp_bits >> np.uint64(t) & one:
                        tp_sum[t] += weight
                        found[t, length[t]] = tp_sum[t] / totals[a, c]
                        exact[t, length[t]] = tp_sum[t] / (tp_sum[t] + fp_sum[t] + common)
                        length[t] += 1
                        recall[a, c, t, 0] += weight * (rank[d] < 1)
                        recall[a, c, t, 1] += weight * (rank[d] < 10)
                    elif not ignore_bits >> np.uint64(t) & one:
                        fp_sum[t] += weight
            for t in range(count):
                recall[a, c, t, 2] = tp_sum[t]
                for cap in range(3):
                    recall[a, c, t, cap] /= totals[a, c]
                best, point = 0.0, len(points) - 1
                for k in range(length[t] - 1, -2, -1):
                    reached = found[t, k] if k >= 0 else -1.0
                    while point >= 0 and points[point] > reached:
                        precision[a, c, t, point] = best
                        point -= 1
                    if k >= 0:
                        best = max(best, exact[t, k])
                        area[a, c, t] += best * (reached - (found[t, k - 1] if k else 0.0))
