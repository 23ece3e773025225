"""Which detections the user wants: a score threshold for each class."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from detcli.data.classes import match_classes
from detcli.errors import UserError, suggest
from detcli.inference.card import Card
from detcli.metrics.thresholds import Figure, Front, Pick

Names = str | Sequence[str]  # class names, or one string of them with commas between
Score = float | Mapping[str, float] | None


class Selection(NamedTuple):
    """The thresholds, and for a wanted recall or precision what they gave on validation."""

    thresholds: np.ndarray  # (C,) calibrated; infinite for a class that is not wanted
    picks: dict[str, Pick | None]  # None for a class without a true positive there


def check_score(score: float | None) -> None:
    """Refuse a threshold that is no score."""
    if score is not None and not 0 <= score <= 1:
        raise UserError(f"The score threshold must lie between 0 and 1, not {score}.")


def select_thresholds(
    card: Card,
    fronts: Callable[[], Mapping[str, Front]],
    score: Score,
    recall: float | None,
    precision: float | None,
    classes: Names | None,
) -> Selection:
    """A class that the options give no threshold keeps the model's own, of best F1."""
    if sum(value is not None for value in (score, recall, precision)) > 1:
        raise UserError("Give only one of --score, --recall and --precision.")
    wanted = range(len(card.classes)) if classes is None else class_indices(classes, card.classes)
    thresholds, picks = np.full(len(card.classes), card.calibration.threshold), {}
    if isinstance(score, Mapping):
        for name, value in score.items():
            thresholds[class_indices([name], card.classes)] = value
    elif score is not None:
        thresholds[:] = score
    check_score(thresholds.min())
    check_score(thresholds.max())

    figure: Figure = "precision" if recall is None else "recall"
    if (target := precision if recall is None else recall) is not None:
        if not 0 < target <= 1:
            raise UserError(
                f"--{figure} must lie above 0 and up to 1, such as 0.9; not {target:g}."
            )
        measured = fronts()
        for index in wanted:
            name = card.classes[index]
            picks[name] = pick = measured[name].pick(figure, target) if name in measured else None
            if pick is not None:
                thresholds[index] = pick.threshold
    if classes is not None:
        thresholds[~np.isin(range(len(thresholds)), wanted)] = np.inf
    return Selection(thresholds, picks)


def class_indices(names: Names, classes: Sequence[str]) -> list[int]:
    """The places of `names` in a model's `classes`. A name may itself hold a comma."""
    if isinstance(names, str):
        names = _split(names, classes)
    if not len(names):
        raise UserError(f"--classes names no class. {suggest('', classes)}")
    places = match_classes([str(name) for name in names], classes)
    for name, place in zip(names, places):
        if place < 0:
            raise UserError(f"The model has no class '{name}'. {suggest(str(name), classes)}")
    return sorted(set(places))


def stored_fronts(card: Card) -> Mapping[str, Front]:
    """Each class's precision and recall on validation, as the card has them."""
    if not card.calibration.fronts:
        raise UserError(
            "--recall and --precision need a validation, and this model holds none. Use --score. "
            "`detcli eval --data PATH --score T` tells what a threshold gives."
        )
    return card.calibration.fronts


def _split(text: str, classes: Sequence[str]) -> list[str]:
    """At the commas, but for those within a class's name."""
    parts, names = text.replace("\uff0c", ",").split(","), []
    longest = 1 + max(name.count(",") for name in classes)
    while parts:
        runs = (count for count in range(longest, 1, -1) if _known(parts[:count], classes))
        count = next(runs, 1)
        names.append(",".join(parts[:count]).strip())
        del parts[:count]
    return list(filter(None, names))


def _known(parts: list[str], classes: Sequence[str]) -> bool:
    return match_classes([",".join(parts)], classes)[0] >= 0
