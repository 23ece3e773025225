"""LabelMe: one JSON file per image, with shapes as points in pixels."""

import math
from typing import Any

import msgspec

from detcli.data.formats.builder import Builder, Labels
from detcli.data.formats.documents import json_keys
from detcli.data.formats.shapes import bounding_box, ellipse_box
from detcli.data.table import Problems
from detcli.data.tree import Tree, folder_of, name_of, stem_of
from detcli.files import read_json

NAME = "labelme"


class Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None  # early versions had only polygons
    group_id: int | str | None = None
    flags: dict[str, Any] | None = None
    difficult: bool | None = False


class Document(msgspec.Struct, rename="camel"):
    shapes: list[Shape]
    image_path: str = ""
    image_width: float | None = None
    image_height: float | None = None


def find(tree: Tree) -> list[str]:
    """JSON files with `shapes`, and those beside them that are named after an image."""
    files = tree.files(".json")
    sure = {file for file in files if "shapes" in json_keys(file, "shapes")[1]}
    folders = set(map(folder_of, sure))
    return [
        file
        for file in files
        if file in sure or (folder_of(file) in folders and tree.find_image(stem_of(file), file))
    ]


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read every shape that has a bounding box. Those of one label and group are one object."""
    builder = Builder(tree, problems)
    for file in files:
        document: Document = read_json(file, Document)
        split, stated = tree.split_of(file), document.image_path.replace("\\", "/")
        path = tree.image_of(file, stated, split)
        size = (document.image_width or 0, document.image_height or 0)
        image = builder.add_image(name_of(path or stated) or stem_of(file), file, split, size, path)
        for shape in document.shapes:
            _add_shape(builder, image, shape, file)
    if not tree.given:
        builder.add_unlabelled_images()
    return builder.finish()


def _add_shape(builder: Builder, image: int, shape: Shape, file: str) -> None:
    kind, points = (shape.shape_type or "polygon").lower(), shape.points
    if kind in ("point", "points", "line", "linestrip") or len(points) < 2:
        builder.skip_shape(file, kind)
        return
    if kind == "circle":  # its centre, then a point on its edge
        radius = math.dist(points[0], points[1])
        box = ellipse_box(*points[0], radius, radius)
    else:
        box = bounding_box(*zip(*points))
    label = str(shape.label).strip()
    if label == "__ignore__":
        builder.add_ignored_region(image, box)
    elif label != "_background_":  # LabelMe's name for a hole in another shape
        difficult = bool(shape.difficult or (shape.flags or {}).get("difficult"))
        group = None if shape.group_id == "" else shape.group_id
        builder.add_box(image, label, box, False, difficult, group)
