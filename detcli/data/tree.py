"""The files of a dataset, and finding the one that a label means."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from detcli import limits
from detcli.data.images import SUFFIXES, UNREADABLE_SUFFIXES
from detcli.data.masks import JPEG, find_masks, folder_rank
from detcli.data.split_names import Parsed, by_word, parse, split_among
from detcli.data.split_names import split_named as split_named
from detcli.data.table import Problems
from detcli.errors import UserError
from detcli.files import OUTPUT_MARK, PathLike, open_input

IMAGE_LIKE = SUFFIXES | UNREADABLE_SUFFIXES
_IMAGE_FOLDER = re.compile(r"(?i)(jpeg)?(images?|imgs?|photos|frames|data|default)(?![a-z]).*")
_LABEL_FOLDER = re.compile(r"(?i)(annotations?|labels?)(?![a-z]).*")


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


def stem_key(name: str) -> str:
    """What an image and the names that labels give it have in common: no folders, no image's
    ending, and no difference of case, percent-encoding or macOS's separate accents."""
    stem = stem_of(name) if suffix_of(name) in IMAGE_LIKE else name_of(name)
    if "%" in stem:
        stem = unquote(stem)
    return unicodedata.normalize("NFC", stem).lower()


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
        self._siblings: dict[str, dict[str, set[Parsed]]] = {}
        self._unconverted: dict[tuple[str, str], bool] = {}
        self.doubtful: set[str] = set()  # paths with a split's word that were not taken for one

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
            below = range(len(parts), _shared(parts, self.root.split("/")), -1)
            splits = (self._split_at("/".join(parts[: n - 1]), parts[n - 1]) for n in below)
            self._split_of_folder[folder] = next(filter(None, splits), None)
        return self._split_of_folder[folder]

    def split_of_labels(self, file: str) -> str | None:
        """The split of a file that labels many images: by its own name, or else by its folders."""
        if file == self.given and (split := split_named(stem_of(file))):
            return split
        return self._split_at(folder_of(file), stem_of(file)) or self.split_of(file)

    def _split_at(self, folder: str, name: str) -> str | None:
        if not parse(name).word:
            return None
        if folder not in self._siblings:
            names = os.listdir(folder or "/") if os.access(folder or "/", os.R_OK) else []
            self._siblings[folder] = by_word(
                stem_of(n) for n in names if suffix_of(n) not in IMAGE_LIKE
            )
        if (split := split_among(name, self._siblings[folder])) is None:
            self.doubtful.add(f"{folder}/{name}")
        return split

    @cached_property
    def images(self) -> list[str]:
        """The images in `--images`; else those in the dataset; else in image folders beside it."""
        return [file for file in self.image_like if suffix_of(file) in SUFFIXES]

    @cached_property
    def image_like(self) -> list[str]:
        """`images`, and the files among them of kinds that cannot be read."""
        if self.images_given is not None:
            return _images_in(walk(str(self.images_given)))
        inside = (
            _images_in(walk(self.root, _holds_images)) if self.given else self.files(*IMAGE_LIKE)
        )
        if any(suffix_of(file) in SUFFIXES for file in inside):
            return sorted(inside)
        # Only `annotations/` is known to be part of its parent; other folders may be strangers.
        parent = folder_of(self.root)
        if _LABEL_FOLDER.fullmatch(name_of(self.root)):
            return inside + _images_in(walk(parent or "/", _holds_images))
        beside = filter(os.path.isdir, (f"{parent}/images", f"{parent}/JPEGImages"))
        return inside + _images_in(file for folder in beside for file in walk(folder))

    @cached_property
    def masks(self) -> set[str]:
        """The `images` that only accompany another of their stem."""
        if all(file.lower().endswith(JPEG) for file in self.images):
            return set()
        labels = self.files(".txt", ".xml", ".json")
        return find_masks(self._images_by_stem.values(), labels, self.root, self.split_of)

    @cached_property
    def _images_by_stem(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = {}
        for file in self.images:
            index.setdefault(stem_key(file), []).append(file)
        return index

    @cached_property
    def _folders_by_ending(self) -> dict[str, set[str]]:
        """Where the images that are no masks lie."""
        folders: dict[str, set[str]] = {}
        for file in self.images:
            if file not in self.masks:
                folders.setdefault(_ending(file), set()).add(folder_of(file))
        return folders

    def find_image(self, name: str, source: str, split: str | None = None) -> str:
        """The image that the label file `source` calls `name`, or an empty string.

        Letter case, percent-encoding and leading folders may differ, and so may the ending if the
        images were converted. Among files of one name, the folders that `name` gives decide, then
        the split, then nearness to `source`.
        """
        candidates: list[str] = []
        if index := self._images_by_stem:  # the second key is for a file like `a.jpg.jpg`
            candidates = index.get(stem_key(name)) or index.get(stem_key(f"{name}.jpg"), [])
        if len(candidates) > 1 or (candidates and not candidates[0].lower().endswith(JPEG)):
            candidates = [file for file in candidates if self._may_be(file, name, source)]
        if "/" in name and (written := self._as_written(name, source, candidates)):
            return written
        if len(candidates) < 2:
            return candidates[0] if candidates else ""
        ranked = sorted((self.fit(file, name, source, split), file) for file in candidates)
        if ranked[-1][0] == ranked[-2][0]:
            raise UserError(
                f"{source}: '{name}' could be {ranked[-2][1]} or {ranked[-1][1]}. "
                "Name the right folder with --images, or rename one of them."
            )
        return ranked[-1][1]

    def _as_written(self, name: str, source: str, namesakes: list[str]) -> str:
        """The image at the path `name` from beside `source`, if it goes before `namesakes`."""
        leaves = not self.images_given and (name.startswith("../") or os.path.isabs(name))
        if (namesakes and not leaves) or suffix_of(name) not in SUFFIXES:
            return ""
        if not os.path.isfile(path := os.path.join(folder_of(source), name)):
            return ""
        path = os.path.normpath(path).replace(os.sep, "/")
        # A dataset that was copied still names its original's files.
        is_copy = os.path.isabs(name) and any(same_size(path, file) for file in namesakes)
        return path if path in namesakes or not is_copy else ""

    def _may_be(self, file: str, name: str, source: str) -> bool:
        """Whether a file with the stem of `name` can be that image, and is no stand-in for it."""
        stated = _ending(name) if suffix_of(name) in IMAGE_LIKE else None
        if file in self.masks:
            folder = folder_of(file)
            if stated != _ending(file):
                return False
            if folder == folder_of(source) or name_of(folder) == name_of(folder_of(name)):
                return True
            others = self._folders_by_ending
            return not others or not (folder_rank(folder, self.root) < 0 or stated in others)
        if stated is None or _ending(file) in (stated, ".jpg"):
            return True
        return not self._still_has(stated, folder_of(file))

    def _still_has(self, ending: str, folder: str) -> bool:
        """Whether images with `ending` lie where those in `folder` would have replaced them."""
        if (ending, folder) not in self._unconverted:
            split, rank = self.split_of(f"{folder}/"), folder_rank(folder, self.root)
            self._unconverted[ending, folder] = any(
                split in (self.split_of(f"{other}/"), None)
                and folder_rank(other, self.root) >= rank
                for other in self._folders_by_ending.get(ending, ())
            )
        return self._unconverted[ending, folder]

    def image_of(self, source: str, stated: str, split: str | None) -> str:
        """The image of a label file that is named after it, and also states its name inside.

        The file's own name comes first, because the stated one goes stale when files are renamed.
        """
        if stem_key(stated) == stem_key(own := stem_of(source)):
            return self.find_image(own if suffix_of(own) in SUFFIXES else stated, source, split)
        if found := self.find_image(own, source, split):
            return found
        taken = os.path.exists(
            f"{folder_of(source)}/{stem_of(stated)}{source[source.rfind('.') :]}"
        )
        return "" if taken else self.find_image(stated, source, split)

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
            stem_of(file) == name_of(name),
            "jpegimages" in folders or "images" in folders,
            -len(folders),
        )


