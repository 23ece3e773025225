"""The files of a dataset, and finding the one that a label means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path

from detcli import limits
from detcli.data.images import SUFFIXES
from detcli.errors import UserError
from detcli.files import OUTPUT_MARK

_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "valset", "minival", "eval"), "val"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
}
_IMAGE_FOLDER = re.compile(r"(?i)(jpeg)?(images?|imgs?|photos|frames|data|default)(?![a-z]).*")
_LABEL_FOLDER = re.compile(r"(?i)(annotations?|labels?)(?![a-z]).*")


@cache
def split_named(text: str) -> str | None:
    """The split that a file or folder name stands for: `valid` and `instances_val2017` give val."""
    words = re.findall("[a-z]+", text.lower())
    return next((_SPLIT_WORDS[word] for word in reversed(words) if word in _SPLIT_WORDS), None)


def walk(folder: str, enter: Callable[[str], object] = bool) -> Iterator[str]:
    """The files under `folder` in sorted order, with forward slashes.

    Hidden files and detcli's own output folders are left out.
    `enter` picks the top-level folders to go into.
    """

    def visit(path: str, parents: tuple[str, ...]) -> Iterator[str]:
        if len(parents) > limits.FOLDER_DEPTH:
            raise UserError(f"{path}: nested past the limit of {limits.FOLDER_DEPTH} folders.")
        if (real := os.path.realpath(path)) in parents:
            return  # a link that loops
        try:
            entries = sorted((entry.name, entry.is_dir()) for entry in os.scandir(path))
        except OSError as error:
            raise UserError(f"{path}: {error.strerror}.") from None
        if parents and (OUTPUT_MARK, False) in entries:
            return
        for name, is_folder in entries:
            if name.startswith(".") or name in ("__MACOSX", "lost+found"):
                continue
            if not is_folder:
                yield f"{path}/{name}"
            elif parents or enter(name):
                yield from visit(f"{path}/{name}", (*parents, real))

    return visit(Path(folder).as_posix(), ())


def folder_of(path: str) -> str:
    """All but the last part of a path. Paths are plain text here, as `Path` is slow in bulk."""
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    """The last part of a path."""
    return path.rpartition("/")[2]


def suffix_of(path: str) -> str:
    """The file's ending in lower case, with its dot."""
    return path[path.rfind(".") :].lower()


def stem_of(path: str) -> str:
    """The file's name without its ending."""
    name = name_of(path)
    return name.rpartition(".")[0] or name


class Tree:
    """What lies at the path that the user gave: label files, and images nearby."""

    def __init__(self, path: Path, images: Path | None = None) -> None:
        self.given = None if path.is_dir() else path.as_posix()
        self.root = (path.parent if self.given else path).as_posix()
        self.images_given = images
        self._by_suffix: defaultdict[str, list[str]] = defaultdict(list)
        for file in [self.given] if self.given else walk(self.root):
            self._by_suffix[suffix_of(file)].append(file)
        self._split_of_folder: dict[str, str | None] = {}

    def files(self, *suffixes: str) -> list[str]:
        """The files with these endings; of a path that names one file, that file alone."""
        return [file for suffix in suffixes for file in self._by_suffix[suffix]]

    def all_files(self) -> list[str]:
        """Every file."""
        return self.files(*self._by_suffix)

    def widened(self) -> "Tree":
        """The tree of the folder that holds the file that the user gave; of a folder, itself."""
        return self._folder if self.given else self

    @cached_property
    def _folder(self) -> "Tree":
        return Tree(Path(self.root), self.images_given)

    def split_of(self, file: str) -> str | None:
        """The split that the file's folders name, the innermost first."""
        folder = folder_of(file)
        if folder not in self._split_of_folder:
            parts = folder.split("/")
            below = parts[_shared(parts, self.root.split("/")) :]
            self._split_of_folder[folder] = next(filter(None, map(split_named, below[::-1])), None)
        return self._split_of_folder[folder]

    @cached_property
    def images(self) -> list[str]:
        """The images in `--images`; else those in the dataset; else in image folders beside it."""
        if self.images_given is not None:
            return _images_in(walk(str(self.images_given)))
        inside = walk(self.root, _holds_images) if self.given else self.files(*SUFFIXES)
        if found := sorted(_images_in(inside)):
            return found
        # Only `annotations/` is known to be part of its parent; other folders may be strangers.
        parent = folder_of(self.root)
        if _LABEL_FOLDER.fullmatch(name_of(self.root)):
            return _images_in(walk(parent or "/", _holds_images))
        beside = filter(os.path.isdir, (f"{parent}/images", f"{parent}/JPEGImages"))
        return _images_in(file for folder in beside for file in walk(folder))

    @cached_property
    def _images_by_stem(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for file in self.images:
            index.setdefault(_key(stem_of(file)), []).append(file)
        return index

    def find_image(self, name: str, source: str, split: str | None = None) -> str:
        """The image that the label file `source` calls `name`, or an empty string.

        Letter case, the ending and leading folders may differ. Among files of one name, the
        folders that `name` gives decide, then the split, then nearness to `source`.
        """
        stem = stem_of(name) if suffix_of(name) in SUFFIXES else name_of(name)
        candidates = self._images_by_stem.get(_key(stem))
        if not candidates:
            direct = os.path.join(folder_of(source), name)
            named = stem != name_of(name) and "/" in name and os.path.isfile(direct)
            return Path(os.path.normpath(direct)).as_posix() if named else ""
        if len(candidates) == 1:
            return candidates[0]
        ranked = sorted((self.fit(file, name, source, split), file) for file in candidates)
        if ranked[-1][0] == ranked[-2][0]:
            raise UserError(
                f"{source}: '{name}' could be {ranked[-2][1]} or {ranked[-1][1]}. "
                "Name the right folder with --images, or rename one of them."
            )
        return ranked[-1][1]

    def fit(self, file: str, name: str, source: str, split: str | None) -> tuple[int, ...]:
        """How well `file` answers to `name` in `source`; greater is better."""
        folders, near = folder_of(file).lower().split("/"), folder_of(source).lower().split("/")
        named = folder_of(name).lower().split("/")
        own_split = self.split_of(file)
        return (
            _shared(folders[::-1], named[::-1]),
            own_split == split,
            own_split is None,
            _shared(folders, near),
            _shared(folders[::-1], near[::-1]),
            name_of(file) == name_of(name),
            name_of(file).lower() == name_of(name).lower(),
            "jpegimages" in folders or "images" in folders,
            -len(folders),
        )


def _key(stem: str) -> str:
    """macOS stores the accents in file names as characters of their own."""
    return unicodedata.normalize("NFC", stem).lower()


def _shared(a: list[str], b: list[str]) -> int:
    """How many leading parts two paths share."""
    return next((n for n, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))


def _holds_images(name: str) -> bool:
    return bool(_IMAGE_FOLDER.fullmatch(name) or split_named(name))


def _images_in(files: Iterable[str]) -> list[str]:
    return [file for file in files if suffix_of(file) in SUFFIXES]
