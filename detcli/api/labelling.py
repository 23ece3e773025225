"""Letting a model label images, and taking the corrections back."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
from msgspec import structs

from detcli import runtimes
from detcli.api.loading import Text, model_to_predict
from detcli.api.options import RUNNING_KEYS, as_overrides, refuse_options
from detcli.config import DataConfig, Overrides, refuse_unused
from detcli.console import log
from detcli.data.checks import announce
from detcli.data.corrections import Outcome, take_corrections
from detcli.data.images import ImageError, read_image
from detcli.data.model_labelled import ANNOTATIONS, ModelLabelled
from detcli.data.picking import distinct, shuffled
from detcli.data.read import Paths, read_dataset
from detcli.data.review import is_unchecked
from detcli.engine.request import absolute
from detcli.errors import RunError, UserError
from detcli.files import PathLike, locked_output, read_json, write_json
from detcli.inference.inputs import image_files
from detcli.inference.journal import as_table, detect_files
from detcli.sources import Model

JOB, JOURNAL = ".labelling.json", ".labelling.jsonl"


@dataclass(frozen=True)
class Labelled:
    """A model-labelled dataset: its boxes per class, and the images that were left out."""

    folder: Path
    images: int
    boxes: dict[str, int]
    score: float
    unreadable: list[ImageError]
    model_labelled: int  # of its images, those that are still to be checked


@dataclass(frozen=True)
class Joined:
    """What became of an export's images, what the dataset holds now, and what to train next."""

    corrected: int
    confirmed: int  # checked, and left as they were
    unsure: int  # nothing shows that they were opened
    unknown: int  # not in the dataset
    checked: int
    model_labelled: int
    train_options: list[str]  # that fine-tune the last labelling model on its data and this


class _Job(msgspec.Struct):
    """What a folder's journal was made with."""

    model: str  # a fingerprint
    floor: float
    written: list[str] = []  # in folders of version 0.3, the digests of the labels that it wrote
    train_options: list[str] = []  # of `detcli train`: the model, and the data labelled before


def label(
    images: PathLike | list[str],
    out: PathLike,
    *,
    model: PathLike | None = None,
    text: Text | None = None,
    score: float | None = None,
    pick: int | None = None,
    data: Paths | None = None,
    size: int | None = None,
    tile: int | None = None,
    device: str | None = None,
    runtime: str = "auto",
    overrides: Overrides = (),
) -> Labelled:
    """Label `images` with a `model`, or with the phrases of `text`, into the dataset `out`.

    Called again with the same `out`, it adds the images that are new. Labels that are there stay,
    except that another `score` applies to those of `images` that nobody has edited.

    With `pick`, only so many are labelled: none is a copy of another, or of an image in `out` or in
    `data`, which is by default what the model was trained on.
    """
    options = as_overrides(overrides, size=size, tile=tile, device=device)
    refuse_unused(options, RUNNING_KEYS)
    if pick is None:
        refuse_options("label without --pick", data=data)
    elif pick < 1:
        raise UserError(f"--pick must be 1 or more, not {pick}.")
    folder = Path(out).expanduser().absolute()
    files = [file for file in image_files(images) if not Path(file).is_relative_to(folder)]
    if not files:
        raise UserError(f"The images lie in {out}. Choose a new folder for --out.")
    opened = model_to_predict(model, text).configured(options).for_labelling()
    card = opened.card
    threshold = card.calibration.threshold if score is None else score
    if not 0 < threshold <= 1:
        raise UserError(f"The score threshold must lie above 0 and up to 1, not {threshold}.")
    if not (folder / JOB).exists() and _holds_files(folder):
        raise UserError(f"{folder} is in use. Choose a new folder for --out.")
    floor = min(threshold / 2, card.calibration.threshold / 4)
    start, unreadable = partial(runtimes.start, opened, runtime), list[ImageError]()
    earlier = _earlier_data(opened, data)
    with locked_output(folder):
        job = _Job(opened.fingerprint(), floor, train_options=_going_on(opened, earlier, folder))
        old: _Job = read_json(folder / JOB, _Job) if (folder / JOB).exists() else job
        dataset = ModelLabelled(folder, old.written)
        try:
            if pick is not None:
                labelled = _labelled_files(earlier, dataset)
                files = _pick(files, pick, labelled, unreadable)
            pending = dataset.pending(files, score)
            if done := len(files) - len(pending):
                log.info(
                    f"note: {done:,} of these images are in {out}. They keep their labels, even if "
                    "another model or size made them."
                )
            if pending:
                job = _take_up(folder, job, old, threshold)
                entries = detect_files(
                    pending, start, job.floor, folder / JOURNAL, unreadable.append
                )
                if entries:
                    dataset.add(*as_table(entries, card.classes), threshold, score, opened.title)
                elif not dataset.document["images"]:
                    raise unreadable[0]
        except KeyboardInterrupt:
            raise RunError("Stopped. The same command goes on from here.") from None
        dataset.write_review()
    boxes = {name: n for name, n in dataset.class_counts().items() if n or opened.takes_text}
    count, unchecked = len(dataset.document["images"]), _unchecked(dataset)
    return Labelled(Path(out), count, boxes, threshold, unreadable, unchecked)


