"""Recognising a format at a cost that does not grow with the dataset."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import islice

from detcli import limits
from detcli.data.tree import folder_of
from detcli.files import open_input

TRIED = 20  # files of a folder
HEAD_BYTES = 8192


def head(file: str) -> str:
    """How a file starts, in any encoding: one that is not UTF-8 is recognised, and then refused."""
    with open_input(file, limits.JSON_BYTES, buffering=0) as stream:
        start: bytes = stream.read(HEAD_BYTES)
    return start.replace(b"\0", b"").decode(errors="ignore").lstrip("\ufeff")


def in_likely_folders(files: Iterable[str], test: Callable[[str], object]) -> list[str]:
    """The files of those folders in which one of the first that are not empty passes `test`."""
    folders = defaultdict(list)
    for file in files:
        folders[folder_of(file)].append(file)
    found = []
    for group in folders.values():
        filled = (file for file in group if os.path.isfile(file) and os.path.getsize(file))
        if any(map(test, islice(filled, TRIED))):
            found += group
    return found
