"""The few things most worth doing next, each ranked by the AP50 that it could win at most."""

from collections.abc import Mapping, Sequence

import numpy as np

from detcli.metrics.analysis import Analysis
from detcli.metrics.bootstrap import Interval
from detcli.metrics.scores import Score

WORTH_SAYING = 0.005


def next_steps(
    analysis: Analysis,
    score: Score,
    lost: Mapping[str, float],
    confusion: np.ndarray,
    spread: Interval | None,
    history: Sequence[Mapping[str, float | None]],
    size: int | None,
) -> list[str]:
    """Up to three sentences, the most promising first."""
    if not score.ap50:
        return [
            "Nothing was found. Check that the boxes lie on their objects with "
            "detcli data check PATH --out sheet.jpg, and train for longer."
        ]
    larger = f"--size {32 * round(size * 1.5 / 32)}" if size else "a larger image size"
    suspects = len(analysis.suspects())
    doubt = f"Check the {suspects} likely label mistakes below" if suspects else "Add empty images"
    remedies = {
        "loose box": ("Loose boxes", f"Train longer, or at {larger}."),
        "background": (
            "False positives on background",
            f"{doubt}: an object without a label is trained on, and scored, as background.",
        ),
        "duplicate": ("Duplicates", "Tune NMS with detcli nms-bench --model RUN."),
        "false negative": ("False negatives", _false_negatives(analysis, larger)),
    }
    steps = [
        (lost[kind], f"{title} cost {lost[kind]:.3f} AP50. {remedy}")
        for kind, (title, remedy) in remedies.items()
    ]
    steps += [
        _confused(analysis.table.classes, confusion, lost["wrong class"]),
        _weakest(score),
        _unfinished(history, score.ap50),
    ]
    if spread is not None and (width := spread.high - spread.low) > 0.05:
        text = f"Label more validation images: these leave AP uncertain by ±{width / 2:.2f}."
        steps.append((width / 4, text))
    best = [text for gain, text in sorted(steps, reverse=True)[:3] if gain > WORTH_SAYING]
    return best or ["Little is left to win on these images. Test on ones from real use."]


def _false_negatives(analysis: Analysis, larger: str) -> str:
    table = analysis.table
    unfound = np.isinf(analysis.found_at) & ~table.ignored
    if unfound.any() and np.median(table.area[unfound]) < np.median(table.area[~table.ignored]) / 2:
        return f"They are mostly the small ones, so try {larger}."
    return "Add images like the worst ones below."


def _confused(classes: Sequence[str], confusion: np.ndarray, lost: float) -> tuple[float, str]:
    pairs = confusion[:-1, :-1] * (1 - np.eye(len(classes), dtype=int))
    if not pairs.any():
        return lost, f"Wrong classes cost {lost:.3f} AP50. Train longer."
    truth, said = np.unravel_index(pairs.argmax(), pairs.shape)
    return lost, (
        f"Wrong classes cost {lost:.3f} AP50. Most often “{classes[truth]}” is taken for "
        f"“{classes[said]}” ({pairs.max()} times): check their labels, and add images of both."
    )


def _weakest(score: Score) -> tuple[float, str]:
    aps = {name: ap for name, ap in score.per_class_ap50.items() if ap is not None}
    name = min(aps, key=aps.__getitem__)
    others = (sum(aps.values()) - aps[name]) / max(len(aps) - 1, 1)
    return (others - aps[name]) / len(aps), (
        f"“{name}” lags at AP50 {aps[name]:.2f}, against {others:.2f} for the other classes. "
        "Label more images of it."
    )


def _unfinished(history: Sequence[Mapping[str, float | None]], ap50: float) -> tuple[float, str]:
    """What the second half of the run gained is a fair guess at what doubling it would."""
    epochs = history[-1]["epoch"] or 0 if history else 0
    scored = [
        row for row in history if row["ap50"] is not None and (row["epoch"] or 0) <= epochs * 0.7
    ]
    gain = 1 - ap50 if 0 < epochs < 10 else 0
    if scored:
        gain = ap50 - (scored[-1]["ap50"] or 0)
    text = f"Train longer: the score was still rising when the run ended, at {epochs:.3g} epochs."
    return gain, text
