"""Letting a model label images."""

import hashlib
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec

from detcli.api.loading import Text, adjusted, open_model
from detcli.api.options import as_overrides
from detcli.api.unused import RUNNING_KEYS, refuse_settings
from detcli.config import Overrides
from detcli.data.images import ImageError
from detcli.data.model_labelled import ANNOTATIONS, labelled_files
from detcli.deploy.shortcut import fastest_predictor
from detcli.errors import RunError, UserError
from detcli.files import PathLike, locked_output, read_json, write_file, write_json
from detcli.inference.journal import as_table, detect_files
from detcli.inference.sources import image_files


@dataclass(frozen=True)
class Labelled:
    """A model-labelled dataset: its boxes per class, and the images that were left out."""

    folder: Path
    images: int
    boxes: dict[str, int]
    score: float
    unreadable: list[ImageError]


class _Job(msgspec.Struct):
    """What a folder's journal was made with, and the digests of the labels written from it."""

    model: str
    floor: float
    written: list[str] = []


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
    overrides: Overrides = (),
) -> Labelled:
    """Label `images` with a `model`, or with the phrases of `text`, into the dataset `out`.

    Called again with the same `out`, it does only the images that are not done.
    """
    options = as_overrides(overrides, size=size, tile=tile, device=device)
    refuse_settings("labelling", options, RUNNING_KEYS)
    folder = Path(out).expanduser().absolute()
    files = [file for file in image_files(images) if not Path(file).is_relative_to(folder)]
    if not files:
        raise UserError(f"The images lie in {out}. Choose a new folder for --out.")
    stored = open_model(model, text, or_pretrained=True)
    card = stored.labelling(adjusted(stored.card, None, options))
    threshold = card.calibration.threshold if score is None else score
    if not 0 < threshold <= 1:
        raise UserError(f"The score threshold must lie above 0 and up to 1, not {threshold}.")
    job = _Job(stored.fingerprint(card), min(threshold / 2, card.calibration.threshold / 4))
    record, unreadable = folder / ".labelling.json", list[ImageError]()
    job = _taken_up(job, record, threshold)
    with locked_output(folder):
        write_json(record, job)
        try:
            journal, start = folder / ".labelling.jsonl", partial(fastest_predictor, stored, card)
            entries = detect_files(files, start, job.floor, journal, unreadable.append)
        except KeyboardInterrupt:
            raise RunError("Stopped. The same command goes on from here.") from None
        if not entries:
            raise unreadable[0]
        table, scores = as_table(entries, card.classes)
        contents = labelled_files(table, scores, threshold, stored.title, folder)
        job.written.append(_digest(contents[ANNOTATIONS]))
        write_json(record, job)
        for name, content in contents.items():
            write_file(folder / name, content)
    counts = table.select_boxes(scores >= threshold).class_counts().tolist()
    boxes = {name: n for name, n in zip(card.classes, counts) if n or stored.takes_text}
    return Labelled(Path(out), len(table), boxes, threshold, unreadable)


def _taken_up(job: _Job, record: Path, threshold: float) -> _Job:
    """The folder's own job if it is the same one. Nothing that the user made is written over."""
    folder = record.parent
    if not record.exists():
        if folder.is_file() or (folder.is_dir() and any(n[0] != "." for n in os.listdir(folder))):
            raise UserError(f"{folder} is in use. Choose a new folder for --out.")
        return job
    old: _Job = read_json(record, _Job)
    if old.model != job.model or threshold < old.floor:
        raise UserError(
            f"{folder} was begun with another model, other phrases or settings, or a far higher "
            "--score. Choose a new folder for --out."
        )
    labels = folder / ANNOTATIONS
    if labels.exists() and _digest(labels.read_bytes()) not in old.written:
        raise UserError(f"{labels} has been edited, and would be lost. Choose another --out.")
    return old


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()
