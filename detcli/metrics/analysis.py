"""Why AP50 is not 1: the kinds of false positive, the AP that each costs, and suspect labels.

The kinds follow Bolya et al., "TIDE: A General Toolbox for Identifying Object Detection Errors".
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from detcli.data.table import Table
from detcli.metrics.matching import Rules, fitting_cap, kernel, match, pair_iou
from detcli.metrics.precision import COCO_POINTS, mean, trace
from detcli.metrics.results import Results

FOREGROUND, BACKGROUND = 0.5, 0.1


class Kind(IntEnum):
    """What a detection is, at IoU 0.5."""

    TRUE_POSITIVE = 0
    IGNORED = 1  # on a crowd, or past the cap
    WRONG_CLASS = 2
    LOOSE_BOX = 3
    BOTH = 4
    DUPLICATE = 5
    BACKGROUND = 6

    @property
    def title(self) -> str:
        """Its name in a report."""
        return self.name.lower().replace("_", " ")


ERRORS = tuple(Kind)[2:]
FALSE_NEGATIVE = "false negative"  # the one error that is an object, and no detection


@dataclass(frozen=True)
class Analysis:
    """The detections, ranked by class and falling score, with a verdict on each."""

    table: Table
    results: Results
    kind: np.ndarray  # (D,) a Kind
    target: np.ndarray  # (D,) the object that it matched or was aimed at, or -1
    found_at: np.ndarray  # (M,) the score of the true positive on each object, or -inf

    def lost_ap(self) -> dict[str, float]:
        """The AP50 that mending each kind of error alone would gain."""
        table, results = self.table, self.results
        tp, ignored = self.kind == Kind.TRUE_POSITIVE, self.kind == Kind.IGNORED
        unfound = ~table.ignored & np.isinf(self.found_at)
        base, lost = self._ap50(results.label, tp, ignored, ~table.ignored), {}
        fn = unfound.copy()
        for kind in ERRORS:
            own = self.kind == kind
            mended, label = np.zeros(len(own), bool), results.label.copy()
            if kind in (Kind.WRONG_CLASS, Kind.LOOSE_BOX):
                # The best of those aimed at an unfound object now matches it; the rest go.
                rows = np.flatnonzero(own)[unfound[self.target[own]]]
                rows = rows[np.argsort(-results.score[rows], kind="stable")]
                objects, firsts = np.unique(self.target[rows], return_index=True)
                mended[rows[firsts]], label[rows[firsts]] = True, table.label[objects]
                fn[objects] = False
            fixed = self._ap50(label, tp | mended, ignored | (own & ~mended), ~table.ignored)
            lost[kind.title] = max(fixed - base, 0)
        without = self._ap50(results.label, tp, ignored, ~table.ignored & ~fn)
        lost[FALSE_NEGATIVE] = max(without - base, 0)
        return lost

    def confused(self, threshold: float) -> np.ndarray:
        """The best wrong-class detection on each object that is not found at a score."""
        score = self.results.score
        rows = np.flatnonzero((self.kind == Kind.WRONG_CLASS) & (score >= threshold))
        rows = rows[self.found_at[self.target[rows]] < threshold]
        rows = rows[np.argsort(-score[rows], kind="stable")]
        return rows[np.unique(self.target[rows], return_index=True)[1]]

    def confusion(self, threshold: float) -> np.ndarray:
        """(C + 1, C + 1) counts at a score: rows are truth, columns detections, the last none."""
        table, label, none = self.table, self.results.label, len(self.table.classes)
        shown = (self.results.score >= threshold) & (self.kind != Kind.IGNORED)
        truth = np.where(self.kind == Kind.TRUE_POSITIVE, label, none)
        confused, undetected = self.confused(threshold), self.false_negatives(threshold)
        truth[confused] = table.label[self.target[confused]]
        undetected[self.target[confused]] = False
        matrix = np.zeros((none + 1, none + 1), np.int64)
        np.add.at(matrix, (truth[shown], label[shown]), 1)
        np.add.at(matrix, (table.label[undetected], none), 1)
        return matrix

    def false_negatives(self, threshold: float) -> np.ndarray:
        """(M,) the objects that are not found at a score."""
        return ~self.table.ignored & (self.found_at < threshold)

    def counts(self, threshold: float) -> dict[str, int]:
        """The errors of each kind at a score, under the names that `lost_ap` gives them."""
        kinds = np.bincount(self.kind[self.results.score >= threshold], minlength=len(Kind))
        counts = {kind.title: int(kinds[kind]) for kind in ERRORS}
        return counts | {FALSE_NEGATIVE: int(self.false_negatives(threshold).sum())}

    def mistakes_per_image(self, threshold: float) -> np.ndarray:
        """(N,) false positives plus false negatives at a score."""
        table, results = self.table, self.results
        fp = results.image[(self.kind > Kind.IGNORED) & (results.score >= threshold)]
        fn = table.image[self.false_negatives(threshold)]
        return np.bincount(np.concatenate([fp, fn]), minlength=len(table))

    def suspects(self) -> np.ndarray:
        """Detections that contradict the labels, yet outscore most true positives; best first."""
        score, tp = self.results.score, self.kind == Kind.TRUE_POSITIVE
        if not tp.any():
            return np.empty(0, np.int64)
        rival = np.append(self.found_at, -np.inf)[self.target]
        disputed = (self.kind == Kind.BACKGROUND) | (
            (self.kind == Kind.WRONG_CLASS) & (score > rival)
        )
        rows = np.flatnonzero(disputed & (score >= np.median(score[tp])))
        return rows[np.argsort(-score[rows], kind="stable")]

    def _ap50(
        self, label: np.ndarray, tp: np.ndarray, ignored: np.ndarray, counted: np.ndarray
    ) -> float:
        table, classes = self.table, len(self.table.classes)
        order = np.arange(len(label))
        if (label != self.results.label).any():
            order = np.lexsort((-self.results.score, label))
        starts = np.searchsorted(label[order], np.arange(classes + 1))
        zeros = np.zeros(len(order), np.int64)
        bits = (tp[order].astype(np.uint64), ignored[order].astype(np.uint64))
        totals = np.bincount(table.label[counted], minlength=classes)[None]
        curves = trace((starts, zeros, zeros, *bits), np.ones(1), totals, 1, COCO_POINTS)
        ap = curves.precision.mean(-1)
        # A class whose objects are all false negatives has nothing left to get wrong.
        present = np.bincount(table.label[~table.ignored], minlength=classes) > 0
        return mean(np.nan_to_num(ap[0, present], nan=1.0)) or 0.0


def analyse(table: Table, results: Results, max_dets: int | None = None) -> Analysis:
    """Match at IoU 0.5 by COCO's rule, and sort the false positives into kinds."""
    table = table.regions_as_crowds(results.image, results.label)
    matches = match(table, results, Rules(max_dets=max_dets or fitting_cap(table)))
    ranked, tp, ignored = results.select(matches.order), matches.tp > 0, matches.ignored > 0
    rows, overlaps = _nearest(
        (ranked.image, ranked.label, ranked.xywh),
        (table.starts, table.label, np.ascontiguousarray(table.xywh), table.ignored),
    )
    same, other = overlaps.T
    loose = (same >= BACKGROUND) & (same < FOREGROUND) & (other < FOREGROUND)
    cases = {
        Kind.TRUE_POSITIVE: (tp, matches.partner),
        Kind.IGNORED: (ignored, -1),
        Kind.LOOSE_BOX: (loose, rows[:, 0]),
        Kind.WRONG_CLASS: ((other >= FOREGROUND) & (other > same), rows[:, 1]),
        Kind.DUPLICATE: (same >= FOREGROUND, rows[:, 0]),
        Kind.BOTH: (other >= BACKGROUND, rows[:, 1]),
    }
    conditions, targets = zip(*cases.values())
    found_at = np.full(len(table.label), -np.inf)
    found_at[matches.partner[tp]] = ranked.score[tp]
    kind = np.select(conditions, list(cases), Kind.BACKGROUND)
    return Analysis(table, ranked, kind, np.select(conditions, targets, -1), found_at)


@kernel
def _nearest(found: tuple, truth: tuple) -> tuple[np.ndarray, np.ndarray]:
    """Each detection's best object of its own class and of another: rows and IoUs, both (D, 2)."""
    image, label, boxes = found
    starts, object_label, object_boxes, ignored = truth
    rows, overlaps = np.full((len(image), 2), -1), np.zeros((len(image), 2))
    for i in range(len(image)):
        for j in range(starts[image[i]], starts[image[i] + 1]):
            iou = pair_iou(boxes, i, object_boxes, j, False, 0.0)
            side = int(label[i] != object_label[j])
            if iou > overlaps[i, side] and not ignored[j]:
                rows[i, side], overlaps[i, side] = j, iou
    return rows, overlaps
