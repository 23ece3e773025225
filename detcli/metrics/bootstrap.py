"""How much a score owes to the choice of images: resampling them with replacement."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detcli.data.table import Table
from detcli.metrics.matching import match
from detcli.metrics.precision import COCO_POINTS, accumulate
from detcli.metrics.results import Results
from detcli.metrics.scores import COCO_RULES


class Interval(NamedTuple):
    """The middle 95% of the resampled values."""

    low: float
    high: float


def enough_images(count: int) -> bool:
    """Whether resampling shows the spread. On fewer than six, even a sign test cannot reach 5%."""
    return count >= 6


def resampled_ap(table: Table, results: Results, rounds: int, max_dets: int) -> np.ndarray:
    """COCO AP (rounds, C, T) on resampled images; NaN for a class that a round does not draw.

    The draws depend on the table alone, so those of two sets of results are paired.
    """
    table = table.regions_as_crowds(results.image, results.label)
    rules = replace(COCO_RULES, areas=COCO_RULES.areas[:1], max_dets=max_dets)
    matches = match(table, results, rules)
    rng, count = np.random.default_rng(0), len(table)
    draws = (np.bincount(rng.integers(count, size=count), minlength=count) for _ in range(rounds))
    return np.stack(
        [accumulate(table, matches, COCO_POINTS, w).precision[0].mean(-1) for w in draws]
    )


def over_classes(values: np.ndarray) -> np.ndarray:
    """(rounds,) means of (rounds, C) over the classes that each round has."""
    defined = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.where(defined, values, 0).sum(1) / defined.sum(1)


def interval(values: np.ndarray) -> Interval | None:
    """The 95% interval of (rounds,) values, or None if none is defined."""
    defined = values[~np.isnan(values)]
    return Interval(*np.quantile(defined, [0.025, 0.975]).tolist()) if len(defined) else None
