"""Label Studio's JSON and JSON-MIN exports: tasks, with regions in percent of the image."""

import re
from typing import Annotated, Any
from urllib.parse import unquote

import msgspec

from detcli.data.formats.brush import brush_box
from detcli.data.formats.builder import Builder, Labels, Status
from detcli.data.formats.documents import json_keys
from detcli.data.formats.shapes import Box, bounding_box, ellipse_box, turned_box
from detcli.data.table import Problems
from detcli.data.tree import IMAGE_LIKE, Tree, name_of, suffix_of
from detcli.errors import UserError
from detcli.files import read_json

NAME = "label-studio"
SHAPES = ("rectangle", "polygon", "ellipse", "brush")


class Value(msgspec.Struct):
    x: float | None = None
    y: float | None = None
    width: float | None = None
    height: float | None = None
    rotation: float = 0
    rx: float | None = msgspec.field(default=None, name="radiusX")
    ry: float | None = msgspec.field(default=None, name="radiusY")
    rle: list[Annotated[int, msgspec.Meta(ge=0, le=255)]] = []
    points: list[tuple[float, float]] = []
    rectanglelabels: list[str] = []
    polygonlabels: list[str] = []
    ellipselabels: list[str] = []
    brushlabels: list[str] = []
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
    return [file for file in tree.files(".json") if _kind(file)]


def _kind(file: str) -> str | None:
    keys = ("annotations", "data", "result", "original_width", "annotation_id")
    is_list, found = json_keys(file, *keys)
    if is_list and "annotations" in found and found & {"data", "result"}:
        return "JSON"
    return "JSON-MIN" if is_list and "original_width" in found and "result" not in found else None


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read one annotation per task: the one marked as ground truth, or else the last."""
    builder = Builder(tree, problems)
    for file in files:
        split = tree.split_of_labels(file)
        for task in read_json(file, list[Task]) if _kind(file) == "JSON" else _minimal_tasks(file):
            name = _image_name(task, file)
            # An upload is stored under its own name with eight hex digits in front.
            path = tree.find_image(name, file, split) or tree.find_image(
                re.sub("^[0-9a-f]{8}-", "", name_of(name)), file, split
            )
            done = [item for item in task.annotations if not item.was_cancelled]
            status = Status.LABELLED if done else Status.UNLABELLED
            image = builder.add_image(name_of(path or name), file, split, (0, 0), path, status)
            if len(done) > 1:
                problems.add("several annotations", file, f"{name}: took ground truth or the last")
            if done:
                regions = max(reversed(done), key=lambda item: item.ground_truth).result
                _add_regions(builder, image, regions, file)
    return builder.finish(normalised=True)


def _minimal_tasks(file: str) -> list[Task]:
    """JSON-MIN has an entry per annotation: the task's data, and each tag's regions by its name."""
    tasks: dict[object, Task] = {}
    for number, entry in enumerate(read_json(file, list[dict[str, Any]])):
        data = {key: value for key, value in entry.items() if isinstance(value, str)}
        task = tasks.setdefault(str(entry.get("id", f"#{number}")), Task(data, []))
        values = [
            value
            for values in entry.values()
            if isinstance(values, list)
            for value in values
            if isinstance(value, dict) and "original_width" in value
        ]
        if values or entry.get("annotation_id"):
            try:
                regions = msgspec.convert(list(map(_as_region, values)), list[Region], strict=False)
            except msgspec.ValidationError as error:
                raise UserError(f"{file}, entry {number + 1}: {error}.") from None
            task.annotations.insert(0, Annotation(regions))  # it lists the newest first
    return list(tasks.values())


def _as_region(value: dict[str, Any]) -> dict[str, Any]:
    """JSON-MIN drops a region's type and id. Its fields show the type; its place is the id."""
    kinds = {"height": "rectangle", "points": "polygon", "radiusX": "ellipse", "rle": "brush"}
    kind = next((kind for key, kind in kinds.items() if key in value), "keypoint")
    if "labels" in value:
        kind = "labels"
    place = repr([value.get(key) for key in ("x", "y", *kinds)])
    return {**value, "type": kind, "id": place, "value": value}


def _image_name(task: Task, file: str) -> str:
    for value in (task.data.get("image"), *task.data.values()):
        # Local storage and uploads behind a proxy have the path in the query.
        query = re.search(r"[?&](?:d|filepath)=(.*)", str(value))
        name = unquote(query[1] if query else str(value).partition("?")[0])
        if suffix_of(name) in IMAGE_LIKE:
            return name.replace("\\", "/")
    raise UserError(f"{file}: a task's data names no image file.")


def _add_regions(builder: Builder, image: int, regions: list[Region], file: str) -> None:
    # With separate <Rectangle> and <Labels> tags, a region is two results that share an id.
    labels = {region.id: region.value.labels for region in regions if region.type == "labels"}
    for region in regions:
        value = region.value
        if region.type in ("labels", "choices", "textarea", "relation"):
            continue
        if not region.type.startswith(SHAPES) or not (box := _box(region, file)):
            builder.skip_shape(file, region.type)
            continue
        own = value.rectanglelabels + value.polygonlabels + value.ellipselabels + value.brushlabels
        for name in own or labels.get(region.id) or [""]:
            builder.add_box(image, name, box)


def _box(region: Region, file: str) -> Box | None:
    """In shares of the image. Shapes turn in pixels, where both axes have one scale."""
    value, width, height = region.value, region.original_width or 1, region.original_height or 1
    across, down = width / 100, height / 100
    if region.type.startswith("brush"):
        try:
            box = brush_box(bytes(value.rle), max(int(region.original_width), 1))
        except ValueError:
            raise UserError(f"{file}: a brush region's rle is absent or cut short.") from None
    elif value.points:
        box = bounding_box(*zip(*((x * across, y * down) for x, y in value.points)))
    else:
        is_ellipse = region.type.startswith("ellipse")
        w, h = (value.rx, value.ry) if is_ellipse else (value.width, value.height)
        if value.x is None or value.y is None or w is None or h is None:
            raise UserError(f"{file}: the region '{region.id}' lacks x, y or its size.")
        x, y, w, h = value.x * across, value.y * down, w * across, h * down
        if is_ellipse:  # (x, y) is its centre, but a rectangle's top-left corner
            box = ellipse_box(x, y, w, h, value.rotation)
        else:
            box = turned_box((x, y, x + w, y + h), value.rotation, (x, y))
    return box and (box[0] / width, box[1] / height, box[2] / width, box[3] / height)
