"""Where a YOLO dataset keeps its class names and its splits."""

import os
import re
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from detcli.data.formats.builder import Status
from detcli.data.formats.glance import head
from detcli.data.formats.yolo_pairs import NAMES_FILE, Listed, holds_rows, is_list, label_files
from detcli.data.images import SUFFIXES
from detcli.data.masks import JPEG
from detcli.data.table import Problems
from detcli.data.tree import (
    Tree,
    folder_of,
    name_of,
    note_unreadable,
    same_size,
    split_named,
    stem_of,
    suffix_of,
    walk,
)
from detcli.errors import UserError
from detcli.files import parse_yaml, read_lines, read_text

_NUMBERS = re.compile(r"\W*[\d.]+([ \t,;]+[-\d.e]+){4}")
_SETTING = re.compile(r"(?m)^[ \t]*(\w+)[ \t]*=[ \t]*([^#\n]*[^#\s])")


class Layout(NamedTuple):
    """Class names, and per image its name, file, label file, split and status. Absent files are "".

    `box_first` says whether long rows are a box and keypoints, or polygons; None if nothing does.
    """

    classes: list[str]
    images: list[tuple[str, str, str, str | None, Status]]
    box_first: bool | None


class Source(NamedTuple):
    """The images of a split's folder, or of a list that names them."""

    images: list[Listed]
    is_list: bool


def find(tree: Tree) -> list[str]:
    """The dataset's `data.yaml`; else Darknet's `.data`; else its class list; else a file that
    looks like YOLO labels."""
    if described := descriptions(tree) or [f for f in tree.files(".data") if _darknet(tree, f)]:
        return described
    texts = tree.files(".names", ".labels", ".txt")
    named = [file for file in texts if NAMES_FILE.fullmatch(name_of(file))]
    if named or (tree.given and tree.files(".data")):
        return named or tree.files(".data")
    return next(([file] for file in texts if _NUMBERS.match(head(file))), [])


def has_rows(tree: Tree) -> bool:
    """Whether some text file holds YOLO rows."""
    return any(map(holds_rows, tree.files(".txt")))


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
    """Work out the layout from what `find` returned. `tree` is that of a folder."""
    first, settings = found[0], dict[str, Any]()
    if suffix_of(first) in (".yaml", ".yml", ".data") and len(found) > 1:
        raise UserError(f"Both {first} and {found[1]} describe a dataset. Give one of them.")
    if suffix_of(first) == ".data":
        settings = _darknet(tree, first)
    elif suffix_of(first) in (".yaml", ".yml"):
        document = parse_yaml(read_text(first), first, as_text=True)
        if not isinstance(document, dict):
            raise UserError(f"{first}: expected the keys names, train and val.")
        settings = {key.lower(): value for key, value in document.items()}
    classes = _class_names(tree, settings, first)
    sources = _described(tree, settings, first, problems) or _undescribed(tree, problems)
    images = [image for source in sources for image in source.images]
    absent = [Status.LISTED if s.is_list else Status.NO_FILE for s in sources for _ in s.images]
    rows = [
        (name, file, labels, split, Status.LABELLED if labels else status)
        for (name, file, split), labels, status in zip(
            images, label_files(tree, images, problems), absent
        )
    ]
    polygons = settings.get("task") in ("segment", "obb")
    return Layout(classes, rows, True if "kpt_shape" in settings else False if polygons else None)


def _darknet(tree: Tree, file: str) -> dict[str, Any]:
    """A `.data` file as the settings of a `data.yaml`, or none if its lists are not there."""
    paths: dict[str, str] = {}
    for key, value in _SETTING.findall(head(file).replace("\r", "\n")):
        if (key := key.lower()) == "names" or (split_named(key) and key != "eval"):
            # Its paths start from Darknet's own folder, which may be any above it.
            places = (_locate(value, "", folder, {}) for folder in (folder_of(file), tree.root))
            path = next(filter(None, places), "")
            if os.path.isfile(path) and path not in paths.values():
                paths[key] = path
    names = paths.pop("names", None)
    return {**paths, "names": names and read_lines(names)} if paths else {}


def _class_names(tree: Tree, settings: dict[str, Any], source: str) -> list[str]:
    names = settings.get("names")
    if isinstance(names, dict):
        if set(names) != {str(index) for index in range(len(names))}:
            raise UserError(f"{source}: the keys of 'names' must be 0 to {len(names) - 1}.")
        names = [names[str(index)] for index in range(len(names))]
    elif names is None:
        texts = tree.files(".names", ".labels", ".txt")
        lists = {file: read_lines(file) for file in texts if NAMES_FILE.fullmatch(name_of(file))}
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


