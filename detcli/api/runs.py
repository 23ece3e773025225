"""Listing runs, from their small files and their checkpoints' headers alone."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, Literal

import msgspec
from safetensors import SafetensorError, safe_open

from detcli.config import dotted, load_config
from detcli.errors import UserError
from detcli.files import RUNS, PathLike, read_json

CROSS_VALIDATION = "cross-validation.json"
SIGNS = ("config.yaml", "best.safetensors", "last.safetensors", "metrics.json", "splits")
LABELS = "labels"  # among the settings: a digest of a run's images, labels and split
Settings = dict[str, Any]


class RunSummary(msgspec.Struct, kw_only=True):
    """One run. An unfinished one has its best AP so far, and a damaged one what could be read."""

    name: str
    folder: str
    state: Literal["finished", "unfinished", "damaged"] = "unfinished"
    problem: str | None = None  # what is damaged
    data: list[str] = []
    ap: float | None = None
    ap50: float | None = None
    epochs: float | None = None
    seconds: float | None = None
    latency_ms: float | None = None
    folds: int | None = None  # of a cross-validation
    differs: Settings = {}  # its value of each setting that is not the same in all runs


class _Figures(msgspec.Struct):
    """What `metrics.json` and `cross-validation.json` hold."""

    ap: float | None
    ap50: float | None = None
    epochs: float | None = None
    seconds: float | None = None
    latency_ms: float | None = None
    folds: list[float | None] | None = None
    data: list[str] = []


class _Card(msgspec.Struct):
    config: Settings


class _State(msgspec.Struct):
    progress: float = 1
    seconds: float | None = None
    best_ap: float | None = None
    data: str = ""


def list_runs(folder: PathLike = RUNS) -> list[RunSummary]:
    """The runs in a folder, in the order in which they were last saved."""
    root = Path(folder).expanduser()
    if not root.is_dir() and root != RUNS:
        raise UserError(f"{folder}: no such folder of runs.")
    saved = {path: time for path in sorted(root.glob("*")) if (time := _saved_at(path)) is not None}
    runs, settings = list[RunSummary](), list[Settings]()
    for path in sorted(saved, key=saved.__getitem__):
        runs.append(run := RunSummary(name=path.name, folder=str(path)))
        settings.append(own := dict[str, Any]())
        try:
            _read(path, run, own)
        except UserError as error:
            run.state, run.problem = "damaged", str(error)
    _fill_differences(runs, settings)
    return runs


def unusual(runs: list[RunSummary]) -> list[Settings]:
    """For each run, its `differs` without the values that most runs have, the rarest first."""
    counts = Counter((key, repr(value)) for run in runs for key, value in run.differs.items())
    having = Counter(key for run in runs for key in run.differs)
    ranked = (sorted(run.differs.items(), key=lambda i: counts[i[0], repr(i[1])]) for run in runs)
    return [
        {key: value for key, value in own if 2 * counts[key, repr(value)] <= having[key]}
        for own in ranked
    ]


def _saved_at(path: Path) -> float | None:
    """When a run was last written to; None for a folder that is no run."""
    files = (path / name for name in SIGNS)
    return max((file.stat().st_mtime for file in files if file.exists()), default=None)


def _read(path: Path, run: RunSummary, settings: Settings) -> None:
    """Fill in a run and its dotted `settings`, as far as its files can be read."""
    is_cross_validation = (path / "splits").is_dir()
    own = path / "fold-1" if is_cross_validation else path
    file = path / (CROSS_VALIDATION if is_cross_validation else "metrics.json")
    checkpoints = [f for name in ("last", "best") if (f := own / f"{name}.safetensors").exists()]
    headers = list(map(_header, checkpoints))
    card, state = headers[0] if headers else (None, _State())
    if card is not None:
        settings |= dotted(card.config)
    elif (own / "config.yaml").exists():
        settings |= dotted(msgspec.to_builtins(load_config(own / "config.yaml")))
    paths = settings.pop("data.path", [])
    if not is_cross_validation:
        run.data = [paths] if isinstance(paths, str) else paths
        run.ap, run.seconds = state.best_ap, state.seconds
        settings |= {LABELS: state.data[:6]} if state.data else {}
    if not file.exists() or state.progress < 1:  # the figures may be from before a resume
        return
    figures: _Figures = read_json(file, _Figures)
    run.state, run.ap, run.ap50, run.epochs = "finished", figures.ap, figures.ap50, figures.epochs
    run.seconds, run.latency_ms = figures.seconds, figures.latency_ms
    if figures.folds:
        run.folds, run.data = len(figures.folds), figures.data
    elif not checkpoints:
        raise UserError(f"{path}: its checkpoints are gone.")


def _header(file: Path) -> tuple[_Card, _State]:
    """Only these few fields, as the whole `Card` would import most of detcli."""
    try:
        with safe_open(file, "numpy") as checkpoint:
            header = checkpoint.metadata() or {}
        card = msgspec.json.decode(header.get("card", ""), type=_Card)
        return card, msgspec.json.decode(header.get("state", "{}"), type=_State)
    except (SafetensorError, OSError, msgspec.DecodeError):
        raise UserError(f"{file}: cut short, or no detcli checkpoint.") from None


def _fill_differences(runs: list[RunSummary], settings: list[Settings]) -> None:
    """The labels' digest counts only among runs of the same data, where it shows an edit."""
    values, labels = defaultdict[str, set[str]](set), defaultdict[object, set[str]](set)
    for run, own in zip(runs, settings):
        for key, value in own.items():
            (labels[tuple(run.data)] if key == LABELS else values[key]).add(repr(value))
    for run, own in zip(runs, settings):
        values[LABELS] = labels[tuple(run.data)]
        run.differs = {key: value for key, value in own.items() if len(values[key]) > 1}
