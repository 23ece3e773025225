"""Telling masks and the like from the images whose names they share."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

JPEG = (".jpg", ".jpeg", ".jpe", ".jfif")  # masks are saved without loss
_MASK_FOLDER = re.compile(r"(?i)([/_ -]masks|/segmentation(s|class|object|_?maps?)?|/trimaps)(/|$)")
_PHOTO_FOLDER = re.compile(r"(?i)/((jpeg)?images?|imgs?|photos)(/|$)")


def folder_rank(folder: str, root: str) -> int:
    """1 if its path in the dataset says that a folder holds photos, -1 if masks, else 0."""
    folder = folder.removeprefix(
        posixpath.commonprefix([folder + "/", root + "/"]).rpartition("/")[0]
    )
    return bool(_PHOTO_FOLDER.search(folder)) - bool(_MASK_FOLDER.search(folder))


def find_masks(
    namesakes: Iterable[list[str]],
    label_files: list[str],
    root: str,
    split_of: Callable[[str], str | None],
) -> set[str]:
    """The masks among images that are grouped by stem.

    A folder's files of one ending are masks if the folder is named so, or if half of them share
    their stem with a JPEG beside them, or with a file of their split in a folder of higher rank.
    A file is no mask if a label file is named after it alone.
    """
    labelled = {file.rpartition(".")[0] for file in label_files}
    full_names = set(map(posixpath.basename, labelled))  # of `a.png.txt`

    def rank(folder: str) -> int:
        return folder_rank(folder, root)

    groups, twinned = defaultdict(list), Counter[tuple[str, str]]()
    for files in namesakes:
        for file in files:
            (folder, _, name), (stem, _, ending) = file.rpartition("/"), file.rpartition(".")
            if name.lower().endswith(JPEG) or name in full_names:
                continue
            twins = [f for f in files if f != file and split_of(file) in (split_of(f), None)]
            beside = any(posixpath.dirname(f) == folder and f.lower().endswith(JPEG) for f in twins)
            if beside or stem not in labelled or folder.lower().endswith(("labels", "annotations")):
                groups[folder, ending].append(file)
                if beside or any(rank(posixpath.dirname(f)) > rank(folder) for f in twins):
                    twinned[folder, ending] += 1
    return {
        file
        for (folder, ending), files in groups.items()
        if rank(folder) < 0 or 2 * twinned[folder, ending] >= len(files)
        for file in files
    }
