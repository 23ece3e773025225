"""A model's detections on files, written down as they are made, so that the work can resume."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from detcli.console import log, progress
from detcli.data.images import ImageError
from detcli.data.model_labelled import stamp
from detcli.data.table import Table, default_ids, text_column
from detcli.inference.detections import Prediction
from detcli.inference.inputs import Page
from detcli.inference.predictor import Predictor
from detcli.ops.boxes import to_xywh


class Entry(msgspec.Struct, array_like=True, gc=False):
    """One image's detections."""

    file: bytes
    stamp: tuple[int, int]  # the file's length and time: an edited image is done again
    size: tuple[int, int]
    rows: list[tuple[float, float, float, float, float, int]]  # xywh, score and label


def detect_files(
    files: Sequence[str],
    start: Callable[[], Predictor],
    floor: float,
    journal: Path,
    on_error: Callable[[ImageError], None] | None = None,
) -> list[Entry]:
    """Each readable file's detections from the score `floor` up.

    The model is started only if the `journal` lacks some; its owner sees that it is this model's.
    """
    entries = {entry.file: entry for entry in _read(journal)}
    stamps = {os.fsencode(file): stamp(file) for file in files}
    entries = {file: entry for file, entry in entries.items() if stamps.get(file) == entry.stamp}
    if pending := [os.fsdecode(file) for file in stamps if file not in entries]:
        if entries:
            log.info(f"Resuming: {len(entries):,} of {len(files):,} images are done.")
        predictor = start()
        predictions = predictor.stream([Page(file, 0) for file in pending], floor, on_error)
        with journal.open("ab", buffering=0) as stream:
            for found in progress(predictions, desc="Labelling", total=len(pending)):
                file = os.fsencode(str(found.file))
                entries[file] = entry_of(found, file, stamps[file])
                # The line break comes first, to end a line that a crash cut short.
                stream.write(b"\n" + msgspec.json.encode(entries[file]))
    return [entries[file] for file in stamps if file in entries]


def entry_of(found: Prediction, file: str | bytes, stamp: tuple[int, int] = (0, 0)) -> Entry:
    """A prediction on the image in `file`."""
    columns = (*to_xywh(found.boxes).round(2).T.tolist(), found.scores.round(5).tolist())
    rows: list[Any] = list(zip(*columns, found.indices.tolist()))
    return Entry(os.fsencode(file), stamp, (found.width, found.height), rows)


def as_table(entries: Sequence[Entry], classes: list[str]) -> tuple[Table, np.ndarray]:
    """The detections as labels, and their scores (M,)."""
    rows = np.concatenate([np.array(entry.rows).reshape(-1, 6) for entry in entries])
    files, none = text_column(os.fsdecode(e.file) for e in entries), np.zeros(len(rows), bool)
    table = Table(
        classes=classes,
        category_ids=list(range(1, len(classes) + 1)),
        names=files,
        files=files,
        sources=files,
        ids=default_ids(files),
        sizes=np.array([entry.size for entry in entries]),
        image=np.repeat(np.arange(len(entries)), [len(entry.rows) for entry in entries]),
        label=rows[:, 5].astype(np.int64),
        xywh=rows[:, :4],
        area=rows[:, 2] * rows[:, 3],
        crowd=none,
        difficult=none,
        marks=np.zeros(len(files), np.int64),
        sealed=np.ones(len(files), bool),  # each has been decoded
    )
    return table, rows[:, 4]


def _read(journal: Path) -> list[Entry]:
    entries, decoder = [], msgspec.json.Decoder(Entry)
    for line in journal.read_bytes().splitlines() if journal.exists() else ():
        try:
            entries.append(decoder.decode(line))
        except msgspec.DecodeError:
            continue  # that image is done again
    return entries
