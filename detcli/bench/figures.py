"""Plots of NMS timings and sweeps, and of AP against latency."""

import io
from itertools import groupby, product

from matplotlib.figure import Figure

from detcli.bench.models import Setting
from detcli.bench.sweep import Trial
from detcli.bench.timing import CLASS_COUNTS, LAYOUTS, Case
from detcli.console import log
from detcli.files import RUNS, PathLike, write_file
from detcli.overwriting import MAKER


def timing_figure(cases: list[Case]) -> Figure:
    """Time against boxes, with one panel per layout and number of classes."""
    figure = Figure((11, 6.5), layout="constrained")
    grid = figure.subplots(len(CLASS_COUNTS), len(LAYOUTS), sharex=True, sharey=True)
    for axes, (classes, layout) in zip(grid.flat, product(CLASS_COUNTS, LAYOUTS)):
        own = [case for case in cases if (case.classes, case.layout) == (classes, layout)]
        for name in own[0].ms:
            points = [(case.boxes, case.ms[name]) for case in own if name in case.ms]
            axes.loglog(*zip(*points), "o-", label=name, linewidth=3 if name == "detcli" else 1)
        axes.set_title(f"{layout}, {classes} class{'es' * (classes > 1)}")
        axes.grid(alpha=0.3)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    figure.supxlabel("boxes")
    figure.supylabel("milliseconds")
    return figure


def sweep_figure(trials: list[Trial]) -> Figure:
    """Each setting's AP and time."""
    figure = Figure((10, 5), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    names = [trial.setting for trial in trials]
    left.bar_label(
        left.barh(names, [trial.ap or 0 for trial in trials]), fmt="%.3f", label_type="center"
    )
    right.barh(names, [trial.ms for trial in trials], color="tab:orange")
    left.invert_yaxis()
    left.set_xlabel("AP")
    right.set_xlabel("milliseconds per image")
    return figure


def trade_off_figure(settings: list[Setting]) -> Figure:
    """AP against time, with a line per runtime and precision and a point per size."""
    figure = Figure((8, 5), layout="constrained")
    axes = figure.subplots()
    for way, group in groupby(settings, lambda s: f"{s.runtime} {s.precision}"):
        points = {setting.size: (setting.total_ms, setting.ap or 0) for setting in group}
        axes.plot(*zip(*points.values()), "o-", label=way)
        for size, point in points.items():
            axes.annotate(str(size), point, (5, -11), textcoords="offset points", fontsize=8)
    axes.set(xlabel="milliseconds per image, from file to boxes", ylabel="AP", xlim=(0, None))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def save_plot(figure: Figure, path: PathLike | None, default: str) -> None:
    """Write a PNG to the user's `path`, or else under `runs/` by its `default` name."""
    figure.savefig(png := io.BytesIO(), format="png", dpi=110, metadata={"Software": MAKER})
    write_file(path or RUNS / default, png.getvalue(), own=path is None)
    log.info(f"Plot: {path or RUNS / default}")
