"""The few things most worth doing next, in order of the AP50 at stake, each with its command."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from detcli.console import plural
from detcli.data.checks import LARGEST_FOR_TINY
from detcli.metrics.analysis import FALSE_NEGATIVE, Analysis, Kind
from detcli.metrics.bootstrap import Interval
from detcli.metrics.scores import Score
from detcli.report.commands import Commands, Words
from detcli.report.plots import History

MOST_STEPS, WORTH_SAYING = 4, 0.005
SLACK, DOUBT = 0.15, 0.1  # worth a step: AP50 less AP, and the width of AP's range


class Step(NamedTuple):
    """One piece of advice."""

    stake: float | None  # the AP50 that it could win; None if it wins something else
    title: str
    text: str
    command: Words
    cases: Mapping[str, object] = {}  # the filter that shows its cases on the page


def next_steps(
    analysis: Analysis,
    score: Score,
    lost: Mapping[str, float],
    confusion: np.ndarray,
    threshold: float,
    spread: Interval | None,
    history: History,
    commands: Commands,
) -> list[Step]:
    """The steps with the most AP50 at stake, and then those that AP50 does not measure."""
    if not score.ap50:
        text = "Check that the boxes lie on their objects, and then train for longer."
        return [Step(None, "Nothing was found", text, commands.check())]
    tighter = "Give the default recipe more time. It picks its image size from the boxes."
    twice = "The same object is found twice. Stricter NMS would keep one box."
    loose, twins = Kind.LOOSE_BOX.title, Kind.DUPLICATE.title
    candidates = [
        Step(lost[loose], "Loose boxes", tighter, commands.train(), {"kind": loose}),
        Step(lost[twins], "Duplicates", twice, commands.tune_nms(), {"kind": twins}),
        _background(analysis, threshold, lost[Kind.BACKGROUND.title], commands),
        _confused(analysis, confusion, lost[Kind.WRONG_CLASS.title], commands),
        _false_negatives(analysis, lost[FALSE_NEGATIVE], commands),
        _weakest(score, commands),
        _unfinished(history, score.ap50, commands),
    ]
    ranked = sorted(candidates, key=lambda step: -(step.stake or 0))[:MOST_STEPS]
    steps = [step for step in ranked if (step.stake or 0) > WORTH_SAYING]
    if score.ap50 - (score.ap or 0) > SLACK and candidates[0] not in steps:
        text = f"AP is {score.ap:.2f} where AP50 is {score.ap50:.2f}. {tighter}"
        steps.append(Step(None, "The boxes could fit more tightly", text, commands.train()))
    if commands.size and spread and (width := spread.high - spread.low) > DOUBT:
        text = f"These leave AP uncertain by ±{width / 2:.2f}. Cross-validation scores every image."
        steps.append(Step(None, "Too few validation images", text, commands.cross_validate()))
    text = "Try the model on photos from real use, and add those that it gets wrong."
    return steps or [Step(None, "Little is left to win here", text, commands.label())]


def _more(photos: str, commands: Commands) -> str:
    """The sentence that goes with `commands.label`."""
    if commands.model:
        return f"Gather more {photos}, let the model pick and label some, and correct those."
    return f"Label more {photos}, and train again."


def _background(analysis: Analysis, threshold: float, stake: float, commands: Commands) -> Step:
    title, suspects = "False positives on background", analysis.suspects()
    suspects = suspects[analysis.results.score[suspects] >= threshold]
    cases = {"kind": Kind.BACKGROUND.title}
    if count := int((analysis.kind[suspects] == Kind.BACKGROUND).sum()):
        text = (
            f"A label may be missing for {count:,} of them. An object without a label is trained "
            "on, and scored, as background. Audit the labels."
        )
        return Step(stake, title, text, commands.audit(), cases)
    return Step(stake, title, _more("photos of such places", commands), commands.label(), cases)


def _confused(analysis: Analysis, confusion: np.ndarray, stake: float, commands: Commands) -> Step:
    classes, cases = analysis.table.classes, {"kind": Kind.WRONG_CLASS.title}
    pairs = confusion[:-1, :-1] * (1 - np.eye(len(classes), dtype=int))
    if not pairs.any():
        text = "They score under the threshold. Train for longer."
        return Step(stake, "Wrong classes", text, commands.train_on(), cases)
    truth, said = np.unravel_index(pairs.argmax(), pairs.shape)
    text = (
        f"Most often “{classes[truth]}” is taken for “{classes[said]}” "
        f"({plural(pairs.max(), 'time')}). Audit the labels, and add photos of both."
    )
    return Step(stake, "Wrong classes", text, commands.audit(), cases)


def _false_negatives(analysis: Analysis, stake: float, commands: Commands) -> Step:
    table, title, cases = analysis.table, "False negatives", {"kind": FALSE_NEGATIVE}
    unfound = np.isinf(analysis.found_at) & ~table.ignored
    usual = np.median(table.area[~table.ignored])
    if commands.size and unfound.any() and np.median(table.area[unfound]) < usual / 2:
        wanted = min(1.5 * commands.size, np.median(table.sizes.max(1)), LARGEST_FOR_TINY)
        if (larger := 32 * math.ceil(wanted / 32)) > commands.size and not commands.trained.tile:
            text = f"They are mostly the small objects, so train at {larger} px."
            return Step(stake, title, text, commands.train(larger), cases)
    return Step(stake, title, _more("photos like theirs", commands), commands.label(), cases)


def _weakest(score: Score, commands: Commands) -> Step:
    """At stake is what AP50 would gain if the weakest class were as good as the others."""
    aps = {name: ap for name, ap in score.per_class_ap50.items() if ap is not None}
    name = min(aps, key=aps.__getitem__)
    others = (sum(aps.values()) - aps[name]) / max(len(aps) - 1, 1)
    text = f"Its AP50 is {aps[name]:.2f}, against {others:.2f} for the other classes. " + _more(
        "photos of it", commands
    )
    stake, cases = (others - aps[name]) / len(aps), {"class": [*score.per_class].index(name)}
    return Step(stake, f"“{name}” lags", text, commands.label(), cases)


def _unfinished(history: History, ap50: float, commands: Commands) -> Step:
    """What the end of the run gained is a fair guess at what a longer one would."""
    epochs = history[-1]["epoch"] or 0 if history else 0
    # A timed run's first validation comes too early to say how it ended.
    midway = [row for row in history if 0.4 * epochs <= (row["epoch"] or 0) <= 0.7 * epochs]
    scored = [row for row in midway if row["ap50"] is not None]
    if scored:
        stake, reason = ap50 - (scored[-1]["ap50"] or 0), "with the score still rising"
    else:
        stake, reason = 1 - ap50 if 0 < epochs < 10 else 0, "which is too soon for most data"
    text = f"It ended at epoch {epochs:.3g}, {reason}. Go on from its weights."
    return Step(stake, "The run was too short", text, commands.train_on())
