"""Training a model."""

import contextlib
import os
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from detcli.api.options import as_overrides, data_name
from detcli.config import Config, Overrides, find_config, flatten, load_config, refuse_unused
from detcli.console import log
from detcli.data.augment import resolve_augmentations
from detcli.data.prepare import checked_labels, training_data
from detcli.data.read import locate, read_dataset
from detcli.engine.launcher import Claim
from detcli.engine.resume import resumed_config
from detcli.engine.run_folder import RunFolder, State
from detcli.engine.stored import open_stored
from detcli.errors import UserError
from detcli.files import PathLike, locked_output, numbered
from detcli.inference.card import HUB, RUNS, find_checkpoint, is_hub_model, read_card
from detcli.parallel import without_collection

if TYPE_CHECKING:
    from detcli.engine.outputs import Run
    from detcli.engine.trainer import Callback


def train(
    config: PathLike | Config = "yolo_af",
    *,
    data: PathLike | None = None,
    images: PathLike | None = None,
    out: PathLike | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    size: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    tile: int | None = None,
    start_from: PathLike | None = None,
    teacher: PathLike | None = None,
    unlabelled: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    overrides: Overrides = (),
    callbacks: "Sequence[Callback]" = (),
    started: float | None = None,
) -> "Run":
    """Train a detector, and write its run folder: `out`, or a new one under `runs/`.

    `config` is a YAML file, a bundled config's name or a model of the hub, and `overrides` maps
    dotted keys to values.
    Each callback gets each epoch's row of `history.csv`, and ends the run by returning True.
    `minutes` counts from `started`, a `time.monotonic()` value; by default, from this call.
    """
    started = time.monotonic() if started is None else started
    if resume and overwrite:
        raise UserError("Give --resume or --overwrite, not both.")
    options = as_overrides(
        overrides, data=data, images=images, size=size, epochs=epochs, minutes=minutes, seed=seed
    )
    options = as_overrides(options, device=device, tile=tile, start_from=start_from)
    options = as_overrides(options, teacher=teacher, unlabelled=unlabelled)
    file = _config_file(config)
    name = config if not isinstance(config, Config) else "pruned" if file.train.prune else "run"
    # After a worker dies, torchrun starts the same command again.
    if (earlier := Claim()).made:
        resume, overwrite = True, False
    settings, folder = _asked_config(file, options, resume), _named_folder(name, out, resume)
    state, stored = State(asked=(flatten(file), flatten(settings))), None
    if resume and folder is not None and folder.last.exists():
        state, stored = folder.read_state(), read_card(folder.last)
        settings = resumed_config(stored.config, state, file, settings, options, folder.path)
        log.info(f"Resuming {folder.path} at step {state.step:,}.")
        if not folder.best.exists():
            state.best_ap = None
    elif resume and folder is not None:
        _refuse_to_restart(folder)
        log.info(f"{folder.path} has no checkpoint to resume from: starting from the beginning.")
    elif folder is not None and not overwrite:
        _refuse_existing(folder)
    teacher = settings.train.teacher
    if overwrite and folder and teacher and Path(teacher).is_relative_to(folder.path.resolve()):
        raise UserError(f"--overwrite would replace the teacher, {teacher}. Choose another --out.")
    settings.data.path = str(locate(settings.data.path))
    settings.data.images = settings.data.images and str(locate(settings.data.images))
    # Labels come before torch: their mistakes show at once, and a small process forks faster.
    with without_collection():
        dataset = checked_labels(settings.data)

        from detcli.engine import job, start
        from detcli.engine.device import pick_device
        from detcli.engine.group import joined, launched
        from detcli.engine.teacher import open_teacher, taught_images

    where = pick_device(settings.train.device, launched().local_rank)
    with joined(where) as group, contextlib.ExitStack() as stack:
        if stored is None:
            start.check_model(settings)
        tutor, taught = open_teacher(settings, dataset.classes), None
        if tutor is not None and settings.data.unlabelled is not None:
            taught = group.from_leader(partial(taught_images, tutor, settings, dataset))
        held_out, work = stored.held_out if stored else None, start.core_seconds(settings, group)
        prepared = training_data(settings.data, held_out, dataset, taught, work)
        if stored is None:
            start.settle_config(settings, prepared, where, work)
            detector, card = start.start_model(settings, prepared)
            state.data, state.processes = prepared.digest(), group.size
        else:
            assert folder is not None
            detector, card = start.resume_model(settings, stored, prepared, folder, state, group)

        def claim() -> Path:
            own = folder or RunFolder(new_folder(name, settings.data.path))
            stack.enter_context(locked_output(own.path))
            if not (resume or overwrite):
                _refuse_existing(own)
            if resume and state.step != (own.read_state().step if own.last.exists() else 0):
                raise UserError(f"Another run wrote into {own.path} meanwhile. Try again.")
            return own.path

        own = RunFolder(group.from_leader(claim))
        if group.leads:
            if overwrite:
                own.overwrite()
            own.when_ours(earlier.make)  # before then, a restart would resume the old run
        started -= state.seconds
        return job.run_training(
            detector, card, prepared, own, state, where, group, started, callbacks, tutor
        )


