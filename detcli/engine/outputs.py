"""What a run writes for people and other tools, beside its checkpoints."""

import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from detcli import runtimes
from detcli.config import dump_config
from detcli.console import log
from detcli.data.prepare import TrainingData
from detcli.engine.batches import Batches
from detcli.engine.latency import measure_latency
from detcli.engine.run_folder import RunFolder
from detcli.engine.trainer import Callback, Trainer
from detcli.errors import UserError
from detcli.files import write_file, write_json
from detcli.inference.card import Card
from detcli.metrics.matching import STANDARD_CAP
from detcli.metrics.results import Results, write_results
from detcli.metrics.scores import Metric, Score
from detcli.report.draw import write_sheet
from detcli.report.page import write_report
from detcli.sources import open_model


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, the score of its best weights on `val`, and `metrics.json`."""

    folder: Path
    score: Score
    metrics: dict[str, Any]
    example: str  # a validation image to try the model on


def tensorboard_callback(folder: RunFolder) -> Callback:
    """A callback that writes each epoch's figures as TensorBoard events."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise UserError("train.tensorboard needs TensorBoard: pip install tensorboard") from None
    writer = SummaryWriter(folder.tensorboard)

    def record(figures: dict[str, float | None]) -> None:
        for name, value in figures.items():
            if value is not None:
                writer.add_scalar(name, value, int(np.ceil(figures["epoch"] or 0)))
        writer.flush()

    return record


def write_start(folder: RunFolder, card: Card, data: TrainingData, batches: Batches) -> None:
    """The config, the held-out images and a picture of the first batch."""
    write_file(folder.config, dump_config(card.config), own=True)
    if card.held_out is not None:
        listing = "".join(f"{file}\n" for file in data.val.table.files)
        write_file(folder.held_out, listing, own=True)
    if folder.batch.exists():
        return
    order = next(batches.orders(0, lambda step: 0.0))
    samples = [batches.augmented(row, order) for row in order.rows[:16]]
    write_sheet(folder.batch, samples, card.classes)


def write_end(trainer: Trainer, results: Results, export: bool) -> Run:
    """The results, the report and the metrics of the best weights. With `export`, they are made
    ready for `predict` and timed as it runs them; else they are timed in torch."""
    folder, state, table = trainer.folder, trainer.state, trainer.validator.images.table
    score = Metric().score(table, results)
    if score.max_dets != STANDARD_CAP:
        log.info(score.cap_note)
    folder.write_history(state.history)
    write_results(folder.results, results, table)
    model = open_model(folder.best)
    card = model.card
    write_report(
        folder.report, table, results, str(folder.path), card, state.history, fitted_here=True
    )
    predictor = runtimes.start(model.configured({})) if export else runtimes.in_torch(model)
    latency, budget = measure_latency(predictor, table), card.config.train.budget_ms
    if budget is not None and latency.milliseconds > budget:
        log.warning(
            f"note: the model now takes {latency.milliseconds:.1f} ms, more than the budget. If "
            f"the machine was not busy, find a size that fits: detcli bench --budget-ms {budget:g}"
        )
    metrics: dict[str, Any] = {
        "ap": score.ap,
        "ap50": score.ap50,
        "max_dets": score.max_dets,
        "standard_ap": score.standard_ap,
        "standard_ap50": score.standard_ap50,
        "epochs": round(state.step / trainer.batches.steps, 2),
        "seconds": round(time.monotonic() - trainer.clock.started, 2),
        "images_per_second": round(state.step * trainer.batches.per_step / state.loop_seconds, 2),
        "latency_ms": round(latency.milliseconds, 2),
        "runtime": latency.runtime,
        "threshold": card.calibration.threshold,
    }
    write_json(folder.metrics, metrics, indent=2, own=True)
    example = table.files[np.argmax(np.diff(table.starts) > 0)]
    return Run(folder.path, score, metrics, example)
