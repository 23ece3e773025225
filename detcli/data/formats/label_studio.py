"""Label Studio's JSON export: a list of tasks, with regions in percent of the image."""

import re
from typing import Any
from urllib.parse import unquote

import msgspec

from detcli.data.formats.builder import Box, Builder, Labels, bounding_box, turned_box
from detcli.data.formats.documents import json_keys
from detcli.data.images import SUFFIXES
from detcli.data.table import Problems
from detcli.data.tree import Tree, name_of, split_named, stem_of, suffix_of
from detcli.errors import UserError
from detcli.files import read_json

NAME = "label-studio"


class Value(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    rotation: float = 0
    points: list[tuple[float, float]] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    labels: list[str] = []


class Region(msgspec.Struct):
    type: str = ""
    id: str | int | None = None
    original_width: float = 0
    original_height: float = 0
    value: Value = msgspec.field(default_factory=Value)


class Annotation(msgspec.Struct):
    result: list[Region] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[Annotation] = []


def find(tree: Tree) -> list[str]:
    """JSON lists of tasks."""
    keys = ("annotations", "original_width", "annotation_id")
    seen = {file: json_keys(file, *keys) for file in tree.files(".json")}
    for file, (is_list, found) in seen.items():
        if is_list and found == {"original_width", "annotation_id"}:
            raise UserError(f"{file}: this is Label Studio's JSON-MIN. Export JSON instead.")
    return [file for file, (is_list, found) in seen.items() if is_list and "annotations" in found]


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read one annotation per task: the one marked as ground truth, or else the last."""
    builder = Builder(tree, problems)
    for file in files:
        split = split_named(stem_of(file)) or tree.split_of(file)
        for task in read_json(file, list[Task]):
            name = _image_name(task, file)
            done = [item for item in task.annotations if not item.was_cancelled]
            if not done:
                problems.add("tasks not labelled", file, f"{name} was skipped or not reached")
                continue
            if len(done) > 1:
                problems.add("several annotations", file, f"{name}: took ground truth or the last")
            regions = max(reversed(done), key=lambda item: item.ground_truth).result
            # An upload is stored under its own name with eight hex digits in front.
            path = tree.find_image(name, file, split) or tree.find_image(
                re.sub("^[0-9a-f]{8}-", "", name_of(name)), file, split
            )
            image = builder.add_image(name_of(path or name), file, split, file=path)
            _add_regions(builder, image, regions, file)
    return builder.finish(normalised=True)


def _image_name(task: Task, file: str) -> str:
    for value in (task.data.get("image"), *task.data.values()):
        # Local storage and uploads behind a proxy have the path in the query.
        query = re.search(r"[?&](?:d|filepath)=(.*)", str(value))
        name = unquote(query[1] if query else str(value).partition("?")[0])
        if suffix_of(name) in SUFFIXES:
            return name.replace("\\", "/")
    raise UserError(f"{file}: a task's data names no image file.")


def _add_regions(builder: Builder, image: int, regions: list[Region], file: str) -> None:
    # With separate <Rectangle> and <Labels> tags, a region is two results that share an id.
    labels = {region.id: region.value.labels for region in regions if region.type == "labels"}
    for region in regions:
        value = region.value
        if region.type in ("labels", "choices", "textarea", "relation"):
            continue
        if not region.type.startswith(("rectangle", "polygon")):
            builder.skip_shape(file, region.type)
            continue
        x1, y1, x2, y2 = (percent / 100 for percent in _percent_box(region, file))
        for name in value.rectanglelabels or value.polygonlabels or labels.get(region.id) or [""]:
            builder.add_box(image, name, (x1, y1, x2, y2))


def _percent_box(region: Region, file: str) -> Box:
    value = region.value
    if value.points:
        return bounding_box(*zip(*value.points))
    if value.x is None or value.y is None or value.width is None or value.height is None:
        raise UserError(f"{file}: the region '{region.id}' lacks x, y, width or height.")
    # A rectangle turns about its top-left corner, in pixels, where the axes have one scale.
    aspect = (region.original_width or 1) / (region.original_height or 1)
    x, y = value.x * aspect, value.y
    box = (x, y, x + value.width * aspect, y + value.height)
    x1, y1, x2, y2 = turned_box(box, value.rotation, (x, y))
    return x1 / aspect, y1, x2 / aspect, y2
