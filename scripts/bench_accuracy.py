"""Accuracy in a given time, beside the published figures of COCO-pretrained YOLO models.

Each part adds its runs to OUT, so the parts can be run one at a time; `report` reads them.
"""

import argparse
import json
import shutil
import statistics
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from bench_train import peer_speed
from matplotlib.figure import Figure
from measure import DETCLI, measure

REFERENCE_EPOCH = 23.5  # the peer's seconds on aquarium at 416 px, behind the minutes below


class Published(NamedTuple):
    """A figure from the peer's public logs, and the minutes that it takes at `REFERENCE_EPOCH`."""

    data: str
    metric: str
    value: float
    minutes: float
    name: str


PUBLISHED = (
    Published("aquarium", "ap50", 0.51, 2, "YOLOv8n, 5 epochs"),
    Published("aquarium", "ap50", 0.70, 12, "YOLOv8n, 30 epochs"),
    Published("aquarium", "ap", 0.466, 47, "YOLO11n, 50 epochs"),
    Published("bccd", "ap", 0.636, 13, "YOLO26n, 29 epochs"),
)


def peer(options: argparse.Namespace) -> None:
    """Time the peer's epoch here."""
    copy = options.out / "aquarium-yolo"
    speed = peer_speed(options.data, copy, options.python, "cpu", epochs=1, model=options.model)
    seconds = len(list(copy.glob("**/train/**/*.jpg"))) / speed
    (options.out / "scale.json").write_text(json.dumps(seconds / REFERENCE_EPOCH))
    print(f"The peer's epoch takes {seconds:.1f} s: times scale by {seconds / REFERENCE_EPOCH:.2f}")


def run(options: argparse.Namespace) -> None:
    """Train a config on a dataset for some minutes, once per seed."""
    for seed in range(options.seeds):
        name = f"{options.config}_{options.dataset}_{options.minutes:g}_{seed}"
        asked = ("--data", options.data / options.dataset, "--minutes", options.minutes)
        asked += ("--seed", seed, *(("--size", options.size) if options.size else ()))
        done = measure(*DETCLI, "train", options.config, *asked, "--out", options.out / name)
        print(f"{name}: {done.seconds:.0f} s, {(options.out / name / 'metrics.json').read_text()}")


def distil(options: argparse.Namespace) -> None:
    """yolo_af on aquarium for the same steps, alone and with a teacher."""
    for seed in range(options.seeds):
        for name, extra in (("alone", ()), ("taught", ("--teacher", options.teacher))):
            folder = options.out / "distil" / f"{name}-{seed}"
            shutil.rmtree(folder, ignore_errors=True)
            asked = ("--data", options.data / "aquarium", "--size", 416, "--seed", seed, *extra)
            measure(
                *DETCLI, "train", "yolo_af", *asked, "--epochs", options.epochs, "--out", folder
            )
            print(name, seed, (folder / "metrics.json").read_text())


def report(options: argparse.Namespace) -> None:
    """Print the medians, and plot them with the peer's points."""
    scale, runs = json.loads((options.out / "scale.json").read_text()), defaultdict(list)
    for file in options.out.glob("*_*/metrics.json"):
        config, data, minutes, _ = file.parent.name.rsplit("_", 3)
        runs[data, config, float(minutes)].append(json.loads(file.read_text()))
    medians = {
        key: {name: statistics.median(run[name] for run in own) for name in ("ap", "ap50")}
        for key, own in sorted(runs.items())
    }
    for key, found in medians.items():
        print(*key, f"min, {len(runs[key])} seeds: AP {found['ap']:.3f}, AP50 {found['ap50']:.3f}")
    figure = Figure((10, 3.2), layout="constrained")
    panels = dict.fromkeys((point.data, point.metric) for point in PUBLISHED)
    for axes, (data, metric) in zip(figure.subplots(1, len(panels)), panels):
        for config in ("accurate", "yolo_af"):
            points = [
                (key[2], m[metric]) for key, m in medians.items() if key[:2] == (data, config)
            ]
            axes.plot(*zip(*points), "o-", label=f"detcli {config}, measured")
        own = [point for point in PUBLISHED if point[:2] == (data, metric)]
        marks = [(point.minutes * scale, point.value) for point in own]
        axes.plot(*zip(*marks), "kx", label="Ultralytics, published figures")
        for point, mark in zip(own, marks):
            side = {"ha": "right" if point is own[-1] else "left", "fontsize": 8}
            axes.annotate(point.name, mark, (0, -13), textcoords="offset points", **side)
        axes.set(title=f"{data}: {metric.upper()}", xlabel="minutes of training", xlim=(0, None))
        axes.margins(y=0.2)
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(options.plot, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).resolve())
    parser.add_argument("out", type=lambda text: Path(text).resolve())
    choices = parser.add_subparsers(required=True)
    parts = {}
    for part in (peer, run, distil, report):
        parts[part] = choices.add_parser(part.__name__, help=part.__doc__)
        parts[part].set_defaults(part=part)
    parts[peer].add_argument("python", help="a Python that has ultralytics")
    parts[peer].add_argument("--model", default="yolo26n")
    for name, kind in (("config", str), ("dataset", str), ("minutes", float)):
        parts[run].add_argument(name, type=kind)
    parts[run].add_argument("--size", type=int)
    parts[distil].add_argument("teacher")
    parts[distil].add_argument("--epochs", type=int, default=10)
    for part in (run, distil):
        parts[part].add_argument("--seeds", type=int, default=1)
    parts[report].add_argument("plot")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    options.part(options)


if __name__ == "__main__":
    main()
