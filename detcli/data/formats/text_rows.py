"""What KITTI, DOTA, VisDrone and MOT share: text files with one object in each row."""

import re
from collections.abc import Callable, Iterable, Iterator

from detcli import limits
from detcli.data.formats.builder import Labels, number
from detcli.data.formats.glance import head, in_likely_folders
from detcli.data.formats.listing import Listing, Object
from detcli.data.tree import Tree, folder_of, name_of, stem_of
from detcli.files import read_text

NUMBER = r"[-+]?\d*[.,]?\d+\.?(?:[eE][-+]?\d+)?"


def lines(file: str) -> Iterator[tuple[str, str]]:
    """The place and text of each line that is not blank or a comment."""
    for line, text in enumerate(read_text(file, limits.TEXT_BYTES).splitlines(), start=1):
        if (text := text.strip()) and text[0] != "#":
            yield f"{file}, line {line}", text


def numbers(fields: Iterable[str], place: str) -> list[float]:
    """Each field as a number."""
    return [number(field, place, "a value") for field in fields]


def separated(text: str) -> list[str]:
    """The fields of a row of numbers: between commas, or what a spreadsheet put in their place."""
    separator = next((mark for mark in ";\t," if mark in text), None)
    return text.rstrip(",;").split(separator)


def find_per_image(tree: Tree, row: re.Pattern[str]) -> list[str]:
    """The text files with such a `row`, and those beside them that are named after an image."""

    def has_row(file: str) -> bool:
        return any(map(row.match, head(file).splitlines()[:5]))

    files = in_likely_folders(tree.files(".txt"), has_row)
    images = {stem_of(image).lower() for image in tree.images} if files else set()
    return [file for file in files if stem_of(file).lower() in images or has_row(file)]


def read_per_image(
    listing: Listing,
    files: list[str],
    parse: Callable[[str, str], Object | None],
    split_of: Callable[[str], str | None],
) -> list[Labels]:
    """Read one file per image. `parse` takes a line's place and text."""
    tree = listing.tree
    for file in files:
        objects = [item for place, text in lines(file) if (item := parse(place, text))]
        # `label_2` belongs to `image_2`, though `image_3` holds files of the same names.
        twin = name_of(folder_of(file)).replace("label", "image")
        path = tree.find_image(f"{twin}/{stem_of(file)}", file, tree.split_of(file))
        listing.add(name_of(path) or stem_of(file), file, split_of(file), objects, file=path)
    if not tree.given:
        listing.add_unlabelled_images()
    return listing.labels()
