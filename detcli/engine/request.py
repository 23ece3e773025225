"""What the user asked of a run: its config with the options applied, and its folder.

Nothing here reads the data or imports torch, so a mistake shows at once.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from detcli.config import (
    DEFAULT,
    INFERENCE_KEYS,
    Config,
    find_config,
    flatten,
    load_config,
    refuse_unused,
)
from detcli.console import log
from detcli.data.augment import resolve_augmentations
from detcli.data.read import Paths, locate
from detcli.engine.launcher import Claim
from detcli.engine.run_folder import RunFolder, State
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.inference.card import HUB, Card, read_card
from detcli.sources import Model, find_checkpoint, is_hub_model, open_model

# What `--resume` may change. The data may have moved: its digest tells whether it is the same.
CHANGEABLE = {
    *(f"data.{key}" for key in ("path", "images", "cache_gb")),
    *(f"train.{key}" for key in ("epochs", "minutes", "device", "precision", "workers")),
    *(f"train.{key}" for key in ("patience", "save_minutes", "tensorboard", "compile")),
}
# What a run did that began before there were these keys, so that it goes on with the same images.
IMPLIED = {"data.keep_leaks": True, "data.missing_labels": "background"}


@dataclass(frozen=True)
class Request:
    """A run as it was asked for. Its config may still say `auto`."""

    config: Config
    name: str  # for a new folder
    folder: RunFolder | None
    resume: bool
    overwrite: bool
    claim: Claim
    state: State  # where it starts
    resumed: Card | None = None  # of the checkpoint that it goes on from
    parent: Model | None = None  # the model that it fine-tunes


def make_request(
    config: PathLike | Config | None,
    options: dict[str, Any],
    out: PathLike | None,
    resume: bool,
    overwrite: bool,
) -> Request:
    """Lay the dotted `options` over a config, and check the run folder. With no config, a
    resumed run has its own."""
    if resume and overwrite:
        raise UserError("Give --resume or --overwrite, not both.")
    if (claim := Claim()).made:  # a worker died, and torchrun started the same command again
        resume, overwrite = True, False
    file, name = _default(options) if config is None else _read_config(config)
    folder = _named_folder(config or DEFAULT, out, resume)
    resuming = resume and folder is not None and folder.last.exists()
    if folder is not None and resuming and config is None:
        file = read_card(folder.last).config
    asked, parent = _with_parent(file, options, resuming)
    state = State(asked=(flatten(file), flatten(asked)))
    request = Request(asked, name, folder, resume, overwrite, claim, state, parent=parent)
    if folder is not None and resuming:
        request = _resumed(request, folder, file, options)
    elif folder is not None:
        folder.check_free(resume, overwrite)
        if overwrite and Path(asked.train.teacher or "").is_relative_to(folder.path.resolve()):
            raise UserError("--overwrite would replace the teacher. Choose another --out.")
        if resume:
            log.info(
                f"{folder.path} has no checkpoint to resume from: starting from the beginning."
            )
    data = request.config.data
    resolve_augmentations(data.augment)
    paths = {"path": absolute(data.path), "images": data.images and absolute(data.images)}
    return replace(request, config=load_config(None, {"data": paths}, request.config))


def absolute(given: Paths) -> str | list[str]:
    """A path, or several, as a config stores them: each must exist. A hub model's name stays."""
    paths = [given] if isinstance(given, str | os.PathLike) else given
    found = [str(path) if str(path).startswith(HUB) else str(locate(path)) for path in paths]
    return found[0] if len(found) == 1 else found


def _default(options: dict[str, Any]) -> tuple[Config, str]:
    """The config and the name of a run that is given none.

    The default recipe suits only the models that it made. They keep their size and latency, and
    the way in which their backbone learnt.
    """
    if (source := options.get("train.start_from")) is None:
        return _read_config(DEFAULT)
    card = None if is_hub_model(source) else open_model(source).card
    if card is None or not card.config.model.context.optional:
        return _read_config("yolo_af")
    own = flatten(card.config)
    kept = {key: own[key] for key in ("train.centre", "train.backbone_lr", "train.thaw")}
    return load_config(DEFAULT, kept | {"data.size": card.preprocessing.size}), DEFAULT


