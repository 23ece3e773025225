"""Finding the same image twice: within a split, across splits, or beside a dataset."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import cv2
import numpy as np
from scipy.spatial import KDTree

from detcli.console import progress
from detcli.data.images import Header, ImageError, read_header
from detcli.data.likeness import Labelled, same_picture
from detcli.data.split import original_name, thumbnail
from detcli.data.table import SPLITS, Dataset, Table, default_ids, join_tables, text_column
from detcli.data.tree import digest_of, stem_of
from detcli.parallel import in_processes, in_threads

Pairs = list[tuple[int, int]]  # a row of each of two tables, the likeliest copies first
FEW_FILES, FEW_BYTES = 4000, 150e6  # up to which decoding them all takes only seconds
NEIGHBOURS = 3  # that each image is compared with, for each kind of clue
LOOK, NEAR_LOOK = 25, 0.1  # the numbers in an image's look, and how far a copy's can lie from it
PATIENCE, REWARD = 150, 10  # a clue is followed for this many misses, and so many more per copy


def leaked(train: Table, val: Table) -> np.ndarray:
    """A mask (N,) of the images of `train` that are copies or variants of one in `val`."""
    return find_copies(train, val) >= 0


def find_copies(table: Table, others: Table, decode_all: bool = False) -> np.ndarray:
    """(N,) for each image, the row in `others` of the same picture, or -1.

    Equal files are always found. Beyond them, only pairs that some clue points to are decoded and
    compared: boxes in the same places, the same name, or, in a small dataset, alike thumbnails.
    """
    found = _equal_to(table, others)
    for pairs in _candidates(table, others, decode_all):
        _follow(pairs, table, others, found)
    return found


def earlier_copies(table: Table) -> np.ndarray:
    """(N,) for each image, an earlier row of the same picture, or -1."""
    found = np.full(len(table), -1)
    for pairs in _candidates(table, table, decode_all=True):
        _follow([(row, other) for row, other in pairs if other < row], table, table, found)
    return found


def check_duplicates(dataset: Dataset) -> None:
    """Report equal files within each split."""
    for table in dataset.splits.values():
        there = table.files != ""
        files = table.files[there].tolist()
        for first, *copies in _equal_files(files, table.marks[there]):
            for row in copies:
                message = f"the same image as {files[first]}"
                dataset.problems.add("duplicate images", files[row], message)


def check_leaks(dataset: Dataset) -> None:
    """Report the pictures that are in two splits."""
    for split, later in combinations([name for name in SPLITS if name in dataset.splits], 2):
        table, others = dataset.splits[split], dataset.splits[later]
        outcome = "training leaves it out" if later == "val" else "test scores will read too high"
        for file, row in zip(table.files, find_copies(table, others).tolist()):
            if row >= 0:
                message = f"in {split}, and in {later} as {others.files[row]}; {outcome}"
                dataset.problems.add("leaks between splits", file, message)


def new_images(files: Sequence[str], dataset: Dataset) -> list[str]:
    """The `files` that are no copy or variant of an image of the dataset. Unreadable ones stay."""
    known = join_tables(list(dataset.splits.values()))
    read = zip(files, in_processes(ImageError.returned(read_header), files))
    headers = {file: header for file, header in read if isinstance(header, Header)}
    names = text_column(headers)
    table = replace(
        known.select_images(np.zeros(len(known), bool)),
        names=names,
        files=names,
        sources=names,
        ids=default_ids(names),
        sizes=np.array([header[:2] for header in headers.values()], np.int64).reshape(-1, 2),
        sealed=np.zeros(len(names), bool),
        marks=np.array([header.mark for header in headers.values()], np.int64),
    )
    # There are no boxes to go by, and a teacher is about to decode these files anyway.
    copies = set(names[find_copies(table, known, decode_all=True) >= 0])
    return [file for file in files if file not in copies]


def look(file: str) -> np.ndarray:
    """(LOOK,) strengths of a thumbnail's coarsest waves, which no flip changes; zeros if blank."""
    return np.abs(cv2.dct(thumbnail(file).reshape(16, 16))[:5, :5]).ravel()


def _candidates(table: Table, others: Table, decode_all: bool) -> Iterator[Pairs]:
    yield _nearest(_layouts(table), _layouts(others), 0.03)
    yield _namesakes(table, others, original_name)
    yield _namesakes(table, others, stem_of)
    marks = np.r_[table.marks, others.marks]
    if decode_all or (len(marks) <= FEW_FILES and (marks >> 32).sum() <= FEW_BYTES):
        yield _nearest(_looks(table), _looks(others), NEAR_LOOK)


