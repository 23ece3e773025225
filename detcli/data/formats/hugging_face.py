"""Hugging Face's ImageFolder: `metadata.jsonl`, with one image in each line and `xywh` boxes."""

import re
from collections.abc import Iterator

import msgspec
import numpy as np

from detcli import limits
from detcli.data.formats.builder import Labels, Status
from detcli.data.formats.glance import head
from detcli.data.formats.listing import LARGEST_SHARE, Listing, Object
from detcli.data.formats.shapes import Box
from detcli.data.images import ImageError, read_header
from detcli.data.table import Problems
from detcli.data.tree import Tree, name_of
from detcli.errors import UserError
from detcli.files import read_text

NAME = "hugging-face"
SLACK = 2  # pixels by which a box may pass the image's edge and still count as inside
TRIED = 100  # images that are opened to tell corners from `xywh`


class Objects(msgspec.Struct):
    """Parallel lists. Datasets spell the classes' key in several ways."""

    bbox: list[Box]
    category: list[int | str] = []
    categories: list[int | str] = []
    label: list[int | str] = []
    category_id: list[int | str] = []
    iscrowd: list[bool] = []

    def classes(self) -> list[int | str]:
        """Each box's class."""
        return self.category or self.categories or self.label or self.category_id


class Entry(msgspec.Struct):
    file_name: str
    objects: Objects | None = None


def find(tree: Tree) -> list[str]:
    """The `metadata.jsonl` files, if one has boxes: captions come in such files too."""
    files = [f for f in tree.files(".jsonl") if tree.given or name_of(f) == "metadata.jsonl"]
    return files if any('"bbox"' in head(file) for file in files) else []


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read the boxes. Classes that are numbers are named by them, and keep them as their ids."""
    entries = [(file, entry) for file in files for entry in _entries(file)]
    classes = {label for _, e in entries if e.objects for label in e.objects.classes()}
    ids = sorted(label for label in classes if isinstance(label, int))
    if ids:
        problems.add("no class names", files[0], "its categories are numbers; named by them")
    listing, corners = Listing(tree, problems, map(str, ids)), _are_corners(tree, entries, problems)
    for file, entry in entries:
        objects = _objects(entry.objects, corners) if entry.objects else []
        status = Status.LABELLED if entry.objects else Status.UNLABELLED
        listing.add(entry.file_name, file, tree.split_of(file), objects, status=status)
    parts = listing.labels()
    if len(ids) == len(listing.index):
        for part in parts:
            part.table.category_ids[:] = ids
    return parts


def _entries(file: str) -> Iterator[Entry]:
    decoder = msgspec.json.Decoder(Entry, strict=False)
    lines = re.split(r"\r\n?|\n", read_text(file, limits.TEXT_BYTES))
    for line, text in enumerate(lines, start=1):
        if not text.strip():
            continue
        try:
            entry = decoder.decode(text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise UserError(f"{file}, line {line}: {error}.") from None
        if entry.objects and len(entry.objects.classes()) != len(entry.objects.bbox):
            raise UserError(f"{file}, line {line}: each 'bbox' needs its class in 'category'.")
        yield entry


def _objects(objects: Objects, corners: bool) -> list[Object]:
    found = []
    for row, (label, box) in enumerate(zip(objects.classes(), objects.bbox)):
        if not corners:
            x, y, width, height = box
            box = (x, y, x + width, y + height)
        found.append(Object(str(label), box, crowd=any(objects.iscrowd[row : row + 1])))
    return found


def _are_corners(tree: Tree, entries: list[tuple[str, Entry]], problems: Problems) -> bool:
    """Some datasets hold `xyxy` under the same key. Then every box ends after it starts, and fits
    its image as corners, while many do not fit as `xywh`."""
    images = [
        (file, entry.file_name, np.array(entry.objects.bbox))
        for file, entry in entries
        if entry.objects and entry.objects.bbox
    ]
    if images and all(boxes.max() <= LARGEST_SHARE for *_, boxes in images):
        raise UserError(
            f"{images[0][0]}: the boxes are shares of the image, and could give a box's corner or "
            "its centre. Write each as [x, y, width, height] in pixels."
        )
    if any((boxes[:, 2:] < boxes[:, :2]).any() for *_, boxes in images):
        return False
    tried, misfits = images[:: len(images) // TRIED + 1], 0
    for file, name, boxes in tried:
        try:
            header = read_header(tree.find_image(name, file, tree.split_of(file)))
        except ImageError:
            continue  # it is reported once all the images are opened
        edge = np.array([header.width, header.height]) + SLACK
        misfits += (boxes[:, 2:] <= edge).all() and (boxes[:, :2] + boxes[:, 2:] > edge).any()
    # Read as `xywh`, corners pass the edge unless the box's centre is in the top left quarter.
    if misfits <= len(tried) / 4:
        return False
    problems.add("boxes as corners", tried[0][0], "they fit the images only as x1, y1, x2, y2")
    return True