def note_unreadable(files: Iterable[str], problems: Problems) -> None:
    """Name the images among `files` that are of a kind that cannot be read."""
    for file in files:
        if (ending := suffix_of(file)) in UNREADABLE_SUFFIXES:
            message = f"{ending} files cannot be read; left out. Save it as PNG, TIFF or JPEG"
            problems.add("images of an unknown kind", file, message)


def natural_key(name: str) -> str:
    """A key that sorts `frame9` before `frame10`, as labelling tools do."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def digest_of(file: PathLike) -> bytes:
    """Eight bytes that are equal for copies alone. Label folders and checkpoints store them."""
    with open_input(file, limits.JSON_BYTES) as stream:
        return hashlib.blake2b(stream.read(), digest_size=8).digest()


def same_size(a: str, b: str) -> bool:
    """Whether two files both exist, and are as long as copies would be."""
    return os.path.isfile(a) and os.path.isfile(b) and os.path.getsize(a) == os.path.getsize(b)


def _ending(file: str) -> str:
    """One spelling for each kind of file."""
    suffix = suffix_of(file)
    return ".jpg" if suffix in JPEG else ".tif" if suffix == ".tiff" else suffix


def _shared(a: list[str], b: list[str]) -> int:
    """How many leading parts two paths share."""
    return next((n for n, (x, y) in enumerate(zip(a, b)) if x != y), min(len(a), len(b)))


def _holds_images(name: str) -> bool:
    return bool(_IMAGE_FOLDER.fullmatch(name) or parse(name).word)


def _images_in(files: Iterable[str]) -> list[str]:
    """The files that are images, of a readable kind or not."""
    return [file for file in files if suffix_of(file) in IMAGE_LIKE]
