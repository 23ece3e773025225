"""VisDrone-DET: one text file per image, rows of `x,y,w,h,score,category,truncation,occlusion`."""

import re
from collections.abc import Iterator

from detcli.data.formats.builder import Labels
from detcli.data.formats.listing import Listing, Object
from detcli.data.formats.text_rows import find_per_image, number_rows, read_per_image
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
FORM = "x,y,width,height,score,category,truncation,occlusion"
_VALUE, _END = r" *-?\d[-+.\deE]* *[,;\t]", r"(\.0+)? *([,;\t]|$) *"
_ROW = re.compile(rf"({_VALUE}){{4}} *[01]{_END}\d+{_END}((-1|[012]){_END}){{2}}[,;\s]*$")


def find(tree: Tree) -> list[str]:
    """Text files with rows of a box, a score of 0 or 1, and three small whole numbers."""
    return find_per_image(tree, _ROW)


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read the boxes. An object with the score 0 is difficult."""
    return read_per_image(Listing(tree, problems, CLASSES), files, _objects, tree.split_of)


def _objects(file: str) -> Iterator[Object]:
    for place, (x, y, width, height, score, category, *_) in number_rows(file, FORM, fewest=6):
        if category not in _LABELS:
            raise UserError(f"{place}: the category is {category:g}; VisDrone's are 0 to 11.")
        yield Object(_LABELS[int(category)], (x, y, x + width, y + height), difficult=score == 0)
