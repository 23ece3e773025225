"""CSV with one box in each row, as TensorFlow, Roboflow, makesense.ai, DeepForest and RetinaNet
have it. Boxes are pixels, or else all are shares of the image."""

import re
from typing import NamedTuple

from detcli.data.formats import yolo_layout
from detcli.data.formats.box_columns import CENTRED, CORNERS, PLAIN, box_of, find_table, roles_of
from detcli.data.formats.builder import Labels, flag, number
from detcli.data.formats.glance import in_likely_folders
from detcli.data.formats.listing import UNNAMED, Listing, Object
from detcli.data.formats.shapes import Box
from detcli.data.formats.sheet import Numbers, Sheet
from detcli.data.formats.text_rows import NUMBER
from detcli.data.images import SUFFIXES
from detcli.data.table import Problems
from detcli.data.tree import Tree, split_named, suffix_of
from detcli.errors import UserError

NAME = "csv"
_EMPTY = {"", "NA", "NaN", "nan"}  # as R and pandas write an empty cell


class Image(NamedTuple):
    """What the rows of one image say."""

    split: str | None
    size: tuple[float, float]
    objects: list[Object]


def find(tree: Tree) -> list[str]:
    """Tables with an image and a box in each row. Beside YOLO labels they are a by-product."""
    files = tree.files(".csv", ".tsv", ".txt") if tree.given else tree.files(".csv", ".tsv")
    found = [file for file in in_likely_folders(files, find_table) if find_table(file)]
    return [] if found and not tree.given and yolo_layout.has_rows(tree) else found


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read the tables. A row without a box marks its image as background."""
    listing = Listing(tree, problems)
    for sheet in filter(None, map(find_table, files)):
        for name, (split, size, objects) in _images(sheet, listing).items():
            listing.add(name, sheet.file, split or tree.split_of_labels(sheet.file), objects, size)
    return listing.labels()


def _images(sheet: Sheet, listing: Listing) -> dict[str, Image]:
    roles, form, numbers = roles_of(sheet), box_of(sheet.columns), Numbers(sheet)
    if "score" in roles:
        message = "has a column of scores, as predictions do; every row is taken as a label"
        listing.problems.add("scored boxes", sheet.file, message)
    images: dict[str, Image] = {}
    for place, cells in sheet.rows():
        row = {role: cells[column] for role, column in roles.items()}
        name, label, split = row["image"], row.get("class", UNNAMED), _split(row, place)
        if not name or "\n" in name + label:
            cause = "a quote is not closed" if name else "the image's name is missing"
            raise UserError(f"{place}: {cause}.")
        if name not in images:
            images[name] = Image(split, _size(row, place), [])
        if split != images[name].split:
            raise UserError(f"{place}: an earlier row puts '{name}' in another split.")
        if all(row[role] in _EMPTY for role in form) and row.get("class", "") in _EMPTY:
            if not (suffix_of(name) in SUFFIXES or listing.tree.find_image(name, sheet.file)):
                raise UserError(f"{place}: '{name[:40]}' is no image, and has no box. Remove it.")
            continue
        values = [numbers.read(row[role], place, role) for role in form]
        if not any(values):  # DeepForest's mark for background
            continue
        if not label:
            raise UserError(f"{place}: the class is missing.")
        listing.note_unit(values, place)
        crowd = "iscrowd" in row and flag(row["iscrowd"], place, "iscrowd")
        difficult = "difficult" in row and flag(row["difficult"], place, "difficult")
        box = _box(values, form)
        if not sheet.has_header and (box[2] < box[0] or box[3] < box[1]):
            numbers.check()  # a thousands separator would be the cause
            raise UserError(
                f"{place}: the values are not 'xmin,ymin,xmax,ymax'. Add a header that names the "
                "columns, such as 'filename,xmin,ymin,width,height,class'."
            )
        images[name].objects.append(Object(label, box, crowd, difficult))
    numbers.check()
    if sheet.columns[-1] == "class" and not sheet.has_header:
        _check_class_is_last(sheet, [item for image in images.values() for item in image.objects])
    if form == PLAIN and listing.in_shares:
        raise UserError(
            f"{sheet.file}: x and y could be a box's corner or, as in YOLO, its centre. "
            "Call the columns xmin and ymin, or x_center and y_center."
        )
    return images


def _check_class_is_last(sheet: Sheet, objects: list[Object]) -> None:
    """Of five numbers, the class may be the first. Then the last are larger, or are fractions."""
    if not objects or not all(re.fullmatch(NUMBER, item.label or "") for item in objects):
        return
    last = [number(item.label, sheet.file, "the class") for item in objects]
    if any(value % 1 for value in last) or max(last) > max(item.box[0] for item in objects) + 1:
        raise UserError(
            f"{sheet.file}: the class could be the first of each row's five numbers, or the last. "
            "Add a header, such as 'filename,class,xmin,ymin,xmax,ymax'."
        )


def _box(values: list[float], form: tuple[str, ...]) -> Box:
    if form == CORNERS:
        x1, y1, x2, y2 = values
        return x1, y1, x2, y2
    x, y, width, height = values
    if form == CENTRED:
        x, y = x - width / 2, y - height / 2
    return x, y, x + width, y + height


def _split(row: dict[str, str], place: str) -> str | None:
    if (text := row.get("split")) and not split_named(text):
        raise UserError(f"{place}: the split is '{text[:40]}'; expected train, val or test.")
    return split_named(text) if text else None


def _size(row: dict[str, str], place: str) -> tuple[float, float]:
    """The image's stored size, or zeros."""
    width, height = (
        0.0 if row.get(role, "") in _EMPTY else number(row[role], place, role)
        for role in ("image_width", "image_height")
    )
    if width % 1 or height % 1:
        size = f"{row.get('image_width')} x {row.get('image_height')}"
        raise UserError(f"{place}: the image's size is {size}; expected plain whole numbers.")
    return width, height
