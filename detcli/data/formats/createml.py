"""Create ML: a JSON list of images, with each box as its centre and size."""

import msgspec

from detcli.data.formats.builder import Labels, Status
from detcli.data.formats.documents import json_keys
from detcli.data.formats.glance import in_likely_folders
from detcli.data.formats.listing import Listing, Object
from detcli.data.table import Problems
from detcli.data.tree import Tree, stem_of
from detcli.errors import UserError
from detcli.files import read_json

NAME = "createml"


class Coordinates(msgspec.Struct, gc=False):
    x: float
    y: float
    width: float
    height: float


class Annotation(msgspec.Struct, gc=False):
    label: str | int
    coordinates: Coordinates


class Entry(msgspec.Struct):
    """Apple's documents spell both keys in two ways."""

    image: str = ""
    imagefilename: str = ""
    annotations: list[Annotation] | None = None
    annotation: list[Annotation] | None = None


def find(tree: Tree) -> list[str]:
    """JSON lists of images with `coordinates`, and those beside them whose images have none."""
    files = in_likely_folders(tree.files(".json"), lambda file: _lists_images(file, "coordinates"))
    return [file for file in files if _lists_images(file)]


def _lists_images(file: str, *required: str) -> bool:
    names, objects = {"image", "imagefilename"}, {"annotations", "annotation"}
    is_list, found = json_keys(file, *names, *objects, *required)
    return is_list and bool(found & names and found & objects) and found >= set(required)


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read one file per split or, as labelImg writes them, one per image."""
    listing, per_image = Listing(tree, problems), False
    for file in files:
        entries: list[Entry] = read_json(file, list[Entry])
        for entry in entries:
            if not (name := entry.image or entry.imagefilename):
                raise UserError(f"{file}: an entry has no 'image' or 'imagefilename'.")
            # The name of one image's file, such as `test_3.json`, says nothing of its split.
            per_image = len(entries) == 1 and stem_of(name) == stem_of(file)
            split = tree.split_of(file) if per_image else tree.split_of_labels(file)
            items = entry.annotation if entry.annotations is None else entry.annotations
            objects = [_object(listing, item, f"{file}, image '{name}'") for item in items or ()]
            status = Status.UNLABELLED if items is None else Status.LABELLED
            listing.add(name, file, split, objects, status=status)
    return listing.labels(Status.NO_FILE if per_image else Status.UNLABELLED)


def _object(listing: Listing, item: Annotation, place: str) -> Object:
    x, y, width, height = values = msgspec.structs.astuple(item.coordinates)
    listing.note_unit(values, place)
    return Object(str(item.label), (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
