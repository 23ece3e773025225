"""From paths to a dataset: recognise each one's format, read it, and join the splits."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, get_args

from detcli.config import MissingLabels
from detcli.data.archive import unpack
from detcli.data.claims import settle_claims
from detcli.data.demo import DEMO_SETS, demo_folder
from detcli.data.formats import READERS, yolo, yolo_layout
from detcli.data.formats.builder import Labels
from detcli.data.joining import join_once, joint_classes
from detcli.data.pixels import to_pixels
from detcli.data.table import SPLITS, Dataset, Problems, Table, join_tables
from detcli.data.tree import Tree, note_unreadable, suffix_of
from detcli.data.unknown import describe
from detcli.data.unlabelled import drop_unlabelled
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.parallel import without_collection

Paths = PathLike | Sequence[PathLike]


class _Labelled(NamedTuple):
    """One dataset before its images are opened. Every table lists all its classes."""

    path: Path
    format: str
    splits: dict[str, list[Labels]]
    unlabelled: Counter[str]


@without_collection()
def read_dataset(
    path: Paths,
    images: PathLike | None = None,
    only: Collection[str] = SPLITS,
    missing_labels: MissingLabels = "auto",
) -> Dataset:
    """Read a folder, `data.yaml`, annotation file or zip, or several as one dataset.

    Labels without a split become `train`. If the data has the splits in `only`, the others are
    left out and their images unopened. Of several datasets, `images` serves those that have none.
    """
    given = [path] if isinstance(path, str | os.PathLike) else path
    paths = list(dict.fromkeys(map(locate, given)))
    if missing_labels not in (choices := get_args(MissingLabels)):
        raise UserError(f"missing_labels must be one of: {', '.join(choices)}.")
    if not paths:
        raise UserError("No dataset was given.")
    if images is not None and not Path(images).expanduser().is_dir():
        raise UserError(f"{images}: no such folder of images.")
    folder, problems = None if images is None else locate(images), Problems()
    found = [
        _read_labels(path, _tree(path, folder, len(paths) > 1), missing_labels, problems)
        for path in paths
    ]
    present = [split for split in SPLITS if any(split in one.splits for one in found)]
    wanted = [split for split in present if split in only] if set(present) >= set(only) else present
    tables = [
        {
            split: join_tables([to_pixels(part, problems) for part in parts])
            for split, parts in one.splits.items()
            if split in wanted
        }
        for one in found
    ]
    splits = tables[0] if len(found) == 1 else _joined(found, tables, wanted, problems)
    formats = "+".join(dict.fromkeys(one.format for one in found))
    unlabelled = sum((one.unlabelled for one in found), Counter[str]())
    unsplit = frozenset(
        file
        for one, own in zip(found, tables)
        if "val" in present and "val" not in one.splits and "train" in own
        for file in own["train"].files
    )
    return Dataset(paths[0], formats, splits, problems, paths, unlabelled, unsplit)


def locate(path: PathLike) -> Path:
    """The absolute path of a dataset, or the name of a generated one."""
    if isinstance(path, str) and path in DEMO_SETS:
        return Path(path)
    found = Path(path).expanduser()
    if not found.exists():
        raise UserError(f"{path}: no such file or folder.")
    # A linked file stays where it was given, as its images lie there.
    return found.resolve() if found.is_dir() else found.parent.resolve() / found.name


def _tree(path: Path, images: Path | None, prefer_own: bool) -> Tree:
    root = demo_folder(path.name) if str(path) in DEMO_SETS else path
    if root.is_file() and root.suffix.lower() == ".zip":
        root = unpack(root)
    if images and prefer_own and (tree := Tree(root)).images:
        return tree
    return Tree(root, images)


def _read_labels(path: Path, tree: Tree, missing: MissingLabels, problems: Problems) -> _Labelled:
    tree, reader, files = _recognise(path, tree, problems)
    try:
        read: list[Labels] = reader.read(tree, files, problems)
    except UserError as error:
        # Any rows of numbers are tried as YOLO, so these may be of an unknown format.
        if reader is yolo and suffix_of(files[0]) == ".txt" and not yolo_layout.has_rows(tree):
            raise UserError(f"{error}\n{describe(tree)}") from None
        raise
    parts, unlabelled = [], Counter[str]()
    for part in read:
        parts.append(drop_unlabelled(part, problems, missing))
        unlabelled[part.split or "train"] += len(part.table) - len(parts[-1].table)
    parts = [part for part in settle_claims(tree, parts, problems) if len(part.table)]
    if not any(len(part.table.label) for part in parts):
        raise UserError(
            f"{path}: no labels found. Its {reader.NAME} files hold no boxes.\n{describe(tree)}"
        )
    if reader is not yolo:  # which knows the folders that it looks in
        note_unreadable(tree.image_like, problems)
    splits = {s: own for s in SPLITS if (own := [p for p in parts if (p.split or "train") == s])}
    if splits.keys() & {"val", "test"}:
        for place in sorted(tree.doubtful):
            message = "is not taken for a split. If it is one, call it train, val or test"
            problems.add("names like a split's", place, message)
    names = (name for own in splits.values() for part in own for name in part.table.classes)
    classes = list(dict.fromkeys(names))
    for own in splits.values():
        own[:] = [part._replace(table=part.table.with_classes(classes)) for part in own]
    return _Labelled(path, reader.NAME, splits, unlabelled)


def _recognise(path: Path, tree: Tree, problems: Problems) -> tuple[Tree, ModuleType, list[str]]:
    if described := yolo_layout.descriptions(tree):
        # Other formats often come with a `data.yaml` too, and then there are no YOLO rows.
        if not yolo_layout.has_rows(folder := tree.widened()):
            for reader in READERS[: READERS.index(yolo)]:
                if files := reader.find(folder):
                    return folder, reader, files
        return folder, yolo, described
    found = [(reader, files) for reader in READERS if (files := reader.find(tree))]
    if not found:
        raise UserError(f"{path}: no labels found in a known format.\n{describe(tree)}")
    first, taken = found[0]
    for reader, files in found[1:]:
        # Other formats have a `classes.txt` or rows of numbers too.
        if files[0] not in taken and (reader is not yolo or yolo_layout.has_rows(tree)):
            message = f"looks like {reader.NAME}, but the {first.NAME} labels were read"
            problems.add("labels in a second format", files[0], message)
    return tree.widened() if first is yolo else tree, first, taken


def _joined(
    found: list[_Labelled], tables: list[dict[str, Table]], wanted: list[str], problems: Problems
) -> dict[str, Table]:
    """The `wanted` splits of several datasets, given each one's `tables`."""
    classes, ids, places = joint_classes(
        [next(iter(one.splits.values()))[0].table for one in found]
    )
    for one, own in zip(found, tables):
        if not own:
            problems.add("datasets left out", one.path, f"has no {' or '.join(wanted)} split")
    splits = {}
    for split in wanted:
        pieces = [
            replace(own[split].with_classes(classes, index), category_ids=ids)
            for own, index in zip(tables, places)
            if split in own
        ]
        splits[split] = join_once(pieces, problems)
    problems[:] = dict.fromkeys(problems)
    return splits
