"""VisDrone-DET: one text file per image, rows of `x,y,w,h,score,category,truncation,occlusion`."""

import re

from detcli.data.formats.builder import Labels
from detcli.data.formats.listing import Listing, Object
from detcli.data.formats.text_rows import find_per_image, numbers, read_per_image, separated
from detcli.data.table import Problems
from detcli.data.tree import Tree
from detcli.errors import UserError

NAME = "visdrone"
CLASSES = (
    *("pedestrian", "people", "bicycle", "car", "van"),
    *("truck", "tricycle", "awning-tricycle", "bus", "motor"),
)
# Category 0 is `ignored regions` and 11 is `others`. The benchmark scores neither.
_LABELS = dict(enumerate((None, *CLASSES, None)))
_GAP = r"(?:\s*[,;]\s*|\s+)"
_ROW = re.compile(rf"\s*(-?\d+(\.\d+)?{_GAP}){{4}}[01]{_GAP}\d+({_GAP}(-1|[012])){{2}}[,;\s]*$")


def find(tree: Tree) -> list[str]:
    """Text files with rows of a box, a score of 0 or 1, and three small whole numbers."""
    return find_per_image(tree, _ROW)


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read the boxes. An object with the score 0 is difficult."""
    return read_per_image(Listing(tree, problems, CLASSES), files, _object, tree.split_of)


def _object(place: str, text: str) -> Object:
    row = numbers(separated(text), place)
    if len(row) != 8:
        raise UserError(
            f"{place}: the row has {len(row)} values; VisDrone's are "
            "'x,y,width,height,score,category,truncation,occlusion'."
        )
    x, y, width, height, score, category = row[:6]
    if category not in _LABELS:
        raise UserError(f"{place}: the category is {category:g}; VisDrone's are 0 to 11.")
    return Object(_LABELS[int(category)], (x, y, x + width, y + height), difficult=score == 0)
