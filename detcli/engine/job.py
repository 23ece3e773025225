"""A training job from top to bottom: plan, model, caches, the loop, and the outputs."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from msgspec import structs

from detcli.config import Config
from detcli.console import log, plural
from detcli.data.prepare import Splits, TrainingData, changed_by_flip, load_images, split_data
from detcli.data.split import training_record
from detcli.data.table import Dataset, Table
from detcli.engine import latency
from detcli.engine.batches import Batches
from detcli.engine.clock import Clock
from detcli.engine.distillation import Teacher
from detcli.engine.group import Group, joined
from detcli.engine.kernels import compile_kernels
from detcli.engine.learner import Learner
from detcli.engine.machine import measure_machine
from detcli.engine.outputs import Run, tensorboard_callback, write_end, write_start
from detcli.engine.plan import Plan, make_plan
from detcli.engine.request import Request
from detcli.engine.run_folder import RunFolder, new_folder
from detcli.engine.start import start_model, start_state
from detcli.engine.tokens import cache_tokens
from detcli.engine.trainer import Callback, Trainer
from detcli.engine.validation import Validator
from detcli.errors import UserError
from detcli.files import locked_output
from detcli.metrics.scores import Metric
from detcli.models.checkpoint import TRAINING, read_tensors
from detcli.models.detector import Detector
from detcli.models.devices import memory_explained
from detcli.runtimes import exports
from detcli.runtimes.device import pick_device, place

EXPORT_MINUTES, EXPORT_SECONDS = 3, 7  # a shorter run has no time to spare for its export
TRANSFORMER_SECONDS = 5  # to time one on an image or two


@memory_explained()
def run_job(
    request: Request, dataset: Dataset, started: float, export: bool, callbacks: Sequence[Callback]
) -> Run:
    """Train, and write the run folder. A timed run counts from `started`, a `time.monotonic()`
    value. `export` spares the first `load` on a CPU its export, if the time allows."""
    asked, device = request.config, pick_device(request.config.train.device)
    with joined(device) as group, ExitStack() as stack:
        teacher = None
        if asked.train.teacher or asked.data.unlabelled:
            teacher = Teacher(asked, dataset.classes)
        splits, seen = _split(request, dataset, teacher, group)

        mirrored = changed_by_flip(asked.data, splits.train)
        machine, resumed = measure_machine(asked, device, group), request.resumed is not None
        machine = replace(machine, latency=_timing(splits.val, group))
        plan = make_plan(asked, splits.train, splits.val, machine, mirrored, resumed)
        config = plan.config
        detector, card = start_model(request, config, splits)
        data = load_images(config.data, splits, dataset.problems, card.preprocessing.rule)
        if not resumed:
            card = structs.replace(card, trained_on=training_record(data.train.table, seen))
        state = start_state(request, data, group)
        if config.train.prune is not None and not request.resumed:
            from detcli.engine.pruning import prune  # torch_pruning is slow to import

            prune(detector, Batches(data.train, card, 4, Group()), config.train.prune)
        learner = Learner(place(detector, device, plan.precision), config, group)

        folder = _take_folder(request, group, stack)
        if request.resumed:
            learner.restore(read_tensors(folder.last), read_tensors(folder.last, TRAINING))
        _announce(plan, data, detector, group, folder)
        if config.data.tile or config.data.crop:
            data.train.spill(folder.path, plan.cache_seconds)
        tokens = cache_tokens(plan, learner.ema, card, data, folder.path)
        maps = teacher.features(data.train, folder.path, plan.cache_seconds) if teacher else None
        del teacher  # its memory is the student's now
        batches = Batches(data.train, card, int(config.train.batch), group, tokens.train, maps)
        write = partial(write_start, folder, card, data, batches)
        group.from_leader(partial(folder.when_ours, write))
        if config.train.tensorboard and group.leads:
            callbacks = [*callbacks, tensorboard_callback(folder)]

        validator, cost = Validator(learner.ema, card, data.val, tokens.val, group), 0.0
        if config.train.minutes is not None:
            compile_kernels()  # on a new install, a timed run must not meet this at its very end
            cost = validator.estimate_seconds()
        export, spare = _ending(config, export)
        clock = Clock(config, state, batches.steps, started, len(data.val.table), cost, spare)
        trainer = Trainer(plan, learner, batches, validator, card, folder, clock, group, callbacks)
        trainer.finish_tokens = tokens.finish
        results = trainer.fit()
        return group.from_leader(lambda: write_end(trainer, results, export))


def _split(
    request: Request, dataset: Dataset, teacher: Teacher | None, group: Group
) -> tuple[Splits, bytes | None]:
    """The run's images, and the record of those that the models before it were trained on."""
    config, pseudo_labels = request.config.data, None
    if teacher and config.unlabelled:
        pseudo_labels = group.from_leader(partial(teacher.pseudo_labels, dataset))
    held_out = request.resumed.held_out if request.resumed else None
    earlier = [model.card for model in (request.parent, teacher and teacher.model) if model]
    unseen = earlier[0].held_out if earlier else None
    seen = b"".join(card.trained_on or b"" for card in earlier) or None
    return split_data(config, dataset, held_out, pseudo_labels, unseen or (), seen), seen


def _timing(table: Table, group: Group) -> Callable[[Config], float]:
    """Times a planned model on the leader, so that every process makes the same plan."""
    return lambda config: group.from_leader(partial(latency.untrained_milliseconds, table, config))


def _ending(config: Config, export: bool) -> tuple[bool, float]:
    """Whether the run ends with an export, and the seconds to spare for that and for timing it."""
    short = (config.train.minutes or EXPORT_MINUTES) < EXPORT_MINUTES
    wanted = config.train.budget_ms is not None or (export and not short)
    if wanted and exports.pays(config.for_inference()):
        return True, EXPORT_SECONDS + latency.SECONDS
    if config.model.context.name or config.model.hub:
        return False, TRANSFORMER_SECONDS
    return False, latency.SECONDS


def _take_folder(request: Request, group: Group, stack: ExitStack) -> RunFolder:
    """The run's folder, which the leader holds locked until `stack` closes."""

    def lock() -> RunFolder:
        folder = request.folder or RunFolder(new_folder(request.name, request.config.data.name))
        stack.enter_context(locked_output(folder.path))
        if not request.resumed:
            folder.check_free(request.resume, request.overwrite)
        elif folder.read_state().step != request.state.step:
            raise UserError(f"Another run wrote into {folder.path} meanwhile. Try again.")
        return folder

    folder = group.from_leader(lock)
    if group.leads:
        if request.overwrite:
            folder.overwrite()
        folder.when_ours(request.claim.make)  # before then, a restart would resume the old run
    return folder


def _announce(
    plan: Plan, data: TrainingData, detector: Detector, group: Group, folder: RunFolder
) -> None:
    train, table = plan.config.train, data.train.table
    length = f"{train.minutes:g} min" if train.minutes else plural(int(train.epochs), "epoch")
    log.info(
        f"Training for {length} on {detector.device} in {plan.precision}: {len(table):,} images "
        f"({len(data.val.table):,} for val), {len(table.classes)} classes, size {data.train.size}, "
        f"batch {int(train.batch) * group.size}, into {folder.path}"
    )
    for key, value, reason in plan.choices:
        log.info(f"  {key} = {value}: {reason}")
    Metric().explain(data.val.table)
