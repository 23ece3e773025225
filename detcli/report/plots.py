"""Line plots as plain numbers, for the report's template to draw as SVG."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 300, 200  # of the area inside the axes
Line = tuple[str, str, Sequence[float], Sequence[float | None]]  # name, colour, xs and ys


class Plot(NamedTuple):
    """Everything is in SVG units, with y down."""

    title: str
    x_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[tuple[str, str, list[tuple[float, float]]]]
    dots: bool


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
