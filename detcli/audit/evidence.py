"""Where a judge's opinion of an image disagrees with its labels, as numbers to rank by.

Each kind of mistake is measured twice: on the labels as they are, and on a copy of each label that
has been given that mistake. `odds` learns to tell the two apart.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import logit

from detcli.data.fixes import Mistake
from detcli.data.table import Table
from detcli.ops.boxes import box_area, clip_boxes, iou

MIN_SCORE = 0.02  # of a detection
NEAR = 0.1  # the IoU from which a detection may be of a label's object
LABELLED = 0.5  # and from which it is
LOOSE = (0.2, 0.7)  # the IoU of a loose box with the right one
UNCHANGED = 0.9  # a box that overlaps its label by more is no fix
JITTER, TRIES = 0.25, 8


class Opinion(NamedTuple):
    """What a judge makes of an image that it was not trained on."""

    row: int
    boxes: np.ndarray  # (D, 4) xyxy detections of any class, best first
    scores: np.ndarray  # (D,)
    box_classes: np.ndarray  # (D, C) log-probabilities
    label_classes: np.ndarray  # (L, C) the same for each of the image's labels
    # Maps boxes (K, 4) to better ones if it can, and to evidence (K, E) on how well they fit.
    inspect: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class Cases(NamedTuple):
    """K possible mistakes of one kind in an image, each with its fix."""

    evidence: np.ndarray  # (K, F)
    label: np.ndarray  # (K,) the table's row of the box, or -1 for a missing one
    new_class: np.ndarray  # (K,)
    new_box: np.ndarray  # (K, 4) xyxy
    is_change: np.ndarray  # (K,) whether the judge would change anything

    def select(self, keep: np.ndarray) -> "Cases":
        """Those that a mask or an index array picks."""
        return Cases(*(column[keep] for column in self))

    @staticmethod
    def join(parts: Iterable["Cases"]) -> "Cases":
        """Several, one after another."""
        return Cases(*map(np.concatenate, zip(*parts)))


def most_detections(table: Table, row: int) -> int:
    """How many of an image's detections are worth comparing with its labels."""
    return 2 * int(table.starts[row + 1] - table.starts[row]) + 50


