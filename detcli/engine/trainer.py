"""The training loop: step, and at the end of each epoch validate, record and save."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import torch

from detcli.console import command_line, duration, log, progress
from detcli.engine.batches import Batches
from detcli.engine.clock import Clock
from detcli.engine.feature_cache import spaced
from detcli.engine.group import Group
from detcli.engine.learner import Learner
from detcli.engine.plan import Plan
from detcli.engine.run_folder import Record, RunFolder
from detcli.engine.schedule import peak_rate, rate_factor
from detcli.engine.validation import Validator
from detcli.errors import RunError
from detcli.inference.card import Card
from detcli.interrupts import deferred_signals
from detcli.metrics.calibration import fit_calibration, outcomes
from detcli.metrics.results import Results
from detcli.metrics.scores import Metric
from detcli.models.batch import Batch
from detcli.models.checkpoint import read_tensors, save_checkpoint
from detcli.models.devices import to_device

Callback = Callable[[Record], object]  # gets each epoch's record; returning True ends the run
MAX_SKIPPED = 20


@dataclass
class Trainer:
    """Runs a learner over batches until the epochs or the minutes are used up."""

    plan: Plan
    learner: Learner
    batches: Batches
    validator: Validator
    card: Card
    folder: RunFolder
    clock: Clock
    group: Group
    callbacks: Sequence[Callback] = ()
    finish_tokens: Callable[[], object] | None = None  # caches those that wait for the first AP

    def __post_init__(self) -> None:
        self.config, self.state = self.plan.config.train, self.clock.state
        self.device, self.saved = self.learner.model.device, time.monotonic()
        self.best_results: Results | None = None

    def fit(self) -> Results:
        """Train to the end, and return the best weights' detections on the validation images.

        Ctrl-C or SIGTERM saves, and raises `RunError` with the command that resumes.
        """
        state, batches = self.state, self._load()
        bar = progress(total=1.0, bar_format="{percentage:3.0f}%|{bar}| {desc}")
        with deferred_signals() as interrupted, bar:
            while state.progress < 1:
                self._step(next(batches))
                overdue = time.monotonic() - self.saved > 60 * self.config.save_minutes
                wishes = self.clock.after_step(), interrupted.is_set(), overdue
                state.progress, stop, save, look = self.group.highest(
                    *wishes, self.clock.first_look()
                )
                validate = bool(look) and not self._score_sample()
                if state.step % self.batches.steps == 0 or state.progress >= 1 or validate:
                    self._end_epoch(validate)
                elif stop or save:
                    self._save_last()
                if stop and state.progress < 1:
                    raise RunError(self._way_on() if self.group.leads else "")
                if self.finish_tokens and self.clock.looked and state.progress < 1:
                    self.finish_tokens()
                    self.finish_tokens, batches = None, self._load()
                    self.clock.after_pause()
                bar.set_description_str(self._status(), refresh=False)
                bar.update(state.progress - bar.n)
        if state.best_ap is None:  # it was stopped before its first validation
            self._validate_and_keep_best()
            self._save_last()
        if self.best_results is None:  # the best weights are from before a resume
            self.learner.ema.load_state_dict(read_tensors(self.folder.best))
            self.best_results = self.validator()
        return self.best_results

    def _load(self) -> Iterator[Batch]:
        orders = self.batches.orders(self.state.step, self.clock.progress_at)
        return self.batches.load(orders, self.plan.workers, pin=self.device.type == "cuda")

    def _step(self, batch: Batch) -> None:
        state = self.state
        # Seeded by its number, a step needs no random state to be saved.
        seed = hash((self.config.seed, state.step, self.group.rank)) % 2**63
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        batch = batch.apply(lambda tensor: to_device(tensor, self.device))
        losses = self.learner.step(batch, state.step, rate_factor(state.step, state.progress))
        state.step += 1
        state.skipped = state.skipped + 1 if losses is None else 0
        if losses is not None:
            state.losses = {name: state.losses.get(name, 0) + loss for name, loss in losses.items()}
            state.loss_steps += 1
        elif state.skipped >= MAX_SKIPPED:
            raise RunError(
                f"Training diverged: the loss or its gradient was not finite for {MAX_SKIPPED} "
                f"steps in a row. The saved checkpoints are untouched. Lower train.lr (now "
                f"{self.config.lr:g}), or set train.precision=fp32."
            )

    def _end_epoch(self, validate: bool) -> None:
        state, rate = self.state, rate_factor(self.state.step, self.state.progress)
        record: Record = {"epoch": state.step / self.batches.steps, "ap": None, "ap50": None}
        if self.group.highest(validate or self.clock.may_validate())[0]:
            record |= self._validate_and_keep_best()
        losses = {f"loss_{name}": total / state.loss_steps for name, total in state.losses.items()}
        record["loss"] = sum(losses.values()) if losses else None
        record |= {**losses, "lr": rate * peak_rate(self.config, self.batches.per_step)}
        record["seconds"] = state.seconds
        state.losses, state.loss_steps = {}, 0
        state.history.append(record)
        shown = {"loss": "loss", "ap": "AP", "ap50": "AP50"}
        figures = [
            f"{title} {record[key]:.3f}" for key, title in shown.items() if record[key] is not None
        ]
        log.info("  ".join([self._status(), *figures]))
        enough = self.config.patience is not None and state.stale >= self.config.patience
        if enough and state.progress < 1:
            log.info(f"Stopping early: no better AP in {state.stale} validations.")
        asked = [call(record) is True for call in self.callbacks] if self.group.leads else []
        if self.group.highest(enough or any(asked))[0]:
            state.progress = 1.0
        self._save_last()

    def _score_sample(self) -> bool:
        """If a whole validation would delay the first AP, show that of a sample of its images,
        which chooses no weights. Returns whether it did."""
        # By now the model finds boxes, and refining them may take far longer.
        self.clock.validation = self.validator.estimate_seconds()
        (share,) = self.group.highest(self.clock.look_share())
        if share == 1:
            return False
        table = self.validator.images.table
        rows = np.array(spaced(len(table), share))
        results = self.validator.predictor.results(self.validator.images, rows.tolist())
        results = replace(results, image=np.searchsorted(rows, results.image))
        score = Metric().score(table.select_images(np.isin(np.arange(len(table)), rows)), results)
        sample = f"on {len(rows):,} of the {len(table):,} val images"
        log.info(f"{self._status()}  AP {score.ap or 0:.3f}  AP50 {score.ap50 or 0:.3f}  {sample}")
        self.clock.after_pause()
        return True

    def _validate_and_keep_best(self) -> Record:
        """Score and calibrate the EMA weights, and save them if they are the best so far."""
        state, table = self.state, self.validator.images.table
        if not self.group.from_leader(lambda: self.folder.saved):
            self._save_last()  # so that there is never a `best` without a `last` to resume from
        results = self.validator()
        score = Metric().score(table, results)
        calibration = fit_calibration(outcomes(table, results))
        self.card = msgspec.structs.replace(self.card, calibration=calibration)
        state.stale += 1
        if state.best_ap is None or (score.ap or 0) > state.best_ap:
            state.best_ap, state.stale, self.best_results = score.ap or 0, 0, results
            weights = self.learner.ema.state_dict()
            self.group.from_leader(lambda: save_checkpoint(self.folder.best, self.card, weights))
        self.clock.after_validation()
        return {"ap": score.ap, "ap50": score.ap50}

    def _save_last(self) -> None:
        def write() -> None:
            weights = self.learner.ema.state_dict()
            save_checkpoint(self.folder.last, self.card, weights, self.learner.state(), self.state)
            self.folder.take_over()
            self.folder.write_history(self.state.history)

        self.group.from_leader(write)
        self.saved = time.monotonic()

    def _status(self) -> str:
        state, steps = self.state, self.batches.steps
        epoch = f"epoch {-(-state.step // steps)}"
        if self.config.minutes is None:
            epoch += f"/{self.config.epochs}"
        left = max(self.clock.left(), 0) if state.progress < 1 else 0
        speed = state.step * self.batches.per_step / state.loop_seconds
        return f"{epoch}  {speed:.0f} images/s  {duration(left)} left"

    def _way_on(self) -> str:
        config, out = str(self.folder.config), str(self.folder.path)
        words = ["detcli", "train", config, "--resume", "--out", out]
        if self.group.size > self.group.local_size:
            return "Stopped and saved. To go on, start the same command with --resume."
        if self.group.size > 1:
            words += ["--devices", str(self.group.size)]
        return f"Stopped and saved. To go on: {command_line(*words)}"
