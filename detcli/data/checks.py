"""What is wrong with a dataset, beyond what reading it shows."""

import math

import numpy as np

from detcli.console import log, progress
from detcli.data.classes import plain_name
from detcli.data.images import ImageError, read_image
from detcli.data.pixels import CORRUPT, MISSING
from detcli.data.repeats import check_duplicates, check_leaks
from detcli.data.table import Dataset, Problems, Table
from detcli.errors import UserError
from detcli.ops.boxes import to_xyxy
from detcli.parallel import in_threads

TOO_SMALL = 4  # pixels on the shorter side: half a cell of the finest usual level
COMFORTABLE = 12
USUAL, LARGEST = 416, 640
LARGEST_FOR_TINY = 2048  # the most that a size is raised to, for tiny objects


def check_labels(dataset: Dataset) -> None:
    """The quick checks: bad and repeated boxes, absent classes, repeated images."""
    for table in dataset.splits.values():
        _check_boxes(table, dataset.problems)
    counts = {split: table.class_counts() for split, table in dataset.splits.items()}
    used = np.sum(list(counts.values()), axis=0) > 0
    for split, count in counts.items():
        for label in np.flatnonzero(used & (count == 0)):
            message = f"'{dataset.classes[label]}' has no boxes in {split}"
            dataset.problems.add("classes missing from a split", dataset.path, message)
    spellings: dict[str, str] = {}
    for name in (dataset.classes[label] for label in np.flatnonzero(used)):
        plain = plain_name(name)
        if spellings.setdefault(plain, name) != name:
            message = (
                f"'{spellings[plain]}' and '{name}' are two classes; data.rename can join them"
            )
            dataset.problems.add("similar class names", dataset.path, message)
    check_duplicates(dataset)


def check_images(dataset: Dataset) -> None:
    """The slow checks: decode every image, and look for leaks between splits."""
    files = sorted({file for table in dataset.splits.values() for file in table.files if file})
    decoded = in_threads(ImageError.returned(lambda file: read_image(file, 64)), files)
    for outcome, file in zip(progress(decoded, desc="Decoding images", total=len(files)), files):
        if isinstance(outcome, ImageError):
            dataset.problems.add(CORRUPT, file, outcome.cause)
    check_leaks(dataset)


def readable_images(table: Table, problems: Problems, skip: bool) -> Table:
    """The table without its missing and corrupt images, which are an error unless `skip`."""
    readable = table.files != ""
    if readable.all():
        return table
    if skip and readable.any():
        return table.select_images(readable)
    bad = [problem for problem in problems if problem.kind in (MISSING, CORRUPT)]
    listing = "".join(f"\n  {problem.file}: {problem.message}" for problem in bad[:5])
    raise UserError(
        f"{len(bad):,} images are missing or corrupt:{listing}\n`detcli data check` lists them "
        "all. If they lie elsewhere, name their folder with --images. "
        "To go on without them, add --set data.skip_bad_images=true."
    )


def announce(problems: Problems) -> None:
    """Say once what was clipped, dropped or guessed."""
    for line in problems.summary():
        log.warning(f"note: {line}")


def shorter_sides(table: Table) -> np.ndarray:
    """Each learnable box's shorter side, as a share of its image's longer side."""
    keep = table.visible & ~table.ignored
    sides = (table.clipped[keep, 2:] - table.clipped[keep, :2]).min(1)
    return sides / table.sizes[table.image[keep]].max(1)


def size_for(table: Table, side: float, share: float) -> int:
    """The image size, a multiple of 32, at which `share` of the boxes measure `side` pixels."""
    sides = shorter_sides(table)
    return 32 * math.ceil(side / np.quantile(sides, 1 - share) / 32) if len(sides) else 32


def automatic_size(table: Table) -> int:
    """416 pixels, up to 640 if the objects are small, and no more than the images have."""
    native = 32 * math.ceil(np.median(table.sizes.max(1)) / 32)
    return max(min(max(size_for(table, COMFORTABLE, 0.8), USUAL), native, LARGEST), 128)


def small_box_advice(table: Table, size: int) -> str | None:
    """A sentence on the boxes that are too small to learn at `size`, if there are any."""
    sides = shorter_sides(table) * size
    if not (count := int((sides < TOO_SMALL).sum())):
        return None
    advice = f"{count:,} of {len(sides):,} boxes are under {TOO_SMALL} px at size {size}"
    better = size_for(table, TOO_SMALL, 0.99)
    return advice + (
        f"; --size {better} would do for 99% of them" if better > size else ", 1% or less"
    )


def _check_boxes(table: Table, problems: Problems) -> None:
    known = table.sizes.min(1)[table.image] > 0
    outside = (np.abs(table.clipped - to_xyxy(table.xywh)) > 1e-3).any(1)
    order = np.lexsort((table.xywh @ [1, np.pi, np.e, np.euler_gamma], table.label, table.image))
    rows = np.column_stack([table.image, table.label, table.xywh])[order]
    repeated = np.zeros(len(order), bool)
    repeated[order[1:]] = (rows[1:] == rows[:-1]).all(1)
    for kind, mask, outcome in (
        ("empty boxes", known & ~table.visible, "has no area in the image; left out of training"),
        ("boxes past the edge", known & outside & table.visible, "is clipped for training"),
        ("duplicate boxes", known & repeated, "is there twice; kept"),
    ):
        for box in np.flatnonzero(mask):
            row, name = table.image[box], table.classes[table.label[box]]
            place = "[{:g}, {:g}, {:g}, {:g}]".format(*to_xyxy(table.xywh[box, None])[0])
            problems.add(
                kind, table.sources[row], f"'{name}' {place} on {table.names[row]} {outcome}"
            )