class Comparison:
    """One image's labels, each paired with at most one of the judge's detections."""

    def __init__(self, table: Table, opinion: Opinion) -> None:
        rows, self.size = table.rows(opinion.row), table.sizes[opinion.row]
        judged = table.visible[rows] & ~table.ignored[rows]
        self.rows = rows.start + np.flatnonzero(judged)
        self.labels, self.classes = table.clipped[self.rows], table.label[self.rows]
        self.label_classes = opinion.label_classes[judged]
        boxes = clip_boxes(opinion.boxes.astype(float), self.size)
        ignored = np.vstack(
            [table.clipped[rows][table.ignored[rows]], table.regions_of(opinion.row)]
        )
        keep = _is_box(boxes)
        self.boxes, self.scores = boxes[keep], opinion.scores[keep].clip(1e-3, 1 - 1e-3)
        self.box_classes = opinion.box_classes[keep]
        self.inspect, self.looks = opinion.inspect, opinion.inspect(self.boxes)[1]
        self.excused = _covered(self.boxes[:, None], ignored).max(1, initial=0) > LABELLED
        self.overlaps = iou(self.labels[:, None], self.boxes)
        gains = self._gains(self.overlaps)
        paired, partners = linear_sum_assignment(gains, maximize=True)
        near = gains[paired, partners] > 0
        self.owner = np.full(len(self.boxes), -1)  # each detection's label
        self.owner[partners[near]] = paired[near]

    def cases(self) -> dict[Mistake, Cases]:
        """The mistakes that the labels may have."""
        return {
            Mistake.MISSING: self._missing(np.flatnonzero(self.owner < 0)),
            Mistake.WRONG_CLASS: self._wrong_class(self.classes),
            Mistake.LOOSE: self._loose(self.labels),
        }

    def planted(self, used: np.ndarray, rng: np.random.Generator) -> dict[Mistake, list[Cases]]:
        """The same, had each label in turn been deleted, given another `used` class, or moved.

        Shifted and resized boxes are kept apart, as a dataset may have many of only one of these.
        """
        steps = rng.integers(1, max(len(used), 2), len(self.classes))
        others = used[(np.searchsorted(used, self.classes) + steps) % len(used)]
        shifted = rng.random(len(self.labels)) < 0.5
        loose = self._loose(_loosened(self.labels, shifted, self.size, rng))
        return {
            Mistake.MISSING: [self._missing(np.flatnonzero(self.owner >= 0))],
            Mistake.WRONG_CLASS: [self._wrong_class(others)],
            Mistake.LOOSE: [loose.select(shifted), loose.select(~shifted)],
        }

    def support(self) -> np.ndarray:
        """(L,) how well the judge bears out each label, in its class and its box."""
        own = self.label_classes[np.arange(len(self.classes)), self.classes]
        return own + self._gains(self.overlaps).max(1, initial=0)

    def _gains(self, overlaps: np.ndarray) -> np.ndarray:
        return np.where(overlaps > NEAR, overlaps * self.scores, 0)

    def _missing(self, found: np.ndarray) -> Cases:
        """Detections, each beside all the labels but its own."""
        others = self.owner[found, None] != np.arange(len(self.labels))
        boxes = self.boxes[found, None]
        overlap, inside, around = (
            values.max(1, where=others, initial=0)
            for values in (
                self.overlaps.T[found],
                _covered(boxes, self.labels),
                _covered(self.labels, boxes),
            )
        )
        better = np.arange(len(self.boxes)) < found[:, None]
        repeats = iou(boxes, self.boxes).max(1, where=better, initial=0)
        boxes, classes = self.boxes[found], self.box_classes[found]
        evidence = np.column_stack(
            [
                logit(self.scores[found]),
                self.scores[found],
                np.exp(classes.max(1)),
                overlap,
                inside,
                around,
                repeats,
                self.looks[found],
                self._shape(boxes),
            ]
        )
        cases = Cases(
            evidence, np.full(len(found), -1), classes.argmax(1), boxes, np.ones(len(found), bool)
        )
        return cases.select((overlap < LABELLED) & ~self.excused[found])

    def _wrong_class(self, classes: np.ndarray) -> Cases:
        """The labels, if they had these `classes`."""
        each, rivals = np.arange(len(classes)), self.label_classes.copy()
        rivals[each, classes] = -np.inf
        best = rivals.max(1)
        margin = best - self.label_classes[each, classes]
        evidence = np.column_stack([np.arcsinh(margin), best.clip(-5)])
        cases = Cases(evidence, self.rows, rivals.argmax(1), self.labels, margin > 0)
        return cases.select(np.isfinite(margin))  # a lone class has no rival

    def _loose(self, labels: np.ndarray) -> Cases:
        """The labels, if their boxes were these (L, 4). Each is held against its own inspection,
        and against the best detection that no other label has."""
        better, looks = self.inspect(labels)
        better, after = self.inspect(better)
        gains = self._gains(iou(labels[:, None], self.boxes))
        gains[(self.owner >= 0) & (self.owner != np.arange(len(labels))[:, None])] = 0
        partners = np.column_stack([gains, np.full(len(labels), 1e-9)]).argmax(1)
        found = partners < len(self.boxes)
        detected = better.copy()
        detected[found] = self.boxes[partners[found]]
        scores = np.append(self.scores, MIN_SCORE / 2)[partners]
        evidence = np.column_stack(
            [
                looks,
                after,
                logit(scores),
                _difference(labels, better),
                _difference(labels, detected),
                iou(better, detected),
                self._shape(labels),
            ]
        )
        if looks.size:  # two guesses, which err in different ways
            agree = iou(better, detected) > LABELLED
            detected = np.where((scores > 0.2)[:, None], detected, better)
            detected[agree] = (detected[agree] + better[agree]) / 2
        boxes = clip_boxes(detected, self.size)
        is_change = _is_box(boxes) & (iou(labels, boxes) < UNCHANGED)
        return Cases(evidence, self.rows, self.classes, boxes, is_change)

    def _shape(self, boxes: np.ndarray) -> np.ndarray:
        """(K, 3) the logarithms of the shorter and the longer side, and being at the border."""
        shares = boxes / np.tile(self.size, 2)
        at_border = np.abs(shares - 0.5).max(1) > 0.49
        return np.column_stack(
            [np.log(np.sort(shares[:, 2:] - shares[:, :2]).clip(1e-4)), at_border]
        )


def _is_box(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).min(1) >= 1


def _difference(labels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """(K, 4) their IoU, how far apart their centres are, and how much their sides differ."""
    own, other = ((b[:, 2:] - b[:, :2]).clip(1) for b in (labels, boxes))
    shift = (labels[:, :2] + labels[:, 2:] - boxes[:, :2] - boxes[:, 2:]) / 2 / own
    growth = np.log(own / other)
    distances = np.sqrt([np.hypot(*shift.T), np.hypot(*growth.T)])
    return np.column_stack([iou(labels, boxes), *distances, growth.sum(1)])


def _covered(boxes: np.ndarray, covers: np.ndarray) -> np.ndarray:
    """The share of each box that lies in its cover. Both are (..., 4), and broadcast."""
    sides = np.minimum(boxes[..., 2:], covers[..., 2:]) - np.maximum(
        boxes[..., :2], covers[..., :2]
    )
    return sides.clip(0).prod(-1) / box_area(boxes)


def _loosened(
    boxes: np.ndarray, shifted: np.ndarray, size: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(L, 4) the boxes, moved as a whole where `shifted` (L,), and else side by side."""
    noise = rng.normal(0, JITTER, (TRIES, len(boxes), 4))
    resized = 0.7 * (noise + rng.normal(0, JITTER, (TRIES, len(boxes), 1)) * (-1, -1, 1, 1))
    moves = np.where(shifted[:, None], np.tile(noise[..., :2], 2), resized)
    tried = clip_boxes(boxes + moves * np.tile(boxes[:, 2:] - boxes[:, :2], 2), size)
    overlaps = iou(tried, boxes)
    # The first try that is loose, or else the nearest to it.
    first = np.abs(overlaps - overlaps.clip(*LOOSE)).argmin(0)
    return tried[first, np.arange(len(boxes))]
