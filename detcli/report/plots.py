"""The report's line plots as plain numbers, for its template to draw as SVG."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from detcli.data.table import Table
from detcli.metrics import calibration
from detcli.metrics.matching import Rules, match
from detcli.metrics.precision import COCO_POINTS, accumulate
from detcli.metrics.results import Results

WIDTH, HEIGHT = 300, 200  # of the area inside the axes
# Each stands out on a light and on a dark page.
COLOURS = ("#1f83c4", "#d55e00", "#009e73", "#cc79a7", "#c98a00", "#56b4e9", "#8c7b5a", "#9467d6")
PER_POINT = 20  # detections behind each point of the reliability diagram
History = Sequence[Mapping[str, float | None]]
Line = tuple[str, str, Sequence[float], Sequence[float | None]]  # name, colour, xs and ys


class Plot(NamedTuple):
    """Everything is in SVG units, with y down."""

    title: str
    x_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[tuple[str, str, list[tuple[float, float]]]]
    dots: bool


def precision_plot(table: Table, results: Results, max_dets: int) -> Plot:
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


def threshold_plot(top_score: float) -> tuple[Plot, float]:
    """Empty lines for the page's script to fill for one class, and where the x axis ends."""
    colours = {"precision": COLOURS[0], "recall": COLOURS[1], "threshold": "currentColor"}
    lines: list[Line] = [(name, colour, (), ()) for name, colour in colours.items()]
    return plot("Precision and recall", "score", lines, top_score), _ticks(top_score)[-1]


def reliability_plot(
    seen: calibration.Outcomes, calibrated: np.ndarray | None
) -> tuple[Plot, dict[str, float | None]]:
    """The reliability diagram, and the calibration error of each of its lines."""
    lines: list[Line] = [("ideal", "#999", (0, 1), (0, 1))]
    errors = {}
    for name, colour, scores in (
        ("raw", COLOURS[1], seen.score),
        ("calibrated", COLOURS[0], calibrated),
    ):
        if scores is not None:
            errors[name], bins = calibration.reliability(scores.clip(0, 1), seen.tp)
            lines.append((name, colour, *_pooled(bins)))
    return plot("Precision by score", "score", lines, dots=True), errors


def _pooled(bins: list[tuple[float, float, int]]) -> tuple[list[float], list[float]]:
    """Mean scores and precisions, with neighbouring bins joined until each holds enough to plot."""
    sums: list[np.ndarray] = []
    for score, rate, count in bins:
        if not sums or sums[-1][2] >= PER_POINT:
            sums.append(np.zeros(3))
        sums[-1] += (score * count, rate * count, count)
    return [s[0] / s[2] for s in sums], [s[1] / s[2] for s in sums]


def training_plots(history: History) -> list[Plot]:
    """The validation score and the losses by epoch, as far as the history has them."""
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


def plot(
    title: str,
    x_title: str,
    lines: Sequence[Line],
    x_max: float = 1,
    y_max: float = 1,
    dots: bool = False,
) -> Plot:
    """Axes run from 0 to a round number at or past the maximum. A y of None is left out."""
    xs, ys = _ticks(x_max), _ticks(y_max)

    def place(x: float, y: float) -> tuple[float, float]:
        return round(x / xs[-1] * WIDTH, 1), round(HEIGHT - y / ys[-1] * HEIGHT, 1)

    drawn = [
        (name, colour, [place(float(x), float(y)) for x, y in zip(*points) if y is not None])
        for name, colour, *points in lines
    ]
    x_ticks = [(place(x, 0)[0], f"{x:g}") for x in xs]
    return Plot(title, x_title, x_ticks, [(place(0, y)[1], f"{y:g}") for y in ys], drawn, dots)


def _ticks(highest: float) -> list[float]:
    rough = max(highest, 1e-6) / 5
    unit = 10 ** np.floor(np.log10(rough))
    step = next(unit * m for m in (1, 2, 5, 10) if unit * m >= rough * 0.999)
    return (np.arange(np.ceil(5 * rough / step - 1e-9) + 1) * step).round(9).tolist()
