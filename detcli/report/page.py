"""The HTML report: one page that needs nothing but a browser."""

from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
import numpy as np

from detcli.data.table import Table
from detcli.files import PathLike, write_file
from detcli.inference.card import Card
from detcli.metrics import calibration
from detcli.metrics.analysis import analyse
from detcli.metrics.bootstrap import enough_images, interval, over_classes, resampled_ap
from detcli.metrics.matching import Rules, fitting_cap, match
from detcli.metrics.precision import COCO_POINTS, accumulate
from detcli.metrics.results import Results
from detcli.metrics.scores import STAT_NAMES, Metric
from detcli.report.advice import next_steps
from detcli.report.gallery import suspect_labels, worst_images
from detcli.report.plots import Line, Plot, plot

History = Sequence[Mapping[str, float | None]]
ROUNDS = 200
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f5a00", "#6a3d9a")
MATRIX_CLASSES = 25
PER_POINT = 20  # detections behind each point of the reliability diagram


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
    """Write the report on raw `results`. `fitted_here`: the card was calibrated on this table."""
    max_dets = max_dets or fitting_cap(table)
    score = Metric(max_dets=max_dets).score(table, results)
    rounds = resampled_ap(table, results, ROUNDS, max_dets)
    spreads = [interval(over_classes(values)) for values in (rounds.mean(-1), rounds[..., 0])]
    analysis, seen = (
        analyse(table, results, max_dets),
        calibration.outcomes(table, results, max_dets),
    )
    # The page shows the scores that `predict` gives, or a results file's own.
    shown = card.calibration.apply if card else np.asarray
    if card:
        raw_threshold = card.calibration.invert(card.calibration.threshold)
    else:
        raw_threshold = calibration.best_threshold(seen)
    calibrated = calibration.cross_validated(seen) if fitted_here else shown(seen.score)
    scores, kept = shown(analysis.results.score), seen.score >= raw_threshold
    lost, confusion = analysis.lost_ap(), analysis.confusion(raw_threshold)
    size = card.preprocessing.size if card else None
    page = _template().render(
        title=title,
        table=table,
        card=card,
        score=score,
        stats=dict(zip(STAT_NAMES, score.stats or ())),
        spreads=spreads if enough_images(len(table)) else [None, None],
        class_spreads=[
            interval(values) if enough_images(count) else None
            for values, count in zip(rounds.mean(-1).T, table.images_per_class())
        ],
        steps=next_steps(analysis, score, lost, confusion, spreads[0], history, size),
        lost=lost,
        threshold=float(shown(np.array(raw_threshold))),
        precision=seen.tp[kept].mean() if kept.any() else None,
        recall=seen.tp[kept].sum() / seen.objects if seen.objects else None,
        matrix=_matrix(table.classes, confusion),
        curves=_precision_plot(table, results, max_dets),
        reliability=_reliability(seen, calibrated if card else None),
        fitted_here=fitted_here,
        training=_training_plots(history),
        worst=worst_images(analysis, raw_threshold, scores),
        suspects=suspect_labels(analysis, scores),
        highest=float(scores.max(initial=1)),
    )
    write_file(path, page)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("detcli.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = lambda value: "n/a" if value is None else f"{value:.3f}"
    return environment.get_template("report.html")


def _precision_plot(table: Table, results: Results, max_dets: int) -> Plot:
    """The mean curve, and those of the weakest classes."""
    table = table.regions_as_crowds(results.image, results.label)
    matches = match(table, results, Rules(max_dets=max_dets))
    curves = accumulate(table, matches, COCO_POINTS).precision[0, :, 0]
    present = [label for label in np.argsort(curves.mean(1)) if not np.isnan(curves[label, 0])]
    points = COCO_POINTS.tolist()
    lines: list[Line] = [
        (table.classes[label], colour, points, curves[label])
        for label, colour in zip(present, COLOURS)
    ]
    if len(present) > 1:
        lines.append(("mean of all classes", "currentColor", points, curves[present].mean(0)))
    return plot("Precision at IoU 0.5", "recall", lines)


def _reliability(seen: calibration.Outcomes, calibrated: np.ndarray | None) -> dict[str, Any]:
    lines: list[Line] = [("ideal", "#999", (0, 1), (0, 1))]
    errors = {}
    for name, colour, scores in (
        ("raw", COLOURS[1], seen.score),
        ("calibrated", COLOURS[0], calibrated),
    ):
        if scores is not None:
            errors[name], bins = calibration.reliability(scores.clip(0, 1), seen.tp)
            lines.append((name, colour, *_pooled(bins)))
    return {"plot": plot("Precision by score", "score", lines, dots=True), "errors": errors}


def _pooled(bins: list[tuple[float, float, int]]) -> tuple[list[float], list[float]]:
    """Mean scores and precisions, with neighbouring bins joined until each holds enough to plot."""
    sums: list[np.ndarray] = []
    for score, rate, count in bins:
        if not sums or sums[-1][2] >= PER_POINT:
            sums.append(np.zeros(3))
        sums[-1] += (score * count, rate * count, count)
    return [s[0] / s[2] for s in sums], [s[1] / s[2] for s in sums]


def _training_plots(history: History) -> list[Plot]:
    epochs, plots = [row["epoch"] or 0 for row in history], []
    keys = dict.fromkeys(key for row in history for key in row)
    losses = {key: key.removeprefix("loss_") for key in keys if key.startswith("loss_")}
    for title, names in (
        ("Validation score", {"ap": "AP", "ap50": "AP50"}),
        ("Training loss", losses),
    ):
        lines: list[Line] = [
            (name, colour, epochs, [row.get(key) for row in history])
            for (key, name), colour in zip(names.items(), COLOURS)
        ]
        if values := [value for line in lines for value in line[3] if value is not None]:
            plots.append(plot(title, "epoch", lines, epochs[-1], max(values), dots=True))
    return plots


def _matrix(classes: Sequence[str], confusion: np.ndarray) -> dict[str, Any]:
    """The confusion matrix, cut down to the classes with the most mistakes."""
    involved = confusion.sum(0) + confusion.sum(1)
    mistakes = involved - 2 * confusion.diagonal()
    present = [label for label in np.argsort(-mistakes[:-1], kind="stable") if involved[label]]
    labels = [*sorted(present[:MATRIX_CLASSES]), len(classes)]
    counts = confusion[np.ix_(labels, labels)]
    return {
        "names": [classes[label] for label in labels[:-1]],
        "counts": counts.tolist(),
        "shares": (counts / counts.sum(1, keepdims=True).clip(1)).round(2).tolist(),
        "cut": len(present) > MATRIX_CLASSES,
    }
