"""How much a score owes to the choice of images: resampling them with replacement."""

from dataclasses import replace
from math import ceil, floor
from typing import NamedTuple

import numpy as np

from detcli.data.table import Table
from detcli.metrics.matching import fitting_cap, match
from detcli.metrics.precision import COCO_POINTS, accumulate
from detcli.metrics.results import Results
from detcli.metrics.scores import COCO_RULES

ROUNDS = 1000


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


def interval(values: np.ndarray, images: int = 0) -> Interval | None:
    """The 95% interval of (rounds,) values, rounded outwards to three decimals.

    Resampling cannot show a kind of image that the sample lacks. Given the number of `images`, the
    interval also allows for as many that score 0 as could have gone unseen (the rule of three).
    It is None where it would be a single value, which would claim a certainty that nobody has.
    """
    defined = values[~np.isnan(values)]
    if not len(defined):
        return None
    low, middle, high = np.quantile(defined, [0.025, 0.5, 0.975]).tolist()
    if images:
        diluted = middle * 0.05 ** (1 / images)
        low, high = min(low, diluted), max(high, diluted)
    low, high = floor(round(1000 * low, 6)) / 1000, ceil(round(1000 * high, 6)) / 1000
    return Interval(low, high) if low < high else None


def score_intervals(
    table: Table, results: Results, rounds: np.ndarray | None = None
) -> tuple[Interval | None, Interval | None]:
    """The intervals of AP and of AP50; None on too few images. `rounds` are the `resampled_ap`,
    where those are at hand."""
    if not enough_images(images := table.images_with_objects):
        return None, None
    if rounds is None:
        rounds = resampled_ap(table, results, ROUNDS, fitting_cap(table))
    ap, ap50 = over_classes(rounds.mean(-1)), over_classes(rounds[..., 0])
    return interval(ap, images), interval(ap50, images)
