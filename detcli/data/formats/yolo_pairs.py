"""Pairing each image of a YOLO dataset with its label file."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, cached_property

from detcli.data.formats.glance import head
from detcli.data.images import SUFFIXES
from detcli.data.table import Problems
from detcli.data.tree import Tree, folder_of, name_of, stem_key, stem_of, suffix_of, walk
from detcli.errors import UserError
from detcli.files import read_lines

NAMES_FILE = re.compile(r"(?i).*\.(names|labels)|_?(classes|labels|names)\.txt")
_LIST_FILE = re.compile(r"(?i)(train|val|valid|validation|test)\d*\.txt")
_OTHER_TEXT = re.compile(r"(?i)(readme|license|licence|notes|requirements).*")
_SHARES = re.compile(r"\W*\d+(\.0*)?([ \t,;]+[01]?[.,]\d+){4}")
Listed = tuple[str, str, str | None]  # an image's name, its file or "", and its split


def label_files(tree: Tree, images: Sequence[Listed], problems: Problems) -> list[str]:
    """Each image's label file or "": in the twin `labels` folder, beside it, or by name alone."""
    texts = _Texts(tree)
    places = cache(_label_folders)
    sources = [texts.find(file, places(folder_of(file))) if file else "" for _, file, _ in images]
    spare: dict[str, list[str]] = {}
    for file in sorted(set(tree.files(".txt")).difference(sources)):
        name = name_of(file)
        if not (NAMES_FILE.fullmatch(name) or _OTHER_TEXT.fullmatch(name) or is_list(file)):
            spare.setdefault(stem_key(stem_of(file)), []).append(file)
    # Where the usual places work, a namesake elsewhere belongs to some other image.
    paired = {folder_of(file) for (_, file, _), source in zip(images, sources) if source}
    for row, (name, file, split) in enumerate(images):
        if sources[row] or folder_of(file) in paired:
            continue
        namesakes = spare.get(stem_key(name), [])
        if near := [text for text in namesakes if tree.split_of(text) in (split, None)]:
            sources[row] = max(near, key=lambda text: tree.fit(text, name, file, split))
            namesakes.remove(sources[row])
    used, left = set(map(folder_of, sources)), defaultdict(list)
    for file in (file for files in spare.values() for file in files):
        if not images:
            raise UserError(f"{file}: no images found for the labels. Name them with --images.")
        left[folder_of(file)].append(file)
    for folder, files in left.items():
        if folder in used or any(map(holds_rows, files[:20])):
            for file in files:
                problems.add(
                    "labels without an image", file, "no listed image has its name; left out"
                )
    return sources


class _Texts:
    """The text files in the dataset, and in the folders outside it that its description names."""

    def __init__(self, tree: Tree) -> None:
        self.root, self.exact = f"{tree.root}/", set(tree.files(".txt"))
        self.listed: set[str] = set()

    @cached_property
    def loose(self) -> dict[tuple[str, str], str]:
        return {_loose_key(file): file for file in sorted(self.exact)}

    def find(self, image: str, folders: list[str]) -> str:
        """The label file of `a.jpg` in the first of `folders` that has `a.txt` or `a.jpg.txt`."""
        name = name_of(image)
        for folder in folders:
            if folder not in self.listed:
                self._list(folder)
            for path in (f"{folder}/{name.rpartition('.')[0]}.txt", f"{folder}/{name}.txt"):
                if path in self.exact:
                    return path
        for folder in folders:
            path = self.loose.get((folder.lower(), stem_key(image)), "")
            stated = suffix_of(stem_of(path))  # `a.png.txt` is not for `a.jpg` beside `a.png`
            if path and not (
                stated in SUFFIXES and os.path.exists(f"{folder_of(image)}/{stem_of(path)}")
            ):
                return path
        return ""

    def _list(self, folder: str) -> None:
        self.listed.add(folder)
        if not f"{folder}/".startswith(self.root) and os.path.isdir(folder):
            files = [f for f in walk(folder, lambda _: False) if suffix_of(f) == ".txt"]
            self.exact.update(files)
            self.loose.update((_loose_key(file), file) for file in files)


def _loose_key(file: str) -> tuple[str, str]:
    return folder_of(file).lower(), stem_key(stem_of(file))


def _label_folders(folder: str) -> list[str]:
    """`folder` with each `images` in turn replaced by `labels`, the last first; then itself."""
    parts = folder.split("/")
    places = [i for i, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
    return ["/".join([*parts[:i], "labels", *parts[i + 1 :]]) for i in places[::-1]] + [folder]


def is_list(file: str) -> bool:
    """`test1.txt` may also be the labels of `test1.jpg`, so the content decides."""
    if not _LIST_FILE.fullmatch(name_of(file)):
        return False
    return any(suffix_of(line) in SUFFIXES for line in read_lines(file)[:1])


def holds_rows(file: str) -> bool:
    """Whether a file begins with a class and shares of an image, as no other format's do."""
    return bool(_SHARES.match(head(file)))