def _follow(pairs: Pairs, table: Table, others: Table, found: np.ndarray) -> None:
    """Record copies in `found` while the pairs yield some: the time grows with the copies alone."""

    def compare(pair: tuple[int, int]) -> bool:
        a, b = Labelled.of(table, pair[0]), Labelled.of(others, pair[1])
        # A fixed camera's empty frames are all alike, and all needed.
        return bool(len(a.boxes) or len(b.boxes)) and same_picture(a, b)

    patience, pairs = PATIENCE, [pair for pair in pairs if found[pair[0]] < 0]
    compared = progress(in_threads(compare, pairs), desc="Comparing images", total=len(pairs))
    for same, (row, other) in zip(compared, pairs):
        if found[row] >= 0:
            continue
        if same:
            found[row] = other
        patience += REWARD if same else -1
        if not patience:
            break


def _nearest(points: np.ndarray, others: np.ndarray, within: float) -> Pairs:
    """Rows of (N, D) `points` with their nearest `others`. Rows of NaN have none."""
    rows, other_rows = (np.flatnonzero(~np.isnan(p[:, 0])) for p in (points, others))
    # Equal points would share one leaf of the tree, and each search would go through them all.
    distinct, firsts = np.unique(others[other_rows], axis=0, return_index=True)
    tree = KDTree(distinct)
    distances, places = tree.query(points[rows], NEIGHBOURS, distance_upper_bound=within)
    order = np.argsort(distances, axis=None, kind="stable")[: np.isfinite(distances).sum()]
    pairs = rows[order // NEIGHBOURS], other_rows[firsts[places.flat[order]]]
    return list(zip(*(column.tolist() for column in pairs)))


def _layouts(table: Table) -> np.ndarray:
    """(N, 5) numbers on where each image's boxes are, which no flip or resizing changes."""
    shares = table.clipped / np.tile(table.sizes.clip(1), 2)[table.image]
    centres, sides = (shares[:, :2] + shares[:, 2:]) / 2, shares[:, 2:] - shares[:, :2]
    columns = (*np.abs(centres - 0.5).T, *sides.T)
    sums = np.column_stack([np.bincount(table.image, column, len(table)) for column in columns])
    counts = np.diff(table.starts).astype(float)
    counts[(counts == 0) | (table.files == "")] = np.nan
    return np.c_[sums / counts[:, None], np.log(counts)]


def _looks(table: Table) -> np.ndarray:
    """(N, LOOK) each image's look; NaN for a blank one."""
    looks = np.full((len(table), LOOK), np.nan)
    found = progress(in_threads(look, table.files), desc="Comparing images", total=len(table))
    for row, own in enumerate(found):
        if own.any():
            looks[row] = own
    return looks


def _namesakes(table: Table, others: Table, name_of: Callable[[str], str | None]) -> Pairs:
    """Images of one name. Rare names come first, as `image.jpg` says little."""
    rows = defaultdict(list)
    for row, file in enumerate(others.files):
        if name := name_of(file):
            rows[name].append(row)
    groups = (rows.get(name_of(file) or "") for file in table.files)
    ranked = sorted((len(group), row, group) for row, group in enumerate(groups) if group)
    return [(row, other) for _, row, group in ranked for other in group[:NEIGHBOURS]]


def _equal_to(table: Table, others: Table) -> np.ndarray:
    """(N,) the row in `others` of an equal file, or -1."""
    rows = np.flatnonzero(np.isin(table.marks, others.marks) & (table.files != ""))
    twins = np.flatnonzero(np.isin(others.marks, table.marks[rows]) & (others.files != ""))
    known = dict(zip(in_processes(digest_of, others.files[twins].tolist()), twins))
    found = np.full(len(table), -1)
    found[rows] = [known.get(d, -1) for d in in_processes(digest_of, table.files[rows].tolist())]
    return found


def _equal_files(files: Sequence[str], marks: np.ndarray) -> list[list[int]]:
    """Groups of rows, in order, whose files are equal. Only those that share a mark are read."""
    _, kinds, counts = np.unique(marks, return_inverse=True, return_counts=True)
    rows, groups = np.flatnonzero(counts[kinds] > 1).tolist(), defaultdict(list)
    for digest, row in zip(in_processes(digest_of, [files[row] for row in rows]), rows):
        groups[digest].append(row)
    return [group for group in groups.values() if len(group) > 1]
