"""The HTML report: one page that needs nothing but a browser."""

import base64
import hashlib
import sys
from collections.abc import Mapping
from importlib import resources
from typing import Any

import numpy as np
from jinja2.utils import htmlsafe_json_dumps

from detcli.console import command_line, plural
from detcli.data.table import Table
from detcli.files import PathLike, write_file
from detcli.inference.card import Card
from detcli.metrics import calibration
from detcli.metrics.analysis import analyse
from detcli.metrics.bootstrap import enough_images, interval, resampled_ap, score_intervals
from detcli.metrics.matching import fitting_cap
from detcli.metrics.results import Results
from detcli.metrics.scores import STAT_NAMES, Metric
from detcli.metrics.thresholds import Curve, class_curves, total
from detcli.report.advice import next_steps
from detcli.report.cases import list_cases
from detcli.report.commands import Commands
from detcli.report.gallery import embedded_pictures
from detcli.report.plots import (
    History,
    precision_plot,
    reliability_plot,
    threshold_plot,
    training_plots,
)
from detcli.report.templating import page_environment

ROUNDS = 200
MATRIX_CLASSES = 25
DATA_BYTES = 9_000_000  # of the page's 10 MB; the rest is for its tables and plots
CURVE_POINTS = 51
SCRIPTS = ("page.js", "thresholds.js", "pictures.js", "cases.js")


def write_report(
    path: PathLike,
    table: Table,
    results: Results,
    title: str,
    card: Card | None = None,
    history: History = (),
    *,
    fitted_here: bool = False,
    max_dets: int | None = None,
) -> None:
    """Write the report on raw `results`. `fitted_here`: the card was calibrated on this table.

    `title` is the run folder, model or results file, as a command would name it.
    """
    max_dets = max_dets or fitting_cap(table)
    score = Metric(max_dets=max_dets).score(table, results)
    rounds = resampled_ap(table, results, ROUNDS, max_dets)
    spreads = score_intervals(table, results, rounds)
    seen = calibration.outcomes(table, results, max_dets)
    # The page shows the scores that `predict` gives, or a results file's own.
    if card:
        shown = card.calibration.applied(results)
        threshold = round(card.calibration.threshold, 3)
        fit = card.calibration.apply(seen.score)
    else:
        shown, threshold, fit = results, round(calibration.best_threshold(seen), 3), None
    if fitted_here:
        fit = calibration.cross_validated(seen)
    analysis, curves = analyse(table, shown, max_dets), class_curves(table, shown, max_dets)
    counts = {name: curve.at(threshold) for name, curve in curves.items()}
    lost, confusion = analysis.lost_ap(), analysis.confusion(threshold)
    commands = Commands.of(title, table, card, history)
    steps = next_steps(analysis, score, lost, confusion, threshold, spreads[0], history, commands)
    score_plot, highest = threshold_plot(shown.score.max(initial=1))
    cases = list_cases(analysis, threshold)
    data = {
        "cases": _json(cases.to_json()),
        "curves": _json(_curves(curves, highest)),
    }
    room = DATA_BYTES - sum(map(len, data.values()))
    rule = card.preprocessing.rule if card else "stretch"
    pictures = embedded_pictures(cases, rule, room)
    page = _render(
        title=title,
        windows=sys.platform == "win32",
        table=table,
        card=card,
        fitted_here=fitted_here,
        score=score,
        stats=dict(zip(STAT_NAMES, score.stats or ())),
        spreads=spreads,
        class_spreads=[
            interval(values, count) if enough_images(count) else None
            for values, count in zip(rounds.mean(-1).T, table.images_per_class())
        ],
        threshold=threshold,
        counts=counts,
        overall=total(counts.values()),
        steps=steps,
        commands=commands,
        lost=lost,
        errors=analysis.counts(threshold),
        matrix=_matrix(confusion),
        precision_plot=precision_plot(table, results, max_dets),
        score_plot=score_plot,
        reliability=reliability_plot(seen, fit),
        training=training_plots(history),
        cases=cases,
        highest=highest,
        embedded={name: len(part) for name, part in pictures.items()},
        data=data | {"pictures": _json(pictures)},
    )
    write_file(path, page)


def _render(**values: Any) -> str:
    """The page. Its content security policy lets only its own script run, by that script's hash."""
    environment = page_environment("detcli.report")
    environment.filters.update(
        figure=lambda value: "n/a" if value is None else f"{value:.3f}",
        count="{:,}".format,
        plural=plural,
        quoted=command_line,
    )
    folder = resources.files("detcli.report") / "templates"
    script = "\n".join((folder / name).read_text("utf-8") for name in SCRIPTS)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return environment.get_template("report.html").render(script=script, digest=digest, **values)


def _json(data: Any) -> str:
    """JSON for a script element: `<` is escaped, so that no name can end the element."""
    return htmlsafe_json_dumps(data, separators=(",", ":"))


def _curves(curves: Mapping[str, Curve], highest: float) -> dict[str, Any]:
    """Each class's thresholds to choose from, and its counts at even steps up to `highest`."""
    steps = np.linspace(0, highest, CURVE_POINTS)
    classes = [
        {
            "objects": curve.objects,
            "front": curve.front().points,
            "steps": [curve.at(step)[:2] for step in steps] if curve.objects else [],
        }
        for curve in curves.values()
    ]
    return {"highest": highest, "classes": classes}


def _matrix(confusion: np.ndarray) -> dict[str, Any]:
    """The confusion matrix, cut down to the classes with the most mistakes."""
    involved = confusion.sum(0) + confusion.sum(1)
    mistakes = involved - 2 * confusion.diagonal()
    present = [label for label in np.argsort(-mistakes[:-1], kind="stable") if involved[label]]
    labels = [*sorted(present[:MATRIX_CLASSES]), len(confusion) - 1]
    counts = confusion[np.ix_(labels, labels)]
    return {
        "labels": labels,
        "counts": counts.tolist(),
        "shares": (counts / counts.sum(1, keepdims=True).clip(1)).round(2).tolist(),
        "cut": len(present) > MATRIX_CLASSES,
    }
