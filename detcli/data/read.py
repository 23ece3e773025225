"""From a path to a dataset: recognise the format, read it, and join its splits."""

from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path
from types import ModuleType

from detcli.data.archive import unpack
from detcli.data.demo import DEMO_SETS, demo_folder
from detcli.data.formats import READERS, yolo, yolo_layout
from detcli.data.formats.builder import Labels
from detcli.data.pixels import to_pixels
from detcli.data.table import SPLITS, Dataset, Problems, join_tables
from detcli.data.tree import Tree, suffix_of
from detcli.data.unlabelled import drop_unlabelled
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.parallel import without_collection


@without_collection()
def read_dataset(
    path: PathLike, images: PathLike | None = None, only: Collection[str] = SPLITS
) -> Dataset:
    """Read a folder, `data.yaml`, annotation file or zip. Labels without a split become `train`.

    If the dataset has the splits in `only`, the others are left out and their images unopened.
    """
    given = locate(path)
    root = demo_folder(given.name) if str(given) in DEMO_SETS else given
    if root.is_file() and root.suffix.lower() == ".zip":
        root = unpack(root)
    if images is not None and not Path(images).expanduser().is_dir():
        raise UserError(f"{images}: no such folder of images.")
    tree = Tree(root, None if images is None else locate(images))
    problems = Problems()
    tree, reader, files = _recognise(tree, problems)
    parts = [drop_unlabelled(part, problems) for part in reader.read(tree, files, problems)]
    parts = [part for part in parts if len(part.table)]
    if not any(len(part.table.label) for part in parts):
        raise UserError(f"{path}: no labels found. Its {reader.NAME} files hold no boxes.")
    classes = list(dict.fromkeys(name for part in _in_order(parts) for name in part.table.classes))
    parts = _drop_joint_files(parts, problems)
    _settle_claims(tree, parts)
    present = {part.split or "train" for part in parts}
    splits = {}
    for split in SPLITS:
        if split in present and (split in only or not present >= set(only)):
            tables = [to_pixels(p, problems) for p in parts if (p.split or "train") == split]
            splits[split] = join_tables([table.with_classes(classes) for table in tables])
    return Dataset(given, reader.NAME, splits, problems)


def locate(path: PathLike) -> Path:
    """The absolute path of a dataset, or the name of a generated one."""
    if isinstance(path, str) and path in DEMO_SETS:
        return Path(path)
    found = Path(path).expanduser()
    if not found.exists():
        raise UserError(f"{path}: no such file or folder.")
    # A linked file stays where it was given, as its images lie there.
    return found.resolve() if found.is_dir() else found.parent.resolve() / found.name


def _recognise(tree: Tree, problems: Problems) -> tuple[Tree, ModuleType, list[str]]:
    if described := yolo_layout.descriptions(tree):
        # Other text formats often come with a `data.yaml` too, and then there are no YOLO rows.
        if not yolo_layout.has_rows(folder := tree.widened()):
            for reader in READERS[: READERS.index(yolo)]:
                if (files := reader.find(folder)) and suffix_of(files[0]) == ".txt":
                    return folder, reader, files
        return tree, yolo, described
    found = [(reader, files) for reader in READERS if (files := reader.find(tree))]
    if not found:
        endings = Counter(map(suffix_of, tree.all_files())).most_common(4)
        seen = ", ".join(f"{count} {ending}" for ending, count in endings if "/" not in ending)
        raise UserError(
            f"{tree.given or tree.root}: no labels found (files: {seen or 'none'}). Expected one "
            f"of: {', '.join(reader.NAME for reader in READERS)}, with text in UTF-8."
        )
    for reader, files in found[1:]:
        if reader is not yolo or yolo_layout.has_rows(tree):  # others have a classes.txt too
            message = f"looks like {reader.NAME}, but the {found[0][0].NAME} labels were read"
            problems.add("labels in a second format", files[0], message)
    return tree, *found[0]


def _in_order(parts: list[Labels]) -> list[Labels]:
    return sorted(parts, key=lambda part: SPLITS.index(part.split or "train"))


def _drop_joint_files(parts: list[Labels], problems: Problems) -> list[Labels]:
    """Leave out an `all.json` that only repeats the splits, and refuse two versions of one."""
    if len(parts) == 1:
        return parts
    kept: list[Labels] = []
    for part in sorted(parts, key=lambda part: part.split is None):
        files, source = set(part.table.files) - {""}, part.table.sources[0]
        for other in kept:
            if part.split in (None, other.split) and not files.isdisjoint(other.table.files):
                if part.split is None and other.split is not None:
                    problems.add("labels in no split", source, "repeats the splits; left out")
                    break
                raise UserError(
                    f"{other.table.sources[0]} and {source} label the same images. "
                    "Give the one that you mean."
                )
        else:
            kept.append(part)
    return kept


def _settle_claims(tree: Tree, parts: list[Labels]) -> None:
    """A missing `train/1.jpg` must not borrow `val/1.jpg`: a file goes to the labels that fit best.

    The same labels listed in two splits are a real leak, and keep their file.
    """
    counts = Counter(file for part in parts for file in part.table.files if file)
    if len(counts) == counts.total():
        return
    claims = defaultdict(list)
    for split, table, *_ in parts:
        for row, (file, name, source) in enumerate(zip(table.files, table.names, table.sources)):
            if counts[file] > 1:
                fit = tree.fit(file, name, source, split)[:2]
                claims[file].append((fit, (name, source), table, row))
    for rivals in claims.values():
        best, owner, _, _ = max(rivals, key=lambda claim: claim[0])
        for fit, claimant, table, row in rivals:
            if fit < best and claimant != owner:
                table.files[row] = ""
