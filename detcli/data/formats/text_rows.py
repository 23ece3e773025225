"""What KITTI, DOTA, VisDrone and MOT share: text files with one object in each row."""

import re
from collections.abc import Callable, Iterable, Iterator

from detcli import limits
from detcli.data.formats.builder import Labels, Status, number
from detcli.data.formats.glance import head, in_likely_folders
from detcli.data.formats.listing import Listing, Object
from detcli.data.formats.sheet import Numbers, Sheet
from detcli.data.tree import Tree, folder_of, name_of, stem_key, stem_of
from detcli.files import read_text

# It matches a number in one way only, so that a row which does not fit fails at once.
NUMBER = r"[-+]?(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"


def lines(file: str) -> Iterator[tuple[str, str]]:
    """The place and text of each line that is not blank."""
    for line, text in enumerate(read_text(file, limits.TEXT_BYTES).splitlines(), start=1):
        if text := text.strip():
            yield f"{file}, line {line}", text


def numbers(fields: Iterable[str], place: str) -> list[float]:
    """Each field as a number."""
    return [number(field, place, "a value") for field in fields]


def number_rows(file: str, form: str, fewest: int) -> Iterator[tuple[str, list[float]]]:
    """The place and values of each row of a CSV file of numbers, whose columns are `form`."""
    start = head(file)
    # Only beside semicolons or tabs can a comma be a decimal mark.
    separator = next((mark for mark in ";\t" if start.count(mark) >= fewest - 1), ",")
    sheet = Sheet(file, separator, form.split(","), first_line=1, has_header=False)
    values = Numbers(sheet)
    for place, cells in sheet.rows():
        while len(cells) > fewest and not cells[-1]:
            cells.pop()
        yield place, [values.read(cell, place, name) for cell, name in zip(cells, sheet.columns)]
    values.check()


def has_row(file: str, row: re.Pattern[str]) -> bool:
    """Whether one of the file's first lines is such a row."""
    return any(map(row.match, head(file).replace('"', "").splitlines()[:5]))


def find_per_image(tree: Tree, row: re.Pattern[str]) -> list[str]:
    """The text files with such a `row`, and those beside them that are named after an image."""
    files = in_likely_folders(tree.files(".txt"), lambda file: has_row(file, row))
    images = set(map(stem_key, tree.images)) if files else set()
    return [file for file in files if stem_key(stem_of(file)) in images or has_row(file, row)]


def read_per_image(
    listing: Listing,
    files: list[str],
    objects_of: Callable[[str], Iterable[Object]],
    split_of: Callable[[str], str | None],
) -> list[Labels]:
    """Read one file per image, given how to find a file's objects and its split."""
    tree = listing.tree
    for file in files:
        objects = list(objects_of(file))
        # `label_2` belongs to `image_2`, though `image_3` holds files of the same names.
        twin = name_of(folder_of(file)).replace("label", "image")
        path = tree.find_image(f"{twin}/{stem_of(file)}", file, tree.split_of(file))
        listing.add(name_of(path) or stem_of(file), file, split_of(file), objects, file=path)
    return listing.labels(Status.NO_FILE)
