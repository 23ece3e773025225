"""detcli's tracker beside SORT and ByteTrack on two MOT15 sequences, scored by motmetrics.

Run it from the root, in an environment of its own (`trackers` installs a second OpenCV):

    pip install trackers motmetrics
    PYTHONPATH=. python scripts/bench_tracking.py sort/data/train

The detections are the Faster R-CNN ones in github.com/abewley/sort; motmetrics holds the truth.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import motmetrics
import numpy as np
import supervision
import trackers

from detcli.ops.boxes import iou, to_xyxy
from detcli.tracking.tracker import Tracker

SEQUENCES, RATE = ("TUD-Campus", "TUD-Stadtmitte"), 25
# Boxes, scores and seconds in; the reported boxes and their ids out.
Follow = Callable[[np.ndarray, np.ndarray, float], tuple[np.ndarray, np.ndarray]]


def ours(threshold: float, rate: float) -> Follow:
    tracker = Tracker()

    def follow(boxes: np.ndarray, scores: np.ndarray, now: float) -> tuple[np.ndarray, np.ndarray]:
        strong = scores >= threshold
        step = tracker.update(boxes, scores, np.zeros(len(boxes), int), strong, now)
        shown = strong & (step.ids > 0)
        return step.boxes[shown], step.ids[shown]

    return follow


def theirs(kind: type, rate: float) -> Follow:
    tracker = kind(frame_rate=rate)

    def follow(boxes: np.ndarray, scores: np.ndarray, now: float) -> tuple[np.ndarray, np.ndarray]:
        found = tracker.update(supervision.Detections(boxes, confidence=scores))
        return found.xyxy[found.tracker_id >= 0], found.tracker_id[found.tracker_id >= 0]

    return follow


def score(follow: Follow, detections: np.ndarray, truth: np.ndarray, every: int) -> str:
    """Both tables have MOT's rows: frame, id, xywh, score."""
    tally, times = motmetrics.MOTAccumulator(auto_id=True), []
    for frame in range(1, int(truth[:, 0].max()) + 1, every):
        found, objects = detections[detections[:, 0] == frame], truth[truth[:, 0] == frame]
        given, begun = to_xyxy(found[:, 2:6]), time.thread_time()
        boxes, ids = follow(given, found[:, 6], frame / RATE)
        times.append(time.thread_time() - begun)
        overlap = iou(to_xyxy(objects[:, 2:6])[:, None], boxes)
        tally.update(objects[:, 1], ids, np.where(overlap >= 0.5, 1 - overlap, np.nan))
    figures = motmetrics.metrics.create().compute(tally, metrics=["mota", "idf1", "num_switches"])
    mota, idf1, switches = figures.iloc[0]
    milliseconds = 1000 * np.mean(times)
    return f"MOTA {mota:.3f}  IDF1 {idf1:.3f}  {switches:3.0f} switches  {milliseconds:.2f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detections", type=Path, help="holds SEQUENCE/det/det.txt")
    parser.add_argument("--every", type=int, default=1, help="use every Nth frame")
    options = parser.parse_args()
    makers = {
        "SORT": partial(theirs, trackers.SORTTracker),
        "ByteTrack": partial(theirs, trackers.ByteTrackTracker),
        **{f"detcli, score {t}": partial(ours, t) for t in (0.5, 0.6, 0.7, 0.8)},
    }
    for name in SEQUENCES:
        detections = np.loadtxt(options.detections / name / "det/det.txt", delimiter=",")
        truth = np.loadtxt(Path(motmetrics.__file__).parent / f"data/{name}/gt.txt", delimiter=",")
        print(name)
        for title, make in makers.items():
            follow = make(RATE / options.every)
            print(f"  {title:18} {score(follow, detections, truth, options.every)}")


if __name__ == "__main__":
    main()
