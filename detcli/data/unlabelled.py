"""Telling background images from those that nobody has labelled."""

import re
from collections import defaultdict

import numpy as np

from detcli.config import MissingLabels
from detcli.data.formats.builder import Labels, Status
from detcli.data.table import Problems
from detcli.data.tree import folder_of, name_of, natural_key

UNLABELLED = "unlabelled images"
MOST_BACKGROUND = 0.4  # the share of a folder that may be background without a label file
UNREACHED = 5  # so many images after a folder's last labelled one show where the work stopped
_SAYS_BACKGROUND = re.compile(r"(?i)(?<![a-z])(backgrounds?|bg|negatives?|neg|empty)(?![a-z])")


def drop_unlabelled(part: Labels, problems: Problems, missing: MissingLabels = "auto") -> Labels:
    """The labels without the images that nobody has labelled. Each decision is noted."""
    if part.status is None or not part.status.any():
        return part
    table, status = part.table, part.status
    causes = dict.fromkeys(
        np.flatnonzero(status == Status.UNLABELLED).tolist(), "was skipped or not reached"
    )
    if missing != "background":
        unchecked = np.flatnonzero(status == Status.NOTHING_FOUND).tolist()
        causes |= dict.fromkeys(unchecked, "is model-labelled, and the model found nothing in it")
    absent = np.flatnonzero(np.isin(status, (Status.LISTED, Status.NO_FILE)) & (table.files != ""))
    if missing == "skip":
        causes |= dict.fromkeys(absent.tolist(), "has no label file")
    elif missing == "auto":
        if not (status == Status.LABELLED).any():  # a list of test images says nothing of them
            status = np.where(status == Status.LISTED, Status.NO_FILE, status)
        causes |= _unreached(table.files.tolist(), status.tolist())
    for row in absent.tolist():
        if row not in causes:
            problems.add("images without a label file", table.files[row], "taken as background")
    keep = np.ones(len(table), bool)
    for row, cause in sorted(causes.items()):
        lacks_file = status[row] in (Status.LISTED, Status.NO_FILE)
        advice = ". An empty one marks background" if lacks_file else ""
        problems.add(
            UNLABELLED, table.files[row] or table.names[row], f"left out: it {cause}{advice}"
        )
        keep[row] = False
    return part.select_images(keep)


def _unreached(files: list[str], status: list[int]) -> dict[int, str]:
    """The rows without a label file that are too many to be background, each with the cause."""
    folders = defaultdict(list)
    for row, file in enumerate(files):
        folders[folder_of(file)].append(row)
    causes: dict[int, str] = {}
    for folder, rows in folders.items():
        labelled = [files[row] for row in rows if status[row] == Status.LABELLED]
        absent = [row for row in rows if status[row] == Status.NO_FILE and files[row]]
        if not absent or (not labelled and _SAYS_BACKGROUND.match(name_of(folder))):
            continue
        # A word that the labelled images have too, as in `empty_shelf_1.jpg`, says nothing.
        if not any(map(_says_background, labelled[:20])):
            absent = [row for row in absent if not _says_background(files[row])]
        if not labelled or len(absent) > max(MOST_BACKGROUND * len(rows), 1):
            cause = (
                f"is one of {len(absent):,} in a folder of {len(rows):,} that have no label file"
            )
            causes |= dict.fromkeys(absent, cause)
        elif len(absent) >= UNREACHED:
            last = max(natural_key(file.lower()) for file in labelled)
            later = [row for row in absent if natural_key(files[row].lower()) > last]
            if len(later) >= UNREACHED:
                causes |= dict.fromkeys(later, "comes after its folder's last label file")
    return causes


def _says_background(file: str) -> bool:
    return bool(_SAYS_BACKGROUND.search(name_of(file)))
