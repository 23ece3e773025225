"""Whether one set of detections is really better than another: a paired bootstrap."""

from dataclasses import dataclass

import numpy as np

from detcli.data.table import Table
from detcli.metrics.bootstrap import Interval, enough_images, interval, over_classes, resampled_ap
from detcli.metrics.matching import fitting_cap
from detcli.metrics.results import Results
from detcli.metrics.scores import Metric

ROUNDS = 1000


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
class Comparison:
    """AP (mAP@[.5:.95]), AP50, and AP for each class that has objects."""

    images: int
    max_dets: int
    ap: Difference
    ap50: Difference
    per_class: dict[str, Difference]


def compare_results(table: Table, a: Results, b: Results) -> Comparison:
    """Compare two sets of detections on the same table, which must hold objects."""
    cap = fitting_cap(table)
    first, second = (Metric(max_dets=cap).score(table, results) for results in (a, b))
    change = resampled_ap(table, b, ROUNDS, cap) - resampled_ap(table, a, ROUNDS, cap)
    by_class = change.mean(-1)
    counts = table.images_per_class().tolist()
    labelled = len(np.unique(table.image[~table.ignored]))

    def difference(
        before: float | None, after: float | None, rounds: np.ndarray, images: int = labelled
    ) -> Difference:
        span = interval(rounds)
        assert before is not None and after is not None and span is not None
        real = enough_images(images) and (span.low > 0 or span.high < 0)
        return Difference(before, after, after - before, span, real, images)

    return Comparison(
        images=len(table),
        max_dets=cap,
        ap=difference(first.ap, second.ap, over_classes(by_class)),
        ap50=difference(first.ap50, second.ap50, over_classes(change[..., 0])),
        per_class={
            name: difference(
                first.per_class[name], second.per_class[name], by_class[:, label], counts[label]
            )
            for label, name in enumerate(table.classes)
            if first.objects[name]
        },
    )
