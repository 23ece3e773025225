"""From a judge's opinions to one list of suspects of all kinds, the likeliest first."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from detcli.audit.evidence import Cases, Comparison, Opinion
from detcli.audit.odds import Odds
from detcli.data.fixes import Mistake
from detcli.data.table import Table
from detcli.ops import nms
from detcli.ops.boxes import iou

LOWEST_SCORE = 0.01
FITTED_IMAGES, FITTED_LABELS = 2000, 10_000  # the odds are fitted on the first so many
TWIN = 0.7  # the IoU above which two labels may be of one object
RIVAL = 0.3  # and above which two missing boxes are taken to be


class Suspect(NamedTuple):
    """A likely mistake, with its fix."""

    score: float  # the probability that it is one
    kind: Mistake
    image: int  # the table's row
    label: int  # the table's row of the box, or -1 for a missing one
    new_class: int
    new_box: tuple[float, ...]  # xyxy; of a duplicate, the class and box of the label that stays
    judge: str


class _Image(NamedTuple):
    row: int
    cases: dict[Mistake, Cases]
    duplicates: list[Suspect]


def rank(table: Table, opinions: Iterable[Opinion], judge: str) -> tuple[list[Suspect], int]:
    """The suspects, and the number of images judged. `opinions` must come in a random order.

    Past the first images, only suspects are kept, so memory does not grow with the dataset.
    """
    rng, used = np.random.default_rng(0), np.flatnonzero(table.class_counts())
    comparisons = ((opinion.row, Comparison(table, opinion)) for opinion in opinions)
    first, planted, labels = [], [], 0
    for row, comparison in comparisons:
        first.append(_examined(row, comparison, judge))
        planted.append(comparison.planted(used, rng))
        labels += len(comparison.rows)
        if labels >= FITTED_LABELS or len(first) >= FITTED_IMAGES:
            break
    if not first:
        return [], 0
    odds = {}
    for kind in planted[0]:
        real = Cases.join(image.cases[kind] for image in first)
        ways = map(Cases.join, zip(*(own[kind] for own in planted)))
        odds[kind] = [Odds(real, way, len(table.classes)) for way in ways if len(way.label)]
    suspects, judged = [], 0
    for image in chain(first, (_examined(*pair, judge) for pair in comparisons)):
        suspects += _distinct([*image.duplicates, *_scored(image, odds, judge)])
        judged += 1
    return _excusing_pairs(suspects, table), judged


def _examined(row: int, comparison: Comparison, judge: str) -> _Image:
    """Of labels that overlap, the one that the judge bears out best stays."""
    boxes, duplicates = comparison.labels, []
    kept = nms(boxes, comparison.support(), TWIN)
    for twin in np.setdiff1d(np.arange(len(boxes)), kept):
        overlaps = iou(boxes[kept], boxes[twin])
        stays, score = kept[overlaps.argmax()], float(expit((overlaps.max() - 0.82) / 0.04))
        fix = int(comparison.classes[stays]), tuple(boxes[stays].tolist())
        label = int(comparison.rows[twin])
        duplicates.append(Suspect(score, Mistake.DUPLICATE, row, label, *fix, judge))
    return _Image(row, comparison.cases(), duplicates)


def _scored(image: _Image, odds: dict[Mistake, list[Odds]], judge: str) -> Iterator[Suspect]:
    for kind, cases in image.cases.items():
        total = sum((way.odds(cases) for way in odds[kind]), np.zeros(len(cases.label)))
        scores = 1 - 1 / (1 + total)
        for n in np.flatnonzero((scores >= LOWEST_SCORE) & cases.is_change):
            fix = int(cases.new_class[n]), tuple(cases.new_box[n].tolist())
            yield Suspect(float(scores[n]), kind, image.row, int(cases.label[n]), *fix, judge)


def _distinct(suspects: list[Suspect]) -> list[Suspect]:
    """One suspect per label and per missing object. A likely duplicate is removed, not mended."""
    by_label: dict[int, Suspect] = {}
    for one in sorted(suspects, key=lambda s: (s.kind is Mistake.DUPLICATE and s.score > 0.5, s)):
        by_label[one.label] = one
    by_label.pop(-1, None)
    missing = [one for one in suspects if one.label < 0]
    kept = nms([one.new_box for one in missing], [one.score for one in missing], RIVAL)
    return [*by_label.values(), *(missing[n] for n in kept)]


def _excusing_pairs(suspects: list[Suspect], table: Table) -> list[Suspect]:
    """Two classes that often share a box, such as person and rider, are meant to."""

    def pair(one: Suspect) -> frozenset[int]:
        return frozenset((int(table.label[one.label]), one.new_class))

    pairs = Counter(pair(one) for one in suspects if one.kind is Mistake.DUPLICATE)
    counts, kept = table.class_counts(), []
    for one in suspects:
        if one.kind is Mistake.DUPLICATE and len(classes := pair(one)) == 2:
            share = (pairs[classes] - 1) / counts[list(classes)].min()
            one = one._replace(score=one.score * float(1 - share))
        if one.score >= LOWEST_SCORE:
            kept.append(one)
    return kept
