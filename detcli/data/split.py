"""Which images validate: a seeded choice, which holds as a dataset grows."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from detcli.console import progress
from detcli.data.images import ImageError, read_image, resize
from detcli.data.table import Table
from detcli.data.tree import digest_of, natural_key
from detcli.parallel import in_processes, in_threads

MAX_HELD_OUT = 5000  # enough for a tight score; more would only slow each validation
FEWEST_TO_SPLIT = 10  # images
ALIKE = 0.9  # correlation of thumbnails above which neighbouring files are one scene


def choose_val(
    table: Table, settled: np.ndarray, unsplit: np.ndarray, trained: np.ndarray, share: float
) -> np.ndarray:
    """A mask (N,) of validation images, given masks of those that validate already, those whose
    dataset has no val split, and those that an earlier model was trained on.

    The `settled` ones stay. They are topped up to a `share` of the `unsplit` ones only if they
    fall short of half that, so that the scores of one round and the next compare.
    """
    val, checked = settled & ~trained, ~table.model_labelled
    has_checked_val = val.any() and checked[val].all()
    if table.model_labelled.any() and (has_checked_val or enough_checked(table, ~trained)):
        val, unsplit = val & checked, unsplit & checked
        if not val.any():  # a fifth of a dozen corrected images would say nothing
            share = max(share, min(FEWEST_TO_SPLIT / max(unsplit.sum(), 1), 0.5))
    wanted, have = min(round(share * unsplit.sum()), MAX_HELD_OUT), (val & unsplit).sum()
    if not val.any() or (unsplit.sum() >= FEWEST_TO_SPLIT and 2 * have < wanted):
        rest = unsplit & ~val
        if (rest & ~trained).any():
            lacking = (wanted - have) / rest.sum()
            val[rest] = hold_out(table.select_images(rest), lacking, trained[rest])
    return val


def enough_checked(table: Table, among: np.ndarray | bool = True) -> bool:
    """Whether enough checked images of the mask `among` hold objects to validate on them alone."""
    usable = ~table.model_labelled & among & (np.diff(table.starts) > 0)
    return bool(usable.sum() >= FEWEST_TO_SPLIT)


def hold_out(table: Table, share: float, barred: np.ndarray | None = None) -> np.ndarray:
    """A mask (N,) of validation images. It depends on the data alone, not on the run's seed.

    Near-duplicates stay on one side, and each class that can be is on both. No scene is taken that
    has an image of the mask `barred`. If no object can be held out, no image is.
    """
    group = scenes(table)
    count, classes = group.max() + 1, len(table.classes)
    closed = np.isin(np.arange(count), [] if barred is None else group[barred])
    pair_group, pair_class = table.classes_in(group)
    starts = np.searchsorted(pair_group, np.arange(count + 1))
    in_train = np.bincount(pair_class, minlength=classes)  # scenes that hold each class
    in_val, sizes = np.zeros(classes, int), np.bincount(group)
    chosen, rng = np.zeros(count, bool), np.random.default_rng(0)

    def take(scene: int) -> bool:
        held = pair_class[starts[scene] : starts[scene + 1]]
        if chosen[scene] or closed[scene] or (in_train[held] < 2).any():
            return False
        chosen[scene] = True
        in_train[held] -= 1
        in_val[held] += 1
        return True

    for label in np.argsort(in_train, kind="stable"):  # rare classes have the fewest choices
        if not in_val[label]:
            any(take(scene) for scene in rng.permutation(pair_group[pair_class == label]))
    room = round(share * len(table)) - sizes[chosen].sum()
    for scene in rng.permutation(count):
        if room > 0 and sizes[scene] < 2 * room and take(scene):
            room -= sizes[scene]
    return chosen[group] & in_val.any()


def image_keys(tables: Sequence[Table]) -> list[str]:
    """A hash of each image's name and file size, by which a checkpoint records its validation
    images. The size tells `0001.jpg` from another dataset's."""
    seen, keys = Counter[str](), []
    for name, file in chain.from_iterable(zip(table.names, table.files) for table in tables):
        seen[image := f"{name}\n{os.path.getsize(file) if file else 0}"] += 1
        text = f"{image}\n{seen[image]}".encode(errors="replace")
        keys.append(hashlib.blake2b(text, digest_size=8).hexdigest())
    return keys


def recorded(tables: Sequence[Table], keys: Iterable[str]) -> list[np.ndarray]:
    """For each table, a mask (N,) of the images that `keys` name."""
    wanted = set(keys)
    mask = np.array([key in wanted for key in image_keys(tables)], bool)
    return np.split(mask, np.cumsum(list(map(len, tables)))[:-1])


def training_record(table: Table, earlier: bytes | None = None) -> bytes:
    """What a checkpoint stores of the images that it was trained on: the digests of the table's
    files, with those in the `earlier` record of its parent or its teacher."""
    return np.union1d(_digests(table), _unpacked(earlier or b"")).tobytes()


def in_record(table: Table, record: bytes) -> np.ndarray:
    """A mask (N,) of the images in a `training_record`, under whatever name."""
    return np.isin(_digests(table), _unpacked(record))


def _digests(table: Table) -> np.ndarray:
    return _unpacked(b"".join(in_processes(digest_of, table.files.tolist())))


def _unpacked(digests: bytes) -> np.ndarray:
    return np.frombuffer(digests, np.uint64, len(digests) // 8)


def original_name(name: str) -> str | None:
    """The photo that a Roboflow variant (`photo_jpg.rf.<hash>.jpg`) was made from."""
    original, marker, _ = name.rpartition("/")[2].partition(".rf.")
    return original if marker else None


def scenes(table: Table, pairs: Iterable[tuple[int, int]] = ()) -> np.ndarray:
    """(N,) group numbers. Copies, variants of one photo and runs of alike frames share one, and
    so do the rows in each of `pairs`."""
    order = sorted(range(len(table)), key=lambda row: natural_key(table.files[row]))
    links, first = list(pairs), dict[object, int]()
    previous, run = np.zeros(256, np.float32), 0
    thumbnails = progress(in_threads(thumbnail, table.files[order]), total=len(order))
    for place, grey in enumerate(thumbnails):
        row = order[place]
        for key in (original_name(table.names[row]), hash(grey.tobytes())):
            if key is not None and grey.any():
                links.append((row, first.setdefault(key, row)))
        # A fixed camera makes the whole dataset one run, so a run ends at a fifth of it.
        run = run + 1 if grey @ previous > ALIKE and run + 1 < len(table) / 5 else 0
        if run:
            links.append((row, order[place - 1]))
        previous = grey
    ends = np.array(links, np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(links)), tuple(ends)), shape=(len(table), len(table)))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def thumbnail(file: str) -> np.ndarray:
    """(256,) grey values with mean 0 and length 1; zeros for a blank or unreadable image."""
    try:
        grey = resize(read_image(file, 64)[0], (16, 16)).mean(2, dtype=np.float32).ravel()
    except ImageError:
        return np.zeros(256, np.float32)
    grey -= grey.mean()
    return grey / max(float(np.linalg.norm(grey)), 1e-6)
