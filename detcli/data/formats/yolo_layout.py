"""Where a YOLO dataset keeps its class names, its splits and each image's label file."""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from detcli import limits
from detcli.data.images import SUFFIXES
from detcli.data.table import Problems
from detcli.data.tree import Tree, folder_of, name_of, split_named, stem_of, suffix_of, walk
from detcli.errors import UserError
from detcli.files import open_input, parse_yaml, read_lines, read_text

_NAMES_FILE = re.compile(r"(?i).*\.(names|labels)|_?(classes|labels|names)\.txt")
_LIST_FILE = re.compile(r"(?i)(train|val|valid|validation|test)\d*\.txt")
_OTHER_TEXT = re.compile(r"(?i)(readme|license|licence|notes|requirements).*")
_NUMBERS = re.compile(rb"\W*[\d.]+([ \t,;]+[-\d.e]+){4}")
_SHARES = re.compile(rb"\W*\d+(\.0*)?([ \t,;]+[01]?[.,]\d+){4}")
Listed = tuple[str, str, str | None]  # an image's name, its file or "", and its split


class Layout(NamedTuple):
    """Class names, and per image its name, file, label file and split. Absent files are ""."""

    tree: Tree
    classes: list[str]
    images: list[tuple[str, str, str, str | None]]
    keypoints: bool


def find(tree: Tree) -> list[str]:
    """The dataset's `data.yaml`; else its class list; else a file that looks like YOLO labels."""
    if described := descriptions(tree):
        return described
    texts = tree.files(".names", ".labels", ".txt")
    named = [file for file in texts if _NAMES_FILE.fullmatch(name_of(file))]
    if named or (tree.given and tree.files(".data")):
        return named or tree.files(".data")
    for file in texts:
        if _NUMBERS.match(_head(file)):
            return [file]
    return []


def has_rows(tree: Tree) -> bool:
    """Whether some text file begins with a class and shares of an image, as no other format's do."""
    return any(_SHARES.match(_head(file)) for file in tree.files(".txt"))


def _head(file: str) -> bytes:
    with open_input(file, limits.TEXT_BYTES) as stream:
        head: bytes = stream.read(256)
    return head.replace(b"\0", b"")


def descriptions(tree: Tree) -> list[str]:
    """The YAML files that describe a dataset: `data.yaml`, or else the outermost ones."""
    files = [
        file
        for file in tree.files(".yaml", ".yml")
        if tree.given
        or stem_of(file).lower() == "data"
        or re.search(r"(?m)^names\s*:", read_text(file))
    ]
    rank = {file: (file.count("/"), stem_of(file).lower() != "data") for file in files}
    return [file for file in files if rank[file] == min(rank.values())]


def read(tree: Tree, found: list[str], problems: Problems) -> Layout:
    """Work out the layout from what `find` returned."""
    first, settings = found[0], {}
    if tree.given:
        tree = tree.widened()
    if suffix_of(first) in (".yaml", ".yml"):
        if len(found) > 1:
            raise UserError(f"Both {first} and {found[1]} describe a dataset. Give one of them.")
        settings = parse_yaml(read_text(first), first, as_text=True)
        if not isinstance(settings, dict):
            raise UserError(f"{first}: expected the keys names, train and val.")
        settings = {key.lower(): value for key, value in settings.items()}
    classes = _class_names(tree, settings, first)
    images = _described_images(tree, settings, first, problems) or _undescribed_images(tree)
    return Layout(tree, classes, _pair_labels(tree, images, problems), "kpt_shape" in settings)


def _class_names(tree: Tree, settings: dict[str, Any], source: str) -> list[str]:
    names = settings.get("names")
    if isinstance(names, dict):
        if set(names) != {str(index) for index in range(len(names))}:
            raise UserError(f"{source}: the keys of 'names' must be 0 to {len(names) - 1}.")
        names = [names[str(index)] for index in range(len(names))]
    elif names is None:
        texts = tree.files(".names", ".labels", ".txt")
        lists = {file: read_lines(file) for file in texts if _NAMES_FILE.fullmatch(name_of(file))}
        source, names = max(lists.items(), key=lambda item: len(item[1]), default=(source, []))
        for other, lines in lists.items():
            if lines != names[: len(lines)]:
                raise UserError(f"{source} and {other} list different classes. Keep one list.")
    if not isinstance(names, list) or not all(isinstance(n, str) and n.strip() for n in names):
        raise UserError(f"{source}: 'names' must be a list of class names, or a numbered mapping.")
    names = [name.strip() for name in names]
    if len(set(names)) < len(names):
        repeated = next(name for name in names if names.count(name) > 1)
        raise UserError(f"{source}: the class name '{repeated}' is repeated. Rename one.")
    return names


