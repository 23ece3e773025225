"""VGG Image Annotator 1 and 2: a project, or its JSON or CSV export, with shapes in pixels."""

import math
import re
from typing import Any

import msgspec

from detcli.data.formats.builder import Labels, Status
from detcli.data.formats.documents import json_keys
from detcli.data.formats.glance import in_likely_folders
from detcli.data.formats.listing import UNNAMED, Listing, Object
from detcli.data.formats.shapes import Box, bounding_box, ellipse_box
from detcli.data.formats.sheet import Sheet, find_sheet
from detcli.data.table import Problems
from detcli.data.tree import Tree, suffix_of
from detcli.errors import UserError
from detcli.files import read_json

NAME = "via"
CLASS_ATTRIBUTES = ("class", "label", "category", "type", "name")  # the first that is used counts
COLUMNS = ("filename", "regionshapeattributes", "regionattributes")


class Shape(msgspec.Struct, gc=False):
    name: str = ""
    x: float = math.nan
    y: float = math.nan
    width: float = math.nan
    height: float = math.nan
    cx: float = math.nan
    cy: float = math.nan
    r: float = math.nan
    rx: float = math.nan
    ry: float = math.nan
    theta: float = 0  # radians
    all_points_x: tuple[float, ...] = ()
    all_points_y: tuple[float, ...] = ()


class Region(msgspec.Struct, gc=False):
    shape_attributes: Shape
    region_attributes: dict[str, Any] = {}


class Entry(msgspec.Struct):
    filename: str
    regions: list[Region | None] | dict[str, Region] = []  # numbered in VIA 1


class Project(msgspec.Struct):
    entries: dict[str, Entry] = msgspec.field(name="_via_img_metadata")


def find(tree: Tree) -> list[str]:
    """JSON and CSV files with VIA's `shape_attributes`."""

    def is_via(file: str) -> bool:
        if suffix_of(file) == ".json":
            return bool(json_keys(file, "shape_attributes", "file_attributes")[1])
        return _sheet(file) is not None

    return list(filter(is_via, in_likely_folders(tree.files(".json", ".csv", ".tsv"), is_via)))


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read every shape that has a bounding box. VIA lists an image as soon as it is opened, so one
    without regions is unlabelled."""
    listing, documents = Listing(tree, problems), {file: _images(file) for file in files}
    attribute = _class_attribute(documents, problems)
    for file, images in documents.items():
        for name, regions in images:
            objects = []
            for region in regions:
                if box := _box(region.shape_attributes, f"{file}, image '{name}'"):
                    labels = _chosen(region, attribute) if attribute else [UNNAMED]
                    if not labels:
                        problems.add("shapes without a class", file, f"{name}: one is ignored")
                    objects += [Object(label, box) for label in labels] or [Object(None, box)]
                else:
                    listing.skip_shape(file, region.shape_attributes.name)
            status = Status.LABELLED if objects else Status.UNLABELLED
            listing.add(name, file, tree.split_of_labels(file), objects, status=status)
    return listing.labels()


Images = list[tuple[str, list[Region]]]


def _sheet(file: str) -> Sheet | None:
    return find_sheet(file, lambda columns: set(columns) >= set(COLUMNS))


def _images(file: str) -> Images:
    if suffix_of(file) != ".json" and (sheet := _sheet(file)):
        return _sheet_images(sheet)
    if json_keys(file, "_via_settings", "_via_img_metadata", "_via_attributes")[1]:
        entries = read_json(file, Project).entries
    else:
        entries = read_json(file, dict[str, Entry] | list[Entry])
    return [(entry.filename, _members(entry.regions)) for entry in _members(entries)]


def _members(items: list[Any] | dict[str, Any]) -> list[Any]:
    return list(filter(None, items.values() if isinstance(items, dict) else items))


def _sheet_images(sheet: Sheet) -> Images:
    """The CSV export has one region in each row, with JSON in its cells."""
    images: dict[str, list[Region]] = {}
    columns = list(map(sheet.columns.index, COLUMNS))
    for place, cells in sheet.rows():
        name, shape, attributes = (cells[column] for column in columns)
        attributes = re.sub(r'(?<=":)undefined(?=[,}])', "null", attributes)  # if none is chosen
        try:
            region = Region(
                msgspec.json.decode(shape or "{}", type=Shape, strict=False),
                msgspec.json.decode(attributes or "{}", type=dict[str, Any]),
            )
        except (msgspec.DecodeError, RecursionError) as error:
            raise UserError(f"{place}: the region is not as VIA writes it: {error}.") from None
        regions = images.setdefault(name, [])
        if region.shape_attributes.name:
            regions.append(region)
    return list(images.items())


def _class_attribute(documents: dict[str, Images], problems: Problems) -> str | None:
    """The region attribute that holds the class. VIA's users choose its name."""
    used = {
        key: file
        for file, images in documents.items()
        for _, regions in images
        for region in regions
        for key in region.region_attributes
        if _chosen(region, key)
    }
    if len(used) < 2:
        return next(iter(used), None)
    listed = ", ".join(used)
    for usual in CLASS_ATTRIBUTES:
        for key, file in used.items():
            if key.lower().startswith(usual):
                problems.add("several attributes", file, f"of {listed}, '{key}' gives the class")
                return key
    raise UserError(
        f"{next(iter(used.values()))}: the class could be any of the region attributes {listed}. "
        "Rename the right one to 'class'."
    )


def _chosen(region: Region, attribute: str) -> list[str]:
    """An attribute's text, or the options that are ticked in it."""
    value = region.region_attributes.get(attribute)
    if isinstance(value, dict):
        return [option for option, ticked in value.items() if ticked]
    return [] if value is None or not str(value).strip() else [str(value)]


def _box(shape: Shape, place: str) -> Box | None:
    kind, xs, ys = shape.name.strip().lower(), shape.all_points_x, shape.all_points_y
    if kind == "rect":
        box = (shape.x, shape.y, shape.x + shape.width, shape.y + shape.height)
    elif kind == "circle":
        box = ellipse_box(shape.cx, shape.cy, shape.r, shape.r)
    elif kind == "ellipse":
        box = ellipse_box(shape.cx, shape.cy, shape.rx, shape.ry, math.degrees(shape.theta))
    elif kind in ("polygon", "polyline") and min(len(xs), len(ys)) > 2:
        box = bounding_box(xs, ys)  # people outline objects with polylines too
    elif kind in ("polygon", "polyline", "point"):
        return None
    else:
        raise UserError(f"{place}: VIA has no shape called '{shape.name[:40]}'.")
    if not math.isfinite(sum(box)):
        raise UserError(f"{place}: a '{shape.name}' lacks its position or its size.")
    return box