def _read_config(config: PathLike | Config) -> tuple[Config, str]:
    """The config and its name. A model of the hub stands for `detr.yaml` with that model."""
    if isinstance(config, Config):
        return config, "pruned" if config.train.prune else "run"
    if not is_hub_model(config):
        return load_config(config), Path(config).stem
    return load_config("detr", {"model.hub": absolute(config)}), Path(config).stem


def _named_folder(
    config: PathLike | Config, out: PathLike | None, resume: bool
) -> RunFolder | None:
    """`out`; or for `resume`, the run that `config` lies in, or else the newest one."""
    if out is not None:
        return RunFolder(Path(out).expanduser())
    if "LOCAL_RANK" in os.environ:
        raise UserError("Under torchrun, give --out, so that a restart finds the run again.")
    if not resume:
        return None
    if not isinstance(config, Config) and not is_hub_model(config):
        beside = RunFolder(find_config(config).parent)
        if beside.last.exists() or beside.best.exists():
            return beside
    return RunFolder(find_checkpoint(None).parent)


def _with_parent(
    file: Config, options: dict[str, Any], resuming: bool
) -> tuple[Config, Model | None]:
    """The file with the options, and the model to fine-tune, whose parts the run then takes."""
    asked, parent = load_config(None, options, file), None
    source = asked.train.start_from
    # A resumed run's own config has those parts already, and the model may be gone by now.
    if source is not None and not (resuming and source == file.train.start_from):
        parent = open_model(source)
        parts = Config(model=parent.card.config.model, data=file.data, train=file.train)
        asked = load_config(None, options, parts)
    if asked.train.prune is not None and source is None:
        raise UserError("train.prune needs a trained model to start from. Use `detcli prune`.")
    if asked.model.hub is not None and asked.train.budget_ms is not None:
        raise UserError("--budget-ms needs one of detcli's own models. Leave the config out.")
    if asked.model.hub is not None and not resuming:
        refuse_unused(options, ("model.hub", *INFERENCE_KEYS, "data", "train"))
        parent = parent or open_model(asked.model.hub)
        if parent.takes_text:
            raise UserError(
                f"{parent.name} takes text, and is not fine-tuned here. Let it label images for a "
                f"model of your own: detcli label IMAGES --model {parent.name} --text ... --out DIR"
            )
    return asked, parent


def _resumed(request: Request, folder: RunFolder, file: Config, options: dict[str, Any]) -> Request:
    """The stored config with the changes that are asked for now: each is applied or refused.

    A value is no change if the run has it, if it was asked for at the start, or if the config file
    had it then too.
    """
    state, card = folder.read_state(), read_card(folder.last)
    current, from_file = flatten(card.config), flatten(file)
    first_file, first_asked = state.asked
    implied = {key: value for key, value in IMPLIED.items() if key not in first_file}
    absent, changes, current = object(), {}, current | implied
    for key, value in flatten(request.config).items():
        named = any(f"{key}.".startswith(f"{name}.") for name in options)
        if not named and (key in implied or (value == "auto" and key not in CHANGEABLE)):
            continue
        if not named and value == from_file.get(key, absent):
            unchanged = [current, first_asked, first_file]
        else:
            unchanged = [current] if key in CHANGEABLE else [current, first_asked]
        if all(value != settings.get(key, absent) for settings in unchanged):
            changes[key] = value
    if refused := sorted(changes.keys() - CHANGEABLE):
        listing = ", ".join(f"{key} ({current.get(key)} to {changes[key]})" for key in refused)
        raise UserError(f"--resume cannot change {listing}. {folder.fine_tune_instead}")
    if changes.get("train.epochs") == "auto":
        del changes["train.epochs"]
    log.info(f"Resuming {folder.path} at step {state.step:,}.")
    config = load_config(None, implied | changes, card.config)
    return replace(request, config=config, state=state, resumed=card, parent=None)