def _described_images(
    tree: Tree, settings: dict[str, Any], source: str, problems: Problems
) -> list[Listed]:
    """The images of each split that `data.yaml` names."""
    images: list[Listed] = []
    for key, entries in settings.items():
        if not key.isalpha() or not (split := split_named(key)):
            continue
        for entry in entries if isinstance(entries, list) else [entries]:
            if not isinstance(entry, str):
                raise UserError(f"{source}: '{key}' must be a path or a list of paths.")
            if entry in ("", "null", "~"):
                continue
            path = _locate(entry, str(settings.get("path", "")), folder_of(source))
            if path is None and tree.images_given:
                return []
            if path is None and split == "train":
                raise UserError(f"{source}: '{key}: {entry}' is not found. Correct the path.")
            if path is None:  # exports list splits that they do not hold
                problems.add("absent splits", source, f"'{key}: {entry}' is not there")
            elif os.path.isdir(path):
                files = [file for file in walk(path) if suffix_of(file) in SUFFIXES]
                images += [(name_of(file), file, split) for file in files]
            else:
                images += _listed_images(tree, path, split)
    return images


def _locate(entry: str, base: str, folder: str) -> str | None:
    """Where a path from `data.yaml` lies: by its longest tail under `folder`, else as written."""
    entry, base = entry.replace("\\", "/"), base.replace("\\", "/")
    written = os.path.join(base, entry)
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    # `test/images` must not shrink to `images`, which would hold the other splits.
    keep = 2 if len(parts) > 1 and split_named(parts[-2]) and not split_named(parts[-1]) else 1
    tails = ["/".join(parts[start:]) for start in range(len(parts) - keep + 1)]
    for candidate in (*tails, written, entry):
        if os.path.exists(path := os.path.join(folder, candidate)):
            return Path(os.path.normpath(path)).as_posix()
    return None


def _listed_images(tree: Tree, source: str, split: str | None) -> list[Listed]:
    names = [line.replace("\\", "/") for line in read_lines(source)]
    return [(name, tree.find_image(name, source, split), split) for name in names]


def _undescribed_images(tree: Tree) -> list[Listed]:
    """Darknet's `train.txt` and its siblings, or else every image, split by its folders."""
    lists = [file for file in tree.files(".txt") if _is_list(file)]
    images = [i for file in lists for i in _listed_images(tree, file, split_named(stem_of(file)))]
    return images or [(name_of(file), file, tree.split_of(file)) for file in tree.images]


def _is_list(file: str) -> bool:
    """`test1.txt` may also be the labels of `test1.jpg`, so the content decides."""
    if not _LIST_FILE.fullmatch(name_of(file)):
        return False
    return any(suffix_of(line) in SUFFIXES for line in read_lines(file)[:1])


def _pair_labels(
    tree: Tree, images: list[Listed], problems: Problems
) -> list[tuple[str, str, str, str | None]]:
    """Give each image its label file: in the twin `labels` folder, beside it, or by name alone."""
    texts = {file.lower(): file for file in tree.files(".txt")}
    exact = set(tree.files(".txt"))
    folders: dict[str, list[str]] = {}
    sources = []
    for _, file, _ in images:
        folder, source = folder_of(file), ""
        if folder not in folders:
            folders[folder] = _label_folders(folder)
        for place in folders[folder] if file else ():
            path = f"{place}/{stem_of(file)}.txt"
            source = path if path in exact else texts.get(path.lower(), "")
            if not source and not path.startswith(f"{tree.root}/") and os.path.isfile(path):
                source = path
            if source:
                break
        sources.append(source)
    spare: dict[str, list[str]] = {}
    for file in sorted(exact.difference(sources)):
        name = name_of(file)
        if not (_NAMES_FILE.fullmatch(name) or _OTHER_TEXT.fullmatch(name) or _is_list(file)):
            spare.setdefault(stem_of(file).lower(), []).append(file)
    # Where the usual places work, a namesake elsewhere belongs to some other image.
    paired = {folder_of(file) for (_, file, _), source in zip(images, sources) if source}
    for row, (name, file, split) in enumerate(images):
        if sources[row] or folder_of(file) in paired:
            continue
        namesakes = spare.get(stem_of(name).lower(), [])
        if near := [text for text in namesakes if tree.split_of(text) in (split, None)]:
            sources[row] = max(near, key=lambda text: tree.fit(text, name, file, split))
            namesakes.remove(sources[row])
    used = set(map(folder_of, sources))
    for file in (file for files in spare.values() for file in files):
        if not images:
            raise UserError(f"{file}: no images found for the labels. Name them with --images.")
        if folder_of(file) in used:
            problems.add("labels without an image", file, "no listed image has its name; left out")
    return [(name, file, source, split) for (name, file, split), source in zip(images, sources)]


def _label_folders(folder: str) -> list[str]:
    """`folder` with each `images` in turn replaced by `labels`, the last first; then itself."""
    parts = folder.split("/")
    places = [i for i, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
    return ["/".join([*parts[:i], "labels", *parts[i + 1 :]]) for i in places[::-1]] + [folder]
