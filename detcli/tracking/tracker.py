"""Giving detections ids that last from frame to frame.

The association follows Zhang et al., "ByteTrack: Multi-Object Tracking by Associating Every
Detection Box". It runs on timestamps, so frames may be skipped or dropped.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from detcli.ops.boxes import iou
from detcli.tracking import motion

WEAK_SCORE = 0.1  # from here up to the threshold, a detection only carries a track on
STRONG_IOU, WEAK_IOU = 0.2, 0.5  # the least overlap of a match
TWIN_IOU = 0.7  # a second box on a tracked object, as of another class, starts no track
REACH = 2.0  # in its own sizes: how far an object may be from where it was expected
LOST_SECONDS, LOST_FRAMES = 2.0, 2  # a track ends once it is unseen for longer than both


class Sighting(NamedTuple):
    """A track in one frame. Boxes are `xyxy`."""

    track: int
    label: int  # the class with the highest sum of scores so far
    box: list[float]
    first_box: list[float]


class Step(NamedTuple):
    """What one frame did to the tracks."""

    ids: np.ndarray  # (D,) each detection's track, from 1; 0 if it has none
    boxes: np.ndarray  # (D, 4) as the Kalman filter has smoothed them
    seen: list[Sighting]
    ended: list[int]


@dataclass
class _Track:
    first_box: list[float]
    seen_at: float
    id: int = 0  # until a second frame confirms it
    missed: int = 0  # frames in a row
    label: int = 0
    votes: dict[int, float] = field(default_factory=lambda: defaultdict(float))

    def see(self, label: int, score: float, seconds: float) -> None:
        self.votes[label] += score
        self.label = max(self.votes, key=self.votes.__getitem__)
        self.seen_at, self.missed = seconds, 0

    def is_over(self, seconds: float) -> bool:
        if not self.id:
            return self.missed > 0
        return self.missed > LOST_FRAMES and seconds - self.seen_at > LOST_SECONDS


class Tracker:
    """The tracks of one video."""

    def __init__(self) -> None:
        self.tracks: list[_Track] = []
        self.states = motion.start(np.empty((0, 4)))
        self.seconds: float | None = None
        self.last_id = 0

    def update(
        self,
        boxes: np.ndarray,
        scores: np.ndarray,
        labels: np.ndarray,
        strong: np.ndarray,
        seconds: float,
    ) -> Step:
        """Take a frame's `xyxy` boxes (D, 4), best first. `strong` (D,) marks those that reach the
        score threshold."""
        at_start = self.seconds is None
        motion.predict(self.states, 0 if self.seconds is None else seconds - self.seconds)
        self.seconds = seconds
        owners = self._associate(boxes, labels, strong)
        matched = owners >= 0
        self.states[owners[matched]] = motion.corrected(
            self.states[owners[matched]], boxes[matched]
        )
        boxes = boxes.astype(np.float64)
        boxes[matched] = motion.boxes_of(self.states[owners[matched]])
        known, new = len(self.tracks), _newcomers(boxes, matched, strong)
        if new:
            owners[new] = known + np.arange(len(new))
            self.tracks += [_Track(box, seconds) for box in boxes[new].tolist()]
            self.states = np.concatenate([self.states, motion.start(boxes[new])])

        for track in self.tracks:
            track.missed += 1
        ids, seen = np.zeros(len(boxes), np.int64), []
        for row in np.flatnonzero(owners >= 0).tolist():
            track = self.tracks[owners[row]]
            track.see(int(labels[row]), float(scores[row]), seconds)
            if not track.id and (matched[row] or at_start):
                track.id = self.last_id = self.last_id + 1
            if track.id:
                ids[row] = track.id
                seen.append(Sighting(track.id, track.label, boxes[row].tolist(), track.first_box))
        return Step(ids, boxes, seen, self._end_lost(seconds))

    def _associate(self, boxes: np.ndarray, labels: np.ndarray, strong: np.ndarray) -> np.ndarray:
        """(D,) each detection's place in `tracks`, or -1. Surer kinds of match are made first."""
        from scipy.optimize import linear_sum_assignment  # slow to import

        owners, free = np.full(len(boxes), -1), np.ones(len(self.tracks), bool)
        if not len(boxes) or not self.tracks:
            return owners
        expected = motion.boxes_of(self.states)
        facts = np.array([(track.id, track.missed, track.label) for track in self.tracks])
        confirmed, recent, alike = facts[:, :1] > 0, facts[:, 1:2] == 0, facts[:, 2:] == labels
        overlap = iou(expected[:, None], boxes)

        def match(allowed: np.ndarray, gain: np.ndarray) -> None:
            allowed = allowed & free[:, None] & (owners < 0)
            if allowed.any():
                rows, columns = linear_sum_assignment(np.where(allowed, gain, 0), maximize=True)
                made = allowed[rows, columns]
                owners[columns[made]], free[rows[made]] = rows[made], False

        near, close = alike & (overlap >= STRONG_IOU), overlap >= WEAK_IOU
        match(confirmed & strong & near, overlap)
        match(confirmed & recent & close & (alike | strong), overlap)
        match(strong & (near | close), overlap)
        if (free & recent[:, 0]).any() and (strong & (owners < 0)).any():
            gain = REACH - _distance(expected, boxes)
            match(recent & strong & alike & (gain > 0), gain)
        return owners

    def _end_lost(self, seconds: float) -> list[int]:
        over = [track.is_over(seconds) for track in self.tracks]
        ended = [track.id for track, gone in zip(self.tracks, over) if gone and track.id]
        if any(over):
            self.tracks = [track for track, gone in zip(self.tracks, over) if not gone]
            self.states = self.states[~np.array(over)]
        return ended


def _newcomers(boxes: np.ndarray, matched: np.ndarray, strong: np.ndarray) -> list[int]:
    """The rows that start a track: strong, unmatched, and no twin of a matched or better one."""
    rows = np.flatnonzero(strong & ~matched)
    if not len(rows):
        return []
    rivals = matched | (np.arange(len(boxes)) < rows[:, None])
    twins = rivals & (iou(boxes[rows, None], boxes) > TWIN_IOU)
    return rows[~twins.any(1)].tolist()


def _distance(expected: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """(T, D) between centres, in the expected box's sizes; infinite where the sizes are unlike."""
    sizes, shifts = (expected[:, 2:] - expected[:, :2])[:, None], boxes - expected[:, None]
    distance = np.linalg.norm((shifts[..., :2] + shifts[..., 2:]) / 2 / sizes, axis=-1)
    growth = (boxes[:, 2:] - boxes[:, :2]) / sizes
    return np.where(((growth > 2 / 3) & (growth < 3 / 2)).all(-1), distance, np.inf)
