"""How far a run has come, and the learning rate that follows from that."""

import math
from itertools import pairwise

from detcli.config import TrainConfig

WARM_SHARE, WARM_STEPS = 0.04, 500  # the warm-up ends at whichever comes first
FLAT_UNTIL, FINAL_RATE = 0.5, 0.02
GROW_AT = (0.3, 0.6)


def rate_factor(step: int, progress: float) -> float:
    """The share of the peak rate: a short warm-up, flat to the middle, then a cosine."""
    warmth = min(max((step + 1) / WARM_STEPS, progress / WARM_SHARE), 1)
    decay = max(progress - FLAT_UNTIL, 0) / (1 - FLAT_UNTIL)
    return warmth * (FINAL_RATE + (1 - FINAL_RATE) * (1 + math.cos(math.pi * decay)) / 2)


def size_factor(start: float, progress: float) -> float:
    """The share of the image size. Small images teach the easy part at a fraction of the cost.

    It grows in two steps, because each new shape makes the device plan its convolutions again.
    """
    return start + (1 - start) * sum(progress >= at for at in GROW_AT) / len(GROW_AT)


def work_until(start: float, progress: float) -> float:
    """The pixels seen up to a point of the run, as a share of a whole run at full size."""
    stages = pairwise((0, *GROW_AT, 1))
    return sum(size_factor(start, a) ** 2 * max(min(progress, b) - a, 0) for a, b in stages)


def peak_rate(config: TrainConfig, images_per_step: int) -> float:
    """Adam's rate grows with the root of the batch, up to a point where training stays stable."""
    return config.lr * math.sqrt(min(images_per_step, 32) / 4)


def timed_progress(progress: float, spent: float, left: float) -> float:
    """Progress after `spent` more seconds, with `left` still to train. It never goes back, even
    as the estimate of the time that finishing takes changes."""
    return 1.0 if left <= spent else progress + (1 - progress) * spent / (spent + left)
