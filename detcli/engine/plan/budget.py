"""`--budget-ms`: the most accurate model that predicts in time.

A ladder of ever faster models gives up first what costs the least AP. Bisection then finds the
highest rung that fits, by timing untrained models on this machine.
"""

import bisect
import math
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from detcli.config import Config
from detcli.engine.plan import scale, vit
from detcli.engine.plan.facts import Choice, Facts, applied
from detcli.errors import UserError

MARGIN = 0.92  # of the budget that is planned for: a trained model has boxes to sort and return
FEWEST_CELLS = 12  # along the longer side: a ViT with fewer tokens is no better than none
SMALLEST = 128
CROWDED = 32  # objects in the median image


def budget(config: Config, facts: Facts) -> Iterator[Choice]:
    """Refuses a budget that not even the lowest rung meets."""
    limit, latency = config.train.budget_ms, facts.machine.latency
    if limit is None or latency is None:
        return
    rungs = list(accumulate(_savings(config, facts, f"to predict within {limit:g} ms"), initial=[]))

    milliseconds: dict[int, float] = {}

    def fits(rung: int) -> bool:
        milliseconds[rung] = latency(applied(config, rungs[rung]))
        return milliseconds[rung] <= MARGIN * limit

    rung = bisect.bisect(range(len(rungs)), False, key=fits)
    # A busy moment can mislead the search, so the rung that just missed is timed again.
    while rung > 0 and fits(rung - 1):
        rung = bisect.bisect(range(rung - 1), False, key=fits)
    if rung == len(rungs):
        least = math.ceil(milliseconds[rung - 1] / MARGIN)
        raise UserError(
            f"--budget-ms {limit:g} cannot be met: the least that this config can do on this "
            f"machine is {least} ms."
        )
    yield from rungs[rung]
    yield Choice(
        "train.budget_ms", limit, f"untrained, the model takes {milliseconds[rung]:.1f} ms"
    )


def _savings(config: Config, facts: Facts, reason: str) -> Iterator[list[Choice]]:
    """Each makes the model faster than those before it left it."""
    model, size = config.model, int(config.data.size)
    if model.mirror:
        yield [Choice("model.mirror", False, reason)]
    if model.refine:
        yield list(_lean_refiner(config, facts, reason))
    if model.context.name is not None:
        for cell in range(model.context.cell + 2, min(size // FEWEST_CELLS, 64) + 1, 2):
            yield [Choice("model.context.cell", cell, reason)]
        if facts.free:
            yield list(vit.without(config, reason))
    if facts.asked.data.size == "auto" and not config.data.tile:
        for smaller in range((size - 1) // 32 * 32, SMALLEST - 1, -32):
            choice = Choice("data.size", smaller, reason)
            resized = applied(config, [choice])
            yield [choice, *scale.bins(resized, facts), *scale.depth(resized, facts)]


def _lean_refiner(config: Config, facts: Facts, reason: str) -> Iterator[Choice]:
    """Refined boxes gain more than the pixels that they cost, unless objects are many or tiny."""
    crowded = np.median(np.diff(facts.train.starts)) > CROWDED
    if facts.free and (crowded or scale.has_tiny_objects(config, facts)):
        yield Choice("model.refine", False, reason)
        return
    yield Choice("model.refiner.passes", 1, reason)
    yield Choice("model.refiner.peaks", True, reason)
    yield Choice("model.vote", False, "it would mix refined boxes with rough ones")
