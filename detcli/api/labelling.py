"""Letting a model label images."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from detcli import runtimes
from detcli.api.loading import Text, model_to_predict
from detcli.api.options import RUNNING_KEYS, as_overrides
from detcli.config import Overrides, refuse_unused
from detcli.console import log
from detcli.data.images import ImageError
from detcli.data.model_labelled import ModelLabelled
from detcli.errors import RunError, UserError
from detcli.files import PathLike, locked_output, read_json, write_json
from detcli.inference.inputs import image_files
from detcli.inference.journal import as_table, detect_files

JOB, JOURNAL = ".labelling.json", ".labelling.jsonl"


@dataclass(frozen=True)
class Labelled:
    """A model-labelled dataset: its boxes per class, and the images that were left out."""

    folder: Path
    images: int
    boxes: dict[str, int]
    score: float
    unreadable: list[ImageError]


class _Job(msgspec.Struct):
    """What a folder's journal was made with."""

    model: str  # a fingerprint
    floor: float
    written: list[str] = []  # in folders of version 0.3, the digests of the labels that it wrote


def label(
    images: PathLike | list[str],
    out: PathLike,
    *,
    model: PathLike | None = None,
    text: Text | None = None,
    score: float | None = None,
    size: int | None = None,
    tile: int | None = None,
    device: str | None = None,
    runtime: str = "auto",
    overrides: Overrides = (),
) -> Labelled:
    """Label `images` with a `model`, or with the phrases of `text`, into the dataset `out`.

    Called again with the same `out`, it adds the images that are new. Labels that are there stay,
    except that another `score` applies to those of `images` that nobody has edited.
    """
    options = as_overrides(overrides, size=size, tile=tile, device=device)
    refuse_unused(options, RUNNING_KEYS)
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
    with locked_output(folder):
        job = _Job(opened.fingerprint(), floor)
        old: _Job = read_json(folder / JOB, _Job) if (folder / JOB).exists() else job
        dataset = ModelLabelled(folder, old.written)
        try:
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
    return Labelled(Path(out), len(dataset.document["images"]), boxes, threshold, unreadable)


def _holds_files(folder: Path) -> bool:
    return folder.is_file() or (folder.is_dir() and any(n[0] != "." for n in os.listdir(folder)))


def _take_up(folder: Path, job: _Job, old: _Job, threshold: float) -> _Job:
    """Keep the journal if it holds this model's detections down to the `threshold`."""
    if old.model == job.model and old.floor <= threshold:
        job = _Job(job.model, old.floor)
    else:
        (folder / JOURNAL).unlink(missing_ok=True)
    write_json(folder / JOB, job, own=True)
    return job