def prepare_launch(
    config: PathLike,
    options: Overrides,
    device: str | None,
    devices: int,
    out: PathLike | None,
    resume: bool,
    overwrite: bool,
) -> Path:
    """The run folder for several processes. Mistakes are found here, once, and not by each."""
    settings = _asked_config(_config_file(config), options, resume)
    folder = _named_folder(config, out, resume)
    if folder is not None and not (resume or overwrite):
        _refuse_existing(folder)

    from detcli.engine.device import pick_device
    from detcli.engine.start import check_model

    pick_device(device or settings.train.device, devices - 1)
    if folder is None or not (resume and folder.last.exists()):
        check_model(settings)
        read_dataset(settings.data.path, settings.data.images, only=("val",))
    return new_folder(config, str(locate(settings.data.path))) if folder is None else folder.path


def new_folder(config: PathLike, data: str) -> Path:
    """A new folder under `runs/`, named after the config and the data."""
    return numbered(RUNS / f"{Path(config).stem}-{data_name(data)}")


def _config_file(config: PathLike | Config) -> Config:
    """A model of the hub stands for the bundled config of one, with that model."""
    if isinstance(config, Config):
        return config
    if not is_hub_model(config):
        return load_config(config)
    name = str(config) if str(config).startswith(HUB) else str(locate(config))
    return load_config("detr", {"model.hub": name})


def _asked_config(file: Config, options: Overrides, resume: bool) -> Config:
    """The file with the options. A run that fine-tunes a model takes that model's parts."""
    settings = load_config(None, options, file)
    source = settings.train.start_from
    # A resumed run's own config has those parts already, and the model may be gone by now.
    if source is not None and not (resume and source == file.train.start_from):
        model = open_stored(source).card.config.model
        settings = load_config(None, options, Config(model=model, data=file.data, train=file.train))
    if (hub := settings.model.hub) and not resume and open_stored(source or hub).takes_text:
        raise UserError(
            f"{hub} takes text, and is not fine-tuned here. Let it teach a model of your own: "
            f"detcli label IMAGES --model {hub} --text ... --out DIR"
        )
    if hub:
        refuse_unused(options, ("model.hub", "model.nms", "data", "train"))
    resolve_augmentations(settings.data.augment)
    return settings


def _named_folder(config: PathLike, out: PathLike | None, resume: bool) -> RunFolder | None:
    """`out`; or for `resume`, the run that `config` lies in, or else the newest one."""
    if out is not None:
        return RunFolder(Path(out).expanduser())
    if "LOCAL_RANK" in os.environ:
        raise UserError("Under torchrun, give --out, so that a restart finds the run again.")
    if not resume:
        return None
    beside = RunFolder(Path() if is_hub_model(config) else find_config(config).parent)
    return beside if beside.last.exists() else RunFolder(find_checkpoint(None).parent)


def _refuse_to_restart(folder: RunFolder) -> None:
    """Without `last`, a run starts again; that must not replace what a finished one left."""
    if set(folder.files) - {folder.config, folder.batch, folder.held_out}:
        raise UserError(
            f"{folder.path} holds a run, but no {folder.last.name} to resume from. For a new run "
            f"from its weights, use --from {folder.path}; to replace it, --overwrite."
        )


def _refuse_existing(folder: RunFolder) -> None:
    if folder.files:
        raise UserError(
            f"{folder.path} already holds a run ({folder.files[0].name}). "
            "Add --resume to go on with it or --overwrite to replace it, or choose another --out."
        )
