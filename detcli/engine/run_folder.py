"""The folder of one run, and the state that a run keeps between steps."""

import csv
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from detcli.errors import UserError
from detcli.files import RUNS, numbered, write_file
from detcli.inference.card import read_metadata

Record = dict[str, float | None]  # one epoch's row of history.csv
# What other commands make of a run, under their default names.
DERIVED = (
    *(f"model{kind}.{end}" for kind in ("", "-int8") for end in ("onnx", "xml", "bin")),
    *("model-static.onnx", "model-static-int8.onnx", "model.ncnn.*"),
    *("eval/*.json", "tensorboard/events.out.*"),
)


class State(msgspec.Struct):
    """Where a run stands. With the learner's tensors, it is all that resuming needs."""

    step: int = 0
    progress: float = 0.0
    seconds: float = 0.0  # of the whole command, over all its starts
    loop_seconds: float = 0.0  # of training and validation alone
    best_ap: float | None = None
    stale: int = 0  # validations since the best
    skipped: int = 0  # steps in a row that were not finite
    losses: dict[str, float] = {}  # sums over the epoch so far
    loss_steps: int = 0
    history: list[Record] = []
    # What the config file said, and what the options made of it, by dotted key.
    asked: tuple[dict[str, Any], dict[str, Any]] = msgspec.field(default_factory=lambda: ({}, {}))
    data: str = ""  # a digest of the training labels
    processes: int = 1


class RunFolder:
    """The paths of a run's files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.best, self.last = path / "best.safetensors", path / "last.safetensors"
        self.history, self.metrics = path / "history.csv", path / "metrics.json"
        self.results, self.report = path / "results.json", path / "report.html"
        self.batch, self.held_out = path / "batch.jpg", path / "val_images.txt"
        self.tensorboard = path / "tensorboard"
        self._replaced: list[Path] = []  # an old run's files, which stay until this one has saved
        self._waiting: list[Callable[[], None]] = []

    @property
    def files(self) -> list[Path]:
        """Those of a run's files that exist."""
        own = (self.config, self.best, self.last, self.history, self.metrics, self.results)
        return [file for file in (*own, self.report, self.batch, self.held_out) if file.exists()]

    @property
    def saved(self) -> bool:
        """Whether this run, and not one that it replaces, has a `last`."""
        return self.last.exists() and not self._replaced

    @property
    def fine_tune_instead(self) -> str:
        """The way out where it cannot be resumed."""
        return f"For a new run from these weights, use --from {self.path}."

    def check_free(self, resume: bool, overwrite: bool) -> None:
        """Refuse to start here if that would replace a run unasked."""
        trained = set(self.files) - {self.config, self.batch, self.held_out}
        if resume and trained:
            raise UserError(
                f"{self.path} holds a run, but no {self.last.name} to resume from. "
                f"{self.fine_tune_instead} To replace it, give --overwrite instead."
            )
        if self.files and not (resume or overwrite):
            raise UserError(
                f"{self.path} already holds a run ({self.files[0].name}). Add --resume to go on "
                "with it or --overwrite to replace it, or choose another --out."
            )

    def overwrite(self) -> None:
        """Mark the run that is here, with what was made from it, to go at the first save."""
        self._replaced = [*self.files, *(file for name in DERIVED for file in self.path.glob(name))]

    def when_ours(self, work: Callable[[], None]) -> None:
        """Do `work` now, or once the run that is being replaced has gone."""
        if self._replaced:
            self._waiting.append(work)
        else:
            work()

    def take_over(self) -> None:
        """After `last` is saved: remove the rest of the run that it replaces."""
        for file in self._replaced:
            if file != self.last:
                file.unlink(missing_ok=True)
        waiting, self._replaced, self._waiting = self._waiting, [], []
        for work in waiting:
            work()

    def read_state(self) -> State:
        """The state in `last`."""
        try:
            return msgspec.json.decode(read_metadata(self.last)["state"], type=State)
        except (KeyError, msgspec.DecodeError):
            raise UserError(f"{self.last}: holds no state to resume from. Use --from.") from None

    def write_history(self, history: list[Record]) -> None:
        """Write `history.csv`."""
        text = io.StringIO()
        columns = list(dict.fromkeys(key for record in history for key in record))
        writer = csv.DictWriter(text, columns, lineterminator="\n")
        writer.writeheader()
        for record in history:
            writer.writerow({k: "" if v is None else f"{v:.6g}" for k, v in record.items()})
        write_file(self.history, text.getvalue(), own=True)


def new_folder(name: str, data: str) -> Path:
    """A new folder under `runs/`, named after the config and the data."""
    return numbered(RUNS / f"{name}-{data}")
