"""Finding the same image twice: within a split, across splits, or beside a dataset."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from detcli.data.images import ImageError, read_header
from detcli.data.split import original_name
from detcli.data.table import Dataset
from detcli.parallel import in_processes


def check_repeats(dataset: Dataset) -> None:
    """Report copies, and variants of one photo that lie in two splits."""
    (splits, files, marks), reported = _images(dataset), set()
    for first, *copies in _equal_files(files, marks):
        for row in copies:
            reported.add(row)
            if splits[row] == splits[first]:
                kind, message = "duplicate images", f"the same image as {files[first]}"
            else:
                kind = "leaks between splits"
                message = (
                    f"in {splits[row]}, and in {splits[first]} as {files[first]}; "
                    "scores will read too high"
                )
            dataset.problems.add(kind, files[row], message)
    originals: dict[str, int] = {}
    for row, file in enumerate(files):
        if (original := original_name(file)) and row not in reported:
            first = originals.setdefault(original, row)
            if splits[row] != splits[first]:
                message = f"in {splits[row]}, and a variant of it is in {splits[first]}"
                dataset.problems.add("leaks between splits", file, f"{message}: {files[first]}")


def new_images(files: Sequence[str], dataset: Dataset) -> list[str]:
    """The `files` that are no copy of an image of the dataset. Unreadable ones stay."""
    _, known, marks = _images(dataset)
    headers = zip(files, in_processes(ImageError.returned(read_header), files))
    readable = {file: own.mark for file, own in headers if not isinstance(own, ImageError)}
    together = [*known, *readable]
    groups = _equal_files(together, [*marks, *readable.values()])
    copies = {together[row] for group in groups if group[0] < len(known) for row in group}
    return [file for file in files if file not in copies]


def _images(dataset: Dataset) -> tuple[list[str], list[str], list[int]]:
    """The split, the file and the mark of each image that was found."""
    splits, files, marks = [], [], []
    for split, table in dataset.splits.items():
        found = table.files != ""
        splits += [split] * int(found.sum())
        files += table.files[found].tolist()
        marks += table.marks[found].tolist()
    return splits, files, marks


def _equal_files(files: Sequence[str], marks: Sequence[int]) -> list[list[int]]:
    """Groups of rows, in order, whose files are equal. Only those that share a mark are read."""
    _, kinds, counts = np.unique(marks, return_inverse=True, return_counts=True)
    rows, groups = np.flatnonzero(counts[kinds] > 1).tolist(), defaultdict(list)
    for digest, row in zip(in_processes(_digest, [files[row] for row in rows]), rows):
        groups[digest].append(row)
    return [group for group in groups.values() if len(group) > 1]


def _digest(file: str) -> bytes:
    return hashlib.blake2b(Path(file).read_bytes(), digest_size=16).digest()
