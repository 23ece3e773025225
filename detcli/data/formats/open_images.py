"""Open Images CSV: one row per box, with corners as shares of the image."""

import csv
import re
from collections.abc import Iterator

from detcli import limits
from detcli.data.formats.builder import Builder, Labels, flag, number
from detcli.data.formats.sheet import find_sheet
from detcli.data.table import Problems
from detcli.data.tree import Tree, name_of
from detcli.errors import UserError
from detcli.files import open_input, read_text

NAME = "open-images"
CORNERS = ("xmin", "ymin", "xmax", "ymax")
COLUMNS = ("imageid", "labelname", *CORNERS)


def find(tree: Tree) -> list[str]:
    """CSV files with the columns ImageID, LabelName and XMin."""
    found = []
    for file in tree.files(".csv", ".tsv"):
        with open_input(file, limits.TEXT_BYTES) as stream:
            head = stream.read(4096).replace(b"\0", b"").lower()
        if all(column in head for column in (b"imageid", b"labelname", b"xmin")):
            found.append(file)
    return found


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read the boxes. `IsGroupOf` marks a crowd; a class description file gives the names."""
    builder, names = Builder(tree, problems), _class_names(tree)
    for file in files:
        split = tree.split_of_labels(file)
        images: dict[str, int] = {}
        for place, row in _rows(file):
            if not (name := row["imageid"]):
                raise UserError(f"{place}: ImageID is missing.")
            if name not in images:
                path = tree.find_image(name.replace("\\", "/"), file, split)
                if not path and re.fullmatch(r"\d+\.0", name):  # as a spreadsheet writes a number
                    path = tree.find_image(name[:-2], file, split)
                images[name] = builder.add_image(name_of(path) or name, file, split, file=path)
            x1, y1, x2, y2 = box = [number(row[key], place, key) for key in CORNERS]
            if min(box) < -1 or max(box) > 2:
                raise UserError(f"{place}: corners must be shares of the image, from 0 to 1.")
            label = names.get(row["labelname"], row["labelname"])
            crowd = flag(row.get("isgroupof"), place, "IsGroupOf")
            builder.add_box(images[name], label, (x1, y1, x2, y2), crowd)
    return builder.finish(normalised=True)


def _rows(file: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row's place, and its cells by lower-case column name."""
    if (sheet := find_sheet(file, set(COLUMNS).issubset)) is None:
        raise UserError(
            f"{file}: Open Images CSV needs the columns ImageID, LabelName, XMin, XMax, YMin, YMax."
        )
    return ((place, dict(zip(sheet.columns, cells))) for place, cells in sheet.rows())


def _class_names(tree: Tree) -> dict[str, str]:
    """Display names by machine id, such as `/m/01g317`. A name that two ids share is kept apart."""
    names: dict[str, str] = {}
    taken = set()
    for file in (tree.widened() if tree.given else tree).files(".csv"):
        if re.search(r"(?i)class-descriptions|^classes\.", name_of(file)):
            for row in csv.reader(read_text(file).splitlines()):
                if len(row) > 1 and row[0] not in names:
                    names[row[0]] = f"{row[1]} ({row[0]})" if row[1] in taken else row[1]
                    taken.add(row[1])
    return names
