"""A training job, from a started model: caches, the loop, and the outputs."""

from collections.abc import Sequence

import torch

from detcli.console import log
from detcli.data.prepare import TrainingData
from detcli.engine.batches import Batches
from detcli.engine.checkpoint import TRAINING, read_tensors
from detcli.engine.context_cache import cache_context, fit_context
from detcli.engine.device import place
from detcli.engine.group import Group
from detcli.engine.kernels import compile_kernels
from detcli.engine.learner import Learner
from detcli.engine.outputs import Run, tensorboard_callback, write_end, write_start
from detcli.engine.run_folder import RunFolder, State
from detcli.engine.schedule import time_share
from detcli.engine.stored import Stored
from detcli.engine.teacher import cache_hints
from detcli.engine.trainer import Callback, Trainer
from detcli.inference.card import Card
from detcli.metrics.scores import Metric
from detcli.models.detector import Detector
from detcli.models.memory import memory_explained


@memory_explained()
def run_training(
    detector: Detector,
    card: Card,
    data: TrainingData,
    folder: RunFolder,
    state: State,
    device: torch.device,
    group: Group,
    started: float,
    callbacks: Sequence[Callback],
    teacher: Stored | None,
) -> Run:
    """Train from `state` to the end, and write the run folder."""
    config, size = card.config, int(card.config.train.batch)
    place(detector, device, config.train.precision)
    if not state.step and group.size == 1:  # several processes would each measure their own
        fit_context(detector, card, data)
    learner = Learner(detector, config.train, size, group, data.train.size)
    data.train.spill(folder.path, time_share(config.train))
    if state.step:
        learner.restore(read_tensors(folder.last), read_tensors(folder.last, TRAINING))
    batches = Batches(data.train, config.data, card.preprocessing, size, config.train.seed, group)
    group.from_leader(lambda: folder.when_ours(lambda: write_start(folder, card, data, batches)))
    _announce(card, data, detector, batches, folder)
    batches.tokens = cache_context(learner.average, card, data, batches.augmentations, folder.path)
    if teacher is not None:
        batches.hints = cache_hints(teacher, config, batches, folder.path)
    if config.train.tensorboard and group.leads:
        callbacks = [*callbacks, tensorboard_callback(folder)]
    if config.train.minutes is not None:
        compile_kernels()  # on a new install, a timed run must not meet this at its very end
    trainer = Trainer(learner, batches, data.val, card, folder, state, group, started, callbacks)
    trainer.fit()
    if state.best_ap is None:  # it was stopped between its last step and its first validation
        trainer.validate_and_keep_best()
    results = trainer.best_results
    if results is None:  # the best weights are from before a resume
        learner.average.load_state_dict(read_tensors(folder.best))
        results = trainer.validate()
    return group.from_leader(lambda: write_end(trainer, results))


def _announce(
    card: Card, data: TrainingData, detector: Detector, batches: Batches, folder: RunFolder
) -> None:
    train = card.config.train
    length = (
        f"{train.minutes:g} min"
        if train.minutes
        else f"{train.epochs} epoch{'s' * (train.epochs != 1)}"
    )
    precision = str(detector.precision).removeprefix("torch.")
    log.info(
        f"Training for {length} on {detector.device} in {precision}: {len(data.train.table):,} "
        f"images ({len(data.val.table):,} for val), {len(card.classes)} classes, "
        f"size {data.train.size}, batch {batches.per_step}, into {folder.path}"
    )
    Metric().explain(data.val.table)
