"""KITTI: one text file per image, rows of `class truncated occluded alpha x1 y1 x2 y2` in pixels,
then seven values of the 3D box and perhaps a score."""

import re
from collections.abc import Iterator

from detcli.data.formats.builder import Labels
from detcli.data.formats.listing import Listing, Object
from detcli.data.formats.text_rows import NUMBER, find_per_image, lines, numbers, read_per_image
from detcli.data.table import SPLITS, Problems
from detcli.data.tree import Tree, stem_of
from detcli.errors import UserError
from detcli.files import read_lines

NAME = "kitti"
# A class name may hold spaces, but no word of it is a number.
_WORD = rf"(?!{NUMBER}(?!\S))\S+"
_ROW = re.compile(rf"\s*({_WORD}(?:\s+{_WORD})*)((?:\s+{NUMBER}){{14,15}})\s*$")


def find(tree: Tree) -> list[str]:
    """Text files with rows of a class name and 14 numbers."""
    return find_per_image(tree, _ROW)


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read the 2D boxes. `DontCare` is an ignored region; `ImageSets` gives the splits."""
    splits = _image_sets(tree)

    def split_of(file: str) -> str | None:
        return splits.get(stem_of(file)) or tree.split_of(file)

    return read_per_image(Listing(tree, problems), files, _objects, split_of)


def _image_sets(tree: Tree) -> dict[str, str]:
    """Each listed name's split. KITTI's test images reuse the names, so their list counts last."""
    return {
        stem_of(name): split
        for split in reversed(SPLITS)
        for file in tree.files(".txt")
        if file.lower().endswith(f"/imagesets/{split}.txt")
        for name in read_lines(file)
    }


def _objects(file: str) -> Iterator[Object]:
    for place, text in lines(file):
        if not (row := _ROW.match(text)):
            raise UserError(f"{place}: expected a class name and 14 numbers, as KITTI has them.")
        x1, y1, x2, y2 = numbers(row[2].split()[3:7], place)
        yield Object(None if row[1].lower() == "dontcare" else row[1], (x1, y1, x2, y2))