def _described(
    tree: Tree, settings: dict[str, Any], source: str, problems: Problems
) -> list[Source]:
    """The images of each split that `data.yaml` names."""
    entries = []
    for key, values in settings.items():
        if key.isalpha() and (split := split_named(key)):
            for entry in values if isinstance(values, list) else [values]:
                if not isinstance(entry, str):
                    raise UserError(f"{source}: '{key}' must be a path or a list of paths.")
                if entry not in ("", "null", "~"):
                    entries.append((key, split, entry))
    sources, taken = [], dict[str, str]()
    base, folder = str(settings.get("path", "")), folder_of(source)
    # Paths inside the dataset go first, so that no other path's tail takes their folders.
    paths = {}
    for _, _, entry in sorted(entries, key=lambda e: (_leaves(e[2]), e[1] != "train")):
        # Roboflow writes `../train/images` for its own `train/images`.
        own = entry.removeprefix("../") if "roboflow" in settings else entry
        paths[entry] = _locate(own, base, folder, taken)
    for key, split, entry in entries:
        if (path := paths[entry]) is None:
            if tree.images_given:
                return []
            if split == "train":
                raise UserError(f"{source}: '{key}: {entry}' is not found. Correct the path.")
            problems.add("absent splits", source, f"'{key}: {entry}' is not there")
        elif os.path.isdir(path):
            own_tree = tree if f"{path}/".startswith(f"{tree.root}/") else Tree(Path(path))
            files = _usable(own_tree, list(walk(path)), problems)
            sources.append(Source([(name_of(file), file, split) for file in files], False))
        else:
            outside = not (path.startswith(f"{tree.root}/") or tree.images_given)
            sources.append(_listed(Tree(Path(path).parent) if outside else tree, path, split))
    return [source for source in sources if source.images]


def _leaves(entry: str) -> bool:
    return entry.startswith("..") or os.path.isabs(entry)


def _locate(entry: str, base: str, folder: str, taken: dict[str, str]) -> str | None:
    """Where a path from a description lies: as written, or else by its longest tail under `folder`.

    `taken` holds what earlier paths gave, with each as it was written, and gains this one.
    """

    def resolved(path: str) -> str:
        return Path(os.path.normpath(os.path.join(folder, path))).as_posix()

    entry = os.path.expanduser(entry.replace("\\", "/"))
    written = os.path.join(os.path.expanduser(base.replace("\\", "/")), entry)
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    # `test/images` must not shrink to `images`, which would hold the other splits.
    keep = 2 if len(parts) > 1 and split_named(parts[-2]) and not split_named(parts[-1]) else 1
    tails = [resolved("/".join(parts[start:])) for start in range(len(parts) - keep + 1)]
    others = [f"{path}/" for path, text in taken.items() if text != resolved(written)]
    own = next(
        (t for t in tails if os.path.exists(t) and not any(o.startswith(f"{t}/") for o in others)),
        None,
    )
    path = resolved(written)
    if not os.path.exists(path):
        path = own or resolved(entry)
    elif own and os.path.isabs(written) and _is_copy(own, path):
        path = own  # a dataset that was copied still names its original
    if not os.path.exists(path):
        return None
    taken.setdefault(path, resolved(written))
    return path


def _is_copy(copy: str, original: str) -> bool:
    """Whether a file, or one of the first in a folder, is also at the other path."""
    files = islice(walk(copy), 20) if os.path.isdir(copy) else [copy]
    return any(same_size(file, original + file.removeprefix(copy)) for file in files)


def _listed(tree: Tree, source: str, split: str | None) -> Source:
    names = [line.replace("\\", "/") for line in read_lines(source)]
    return Source([(name, tree.find_image(name, source, split), split) for name in names], True)


def _undescribed(tree: Tree, problems: Problems) -> list[Source]:
    """Darknet's `train.txt` and its siblings, or else every image, split by its folders."""
    if lists := [file for file in tree.files(".txt") if is_list(file)]:
        return [_listed(tree, file, split_named(stem_of(file))) for file in lists]
    files = _usable(tree, tree.image_like, problems)
    return [Source([(name_of(file), file, tree.split_of(file)) for file in files], False)]


def _usable(tree: Tree, files: list[str], problems: Problems) -> list[str]:
    """The images among `files`, without masks and those of unreadable kinds, which are named."""
    images = [file for file in files if suffix_of(file) in SUFFIXES]
    if len(images) < len(files):
        note_unreadable(files, problems)
    if all(file.endswith(JPEG) for file in images):
        return images
    for file in sorted(masks := tree.masks.intersection(images)):
        problems.add("masks", file, "is taken for the mask of an image of its name; left out")
    return [file for file in images if file not in masks]
