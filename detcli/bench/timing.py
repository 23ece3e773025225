"""Timing NMS on generated boxes."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from detcli.bench.peers import Timed, implementations
from detcli.config import NmsConfig

LAYOUTS, CLASS_COUNTS = ("sparse", "clustered", "crowded"), (1, 80)
BOX_COUNTS = (100, 1000, 10_000, 100_000)
PATIENCE = 2.0  # seconds: a peer that would take longer at the next size is left out


@dataclass(frozen=True)
class Case:
    """One set of boxes: each implementation's time, and whether it kept the reference's boxes."""

    layout: str
    classes: int
    boxes: int
    kept: int
    ms: dict[str, float]
    agree: dict[str, bool]
    speedup: float | None  # over the fastest peer


def make_boxes(layout: str, count: int, classes: int, seed: int = 0) -> tuple[np.ndarray, ...]:
    """float32 `xyxy` boxes, distinct scores and labels. The canvas grows with the count.

    Sparse boxes seldom touch; clustered ones lie twenty to an object, as a detector's do; crowded
    ones lie five to an object, and the objects overlap.
    """
    rng = np.random.default_rng(seed)
    per_object, spacing = {"sparse": (1, 120), "clustered": (20, 150), "crowded": (5, 30)}[layout]
    objects = max(count // per_object, 1)
    owner = rng.permutation(count) % objects
    sizes = np.exp(rng.normal(3.8, 0.4, (objects, 1)) + rng.normal(0, 0.2, (objects, 2)))[owner]
    centres = 500 + rng.uniform(0, spacing * objects**0.5, (objects, 2))[owner]
    centres += sizes * rng.normal(0, 0.08, (count, 2))
    sizes *= np.exp(rng.normal(0, 0.1, (count, 2)))
    boxes = np.concatenate([centres - sizes / 2, centres + sizes / 2], 1).astype(np.float32)
    scores = rng.permutation(np.linspace(0.01, 1, count, dtype=np.float32))
    return boxes, scores, rng.integers(classes, size=objects)[owner]


def time_cases(config: NmsConfig, most: int) -> Iterator[Case]:
    """Every layout and number of classes, at each count up to `most`."""
    for layout, classes in product(LAYOUTS, CLASS_COUNTS):
        peers = implementations(config)
        for count in (count for count in BOX_COUNTS if count <= most):
            boxes, scores, labels = make_boxes(layout, count, classes)
            by_class = labels if classes > 1 and not config.agnostic else None
            ms, kept = {}, {}
            for name, peer in list(peers.items()):
                seconds, indices = best_time(peer(boxes, scores, by_class, config))
                ms[name], kept[name] = 1000 * seconds, np.sort(np.asarray(indices).ravel())
                if name != "detcli" and 30 * seconds > PATIENCE:
                    del peers[name]
            standard = [*kept.values()][min(1, len(kept) - 1)]
            agree = {name: np.array_equal(indices, standard) for name, indices in kept.items()}
            others = [value for name, value in ms.items() if name != "detcli"]
            speedup = min(others) / ms["detcli"] if others else None
            yield Case(layout, classes, count, len(kept["detcli"]), ms, agree, speedup)


def best_time(run: Timed) -> tuple[float, object]:
    """The shortest of as many calls as fit in 30 ms, after one to warm up; and its result."""
    result, best, deadline = run(), float("inf"), time.perf_counter() + 0.03
    while (start := time.perf_counter()) < deadline:
        run()
        best = min(best, time.perf_counter() - start)
    return best, result
