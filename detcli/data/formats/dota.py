"""DOTA: one text file per image, rows of four corners in pixels, a class and `difficult`."""

import re
from collections.abc import Iterator
from functools import partial

from detcli.data.formats.builder import Labels
from detcli.data.formats.listing import Listing, Object
from detcli.data.formats.shapes import bounding_box
from detcli.data.formats.text_rows import NUMBER, find_per_image, lines, numbers, read_per_image
from detcli.data.table import Problems
from detcli.data.tree import Tree
from detcli.errors import UserError

NAME = "dota"
_HEADER = re.compile(r"(?i)\s*(imagesource|gsd|acquisition dates?)\s*:")
# Ten values are no YOLO row, so the class may be a number where `difficult` follows it.
_ROW = re.compile(rf"{_HEADER.pattern}|\s*({NUMBER}\s+){{8}}([^\W\d]|\d\S*\s+[012]\s*$)")


def find(tree: Tree) -> list[str]:
    """Text files with DOTA's header, or with rows of eight numbers and a class name."""
    return find_per_image(tree, _ROW)


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read the upright box around each object's corners."""
    listing = Listing(tree, problems)
    return read_per_image(listing, files, partial(_objects, listing), tree.split_of)


def _objects(listing: Listing, file: str) -> Iterator[Object]:
    for place, text in lines(file):
        if _HEADER.match(text):
            continue
        fields = text.split()
        if len(fields) < 9:
            raise UserError(f"{place}: a DOTA row is 'x1 y1 x2 y2 x3 y3 x4 y4 class difficult'.")
        corners, words = numbers(fields[:8], place), fields[8:]
        listing.note_unit(corners, place)
        # The devkit's tiling writes 2 for an object that it cut.
        difficult = len(words) > 1 and words[-1].isdecimal() and words.pop() != "0"
        box = bounding_box(corners[0::2], corners[1::2])
        yield Object(" ".join(words), box, difficult=difficult)
