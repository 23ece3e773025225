"""Whether one set of detections is really better than another: a paired bootstrap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from detcli.data.table import Table
from detcli.metrics.bootstrap import (
    ROUNDS,
    Interval,
    enough_images,
    interval,
    over_classes,
    resampled_ap,
)
from detcli.metrics.results import Results
from detcli.metrics.scores import Metric


@dataclass(frozen=True)
class Difference:
    """One figure for A and B, and B minus A.

    It is `real` if its 95% interval excludes 0, and enough `images` hold objects to tell.
    """

    a: float
    b: float
    difference: float
    interval: Interval
    real: bool
    images: int


@dataclass(frozen=True)
class Differences:
    """AP (mAP@[.5:.95]), AP50, and AP for each class that has objects."""

    ap: Difference
    ap50: Difference
    per_class: dict[str, Difference]


def compare_results(table: Table, sets: Sequence[Results], cap: int) -> Iterator[Differences]:
    """Each set of detections but the first, against the first. The table must hold objects."""
    metric, labelled = Metric(max_dets=cap), table.images_with_objects
    first, first_rounds = metric.score(table, sets[0]), resampled_ap(table, sets[0], ROUNDS, cap)
    counts = table.images_per_class().tolist()
    for results in sets[1:]:
        score = metric.score(table, results)
        change = resampled_ap(table, results, ROUNDS, cap) - first_rounds
        by_class = change.mean(-1)
        yield Differences(
            ap=_difference(first.ap, score.ap, over_classes(by_class), labelled),
            ap50=_difference(first.ap50, score.ap50, over_classes(change[..., 0]), labelled),
            per_class={
                name: _difference(first.per_class[name], score.per_class[name], rounds, count)
                for name, rounds, count in zip(table.classes, by_class.T, counts)
                if count
            },
        )


def _difference(a: float | None, b: float | None, rounds: np.ndarray, images: int) -> Difference:
    assert a is not None and b is not None
    span = interval(rounds, images) or Interval(0, 0)  # they score the same in every round
    real = enough_images(images) and (span.low > 0 or span.high < 0)
    return Difference(a, b, b - a, span, real, images)
