"""Which column of a table of boxes holds what: by the header, or else by the cells of a row."""

import re

from detcli.data.formats.sheet import Sheet, find_sheet, first_rows
from detcli.data.formats.text_rows import NUMBER
from detcli.data.images import SUFFIXES
from detcli.data.tree import suffix_of
from detcli.errors import UserError

# The names that a column goes by. If a table has several of them, the first counts.
_NAMES = {
    "image": "filename imagename imagepath imagefile imagefilename filepath imgname imgpath "
    "imgfile imagenames fname file image path img photo imageid imgid frame",
    "class": "classname labelname categoryname class label category classes labels name "
    "classid labelid categoryid",
    "xmin": "xmin x1 left bboxx bboxleft",
    "ymin": "ymin y1 top bboxy bboxtop",
    "xmax": "xmax x2 right",
    "ymax": "ymax y2 bottom",
    "x_center": "xcenter centerx xcentre centrex cx xc",
    "y_center": "ycenter centery ycentre centrey cy yc",
    "x": "x",
    "y": "y",
    "width": "bboxwidth boxwidth bboxw w width",
    "height": "bboxheight boxheight bboxh h height",
    "image_width": "imagewidth imgwidth width",
    "image_height": "imageheight imgheight height",
    "split": "split subset set",
    "difficult": "difficult",
    "iscrowd": "iscrowd",
    "score": "score scores confidence",
}
CORNERS = ("xmin", "ymin", "xmax", "ymax")
CENTRED = ("x_center", "y_center", "width", "height")
PLAIN = ("x", "y", "width", "height")
_BOXES = (CORNERS, ("xmin", "ymin", "width", "height"), CENTRED, PLAIN)
# Tables without a header, by their cells: i is an image, n a number, t text, a space empty.
_HEADERLESS = {
    "i(nnnn[nt]|     )": "filename xmin ymin xmax ymax class",  # RetinaNet
    "innnntnn": "filename xmin ymin xmax ymax class width height",  # SKU-110K
    "[nt]nnnninn": "class left top w h filename width height",  # early makesense.ai
}


def find_table(file: str) -> Sheet | None:
    """The file's table, if it has columns for an image and a box."""
    sheet = find_sheet(file, lambda columns: "image" in _places(columns) and box_of(columns))
    if sheet and {"imageid", "labelname"} <= set(sheet.columns):
        return None  # Open Images
    if sheet and {"kind", "suggestion"} <= set(sheet.columns):
        return None  # the suspects or the fixes of `data audit`
    return sheet or _without_header(file)


def box_of(columns: list[str]) -> tuple[str, ...]:
    """The four roles that give the box; empty if the columns give none."""
    places = _places(columns)
    return next((roles for roles in _BOXES if places.keys() >= set(roles)), ())


def roles_of(sheet: Sheet) -> dict[str, int]:
    """Each role's column. A plain `width` is the image's, unless the box needs it."""
    places, box = _places(sheet.columns), box_of(sheet.columns)
    for side in ("width", "height"):
        if side in box and places[side] == places.get(f"image_{side}"):
            del places[f"image_{side}"]
    for name in (sheet.columns[place] for place in places.values()):
        if sheet.columns.count(name) > 1:
            raise UserError(f"{sheet.file}: two columns are called '{name}'. Rename one.")
    others = [name for n, name in enumerate(sheet.columns) if name and n not in places.values()]
    if "class" not in places and others:
        raise UserError(
            f"{sheet.file}: no column is called 'class' or 'label'. Rename the one that holds the "
            f"classes ({', '.join(others)}), or add one."
        )
    return places


def _places(columns: list[str]) -> dict[str, int]:
    return {
        role: columns.index(name)
        for role, names in _NAMES.items()
        for name in reversed(names.split())
        if name in columns
    }


def _without_header(file: str) -> Sheet | None:
    rows = [(line, mark, "".join(map(_kind, cells))) for line, mark, cells in first_rows(file)]
    for _, separator, kinds in rows:
        if kinds.count("t") >= 5 and "i" not in kinds:
            return None  # a header with unknown names, whose columns may stand in any order
        for pattern, columns in _HEADERLESS.items():
            if match := re.fullmatch(f"( *){pattern} *", kinds):
                # Background images may come first. Any other row above is a title.
                first = next(line for line, mark, row in rows if mark == separator and "i" in row)
                names = [""] * len(match[1]) + columns.split()
                return Sheet(file, separator, names, first, has_header=False)
    return None


def _kind(cell: str) -> str:
    if not cell:
        return " "
    if re.fullmatch(NUMBER, cell):
        return "n"
    return "i" if suffix_of(cell) in SUFFIXES else "t"