def join(export: PathLike, into: PathLike, *, all_checked: bool = False) -> Joined:
    """Take the corrections in a labelling tool's `export` into the dataset that `label` wrote.

    An image stays model-labelled unless the export shows that a person opened it, or `all_checked`
    says so of them all.
    """
    folder = Path(into).expanduser().absolute()
    if not (folder / JOB).exists() or not (folder / ANNOTATIONS).exists():
        raise UserError(f"{into} is no dataset that `detcli label` wrote. Name its --out.")
    with locked_output(folder):
        job: _Job = read_json(folder / JOB, _Job)
        dataset = ModelLabelled(folder, job.written)
        exported = read_dataset(export, dataset.images, missing_labels="skip")
        announce(exported.problems)
        outcomes = take_corrections(dataset, exported, all_checked)
        dataset.write_review()
    unchecked = _unchecked(dataset)
    return Joined(
        corrected=outcomes[Outcome.CORRECTED],
        confirmed=outcomes[Outcome.CONFIRMED],
        unsure=outcomes[Outcome.UNSURE],
        unknown=outcomes[Outcome.UNKNOWN],
        checked=len(dataset.document["images"]) - unchecked,
        model_labelled=unchecked,
        train_options=[*job.train_options, "--data", str(into)],
    )


def _earlier_data(model: Model, data: Paths | None) -> DataConfig:
    """What is labelled already: `data`, or else the datasets that the model was trained on."""
    if data is not None:
        return DataConfig(path=absolute(data))
    own = model.card.config.data
    paths = [path for path in own.paths if model.knows_data and os.path.exists(path)]
    return structs.replace(own, path=paths) if paths else DataConfig(path=[])


def _going_on(model: Model, earlier: DataConfig, folder: Path) -> list[str]:
    """The options of `train` for the model and the `earlier` data, less the label `folder`."""
    options = ["--from", os.path.abspath(model.name)] if model.knows_data else []
    for path in earlier.paths:
        if not Path(path).is_relative_to(folder.resolve()):
            options += ["--data", path]
    if earlier.images:
        options += ["--images", earlier.images]
    for name, new in earlier.rename.items():
        options += ["--set", f"data.rename.{name}={new or 'null'}"]
    return options


def _labelled_files(earlier: DataConfig, dataset: ModelLabelled) -> list[str]:
    """The images of the `earlier` data, and those in the label folder."""
    files = [file.as_posix() for file in dataset.images.glob("*")]
    if earlier.paths:
        known = read_dataset(earlier.paths, earlier.images, missing_labels=earlier.missing_labels)
        files += [file for table in known.splits.values() for file in table.files if file]
    else:
        log.info("note: no earlier dataset was found. To pick none of its images, add --data.")
    return list(dict.fromkeys(files))


def _pick(
    files: list[str], count: int, labelled: list[str], unreadable: list[ImageError]
) -> list[str]:
    """Up to `count` new pictures. Files that cannot be read go to `unreadable`."""
    picked = []
    for file in distinct(shuffled(files), labelled):
        try:
            read_image(file, 64)
        except ImageError as error:
            unreadable.append(error)
            continue
        picked.append(file)
        if len(picked) == count:
            break
    if not picked:
        copies = UserError("No image is left to pick: each is labelled already, or a copy of one.")
        raise unreadable[0] if unreadable else copies
    rest = "" if len(picked) == count else " The others are labelled already, or copies."
    log.info(f"Picked {len(picked):,} of {len(files):,} images.{rest}")
    return sorted(picked)


def _unchecked(dataset: ModelLabelled) -> int:
    return sum(map(is_unchecked, dataset.document["images"]))


def _holds_files(folder: Path) -> bool:
    return folder.is_file() or (folder.is_dir() and any(n[0] != "." for n in os.listdir(folder)))


def _take_up(folder: Path, job: _Job, old: _Job, threshold: float) -> _Job:
    """Keep the journal if it holds this model's detections down to the `threshold`."""
    if old.model == job.model and old.floor <= threshold:
        job = structs.replace(job, floor=old.floor)
    else:
        (folder / JOURNAL).unlink(missing_ok=True)
    write_json(folder / JOB, job, own=True)
    return job
