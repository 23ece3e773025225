"""CVAT XML 1.1, for images (`<image>`) and for video (`<track>`), in pixels."""

import re

from detcli.data.formats.builder import (
    Box,
    Builder,
    Labels,
    bounding_box,
    flag,
    number,
    turned_box,
)
from detcli.data.formats.documents import Element, read_xml, xml_root
from detcli.data.table import Problems
from detcli.data.tree import Tree, split_named, stem_of
from detcli.errors import UserError

NAME = "cvat"


def find(tree: Tree) -> list[str]:
    """The XML files whose root is `<annotations>`."""
    return [file for file in tree.files(".xml") if xml_root(file) == "annotations"]


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read every shape that has a bounding box."""
    roots = {file: read_xml(file) for file in files}
    declared = [
        (label.findtext("name") or "").strip()
        for root in roots.values()
        for label in root.iterfind("meta/*/labels/label")
    ]
    builder = Builder(tree, problems, filter(None, declared))
    for file, root in roots.items():
        split = split_named(stem_of(file)) or tree.split_of(file)
        for item in root.iterfind("image"):
            place = f"{file}, line {item.sourceline}"
            width, height = (number(item.get(s, "0"), place, s) for s in ("width", "height"))
            subset = split_named(item.get("subset", "")) or split
            image = builder.add_image(item.get("name", ""), file, subset, (width, height))
            for shape in item:
                _add_shape(builder, image, shape, shape.get("label", ""), file)
        _read_tracks(builder, root, file, split)
    return builder.finish()


def _read_tracks(builder: Builder, root: Element, file: str, split: str | None) -> None:
    """A video's frames are exported as `frame_000000` and so on."""
    frames: dict[int, int] = {}
    tracks = root.findall("track")
    if len({track.get("task_id") for track in tracks}) > 1:
        raise UserError(f"{file}: holds tracks of several videos. Export 'CVAT for images'.")
    for track in tracks:
        for shape in track:
            place = f"{file}, line {shape.sourceline}"
            if flag(shape.get("outside"), place, "outside"):
                continue
            frame = int(number(shape.get("frame"), place, "frame"))
            if frame not in frames:
                frames[frame] = builder.add_image(f"frame_{frame:06d}", file, split)
            _add_shape(builder, frames[frame], shape, track.get("label", ""), file)
    if tracks:
        builder.add_unlabelled_images()


def _add_shape(builder: Builder, image: int, shape: Element, label: str, file: str) -> None:
    place = f"{file}, line {shape.sourceline}"

    def values(*keys: str) -> list[float]:
        return [number(shape.get(key), place, key) for key in keys]

    box: Box
    if shape.tag == "box":
        x1, y1, x2, y2 = values("xtl", "ytl", "xbr", "ybr")
        degrees = number(shape.get("rotation", "0"), place, "rotation")
        box = turned_box((x1, y1, x2, y2), degrees, ((x1 + x2) / 2, (y1 + y2) / 2))
    elif shape.tag == "ellipse":
        x, y, rx, ry = values("cx", "cy", "rx", "ry")
        degrees = number(shape.get("rotation", "0"), place, "rotation")
        across, down = (
            turned_box(axis, degrees, (0, 0)) for axis in ((0, 0, rx, 0), (0, 0, 0, ry))
        )
        rx, ry = (
            ((across[i + 2] - across[i]) ** 2 + (down[i + 2] - down[i]) ** 2) ** 0.5 for i in (0, 1)
        )
        box = (x - rx, y - ry, x + rx, y + ry)
    elif shape.tag == "mask":
        x, y, width, height = values("left", "top", "width", "height")
        box = (x, y, x + width, y + height)
    elif shape.tag == "polygon":
        points = [number(v, place, "a point") for v in re.split("[,;]", shape.get("points", ""))]
        if len(points) % 2:
            raise UserError(f"{place}: the polygon's points are not pairs of x and y.")
        box = bounding_box(points[0::2], points[1::2])
    else:
        builder.skip_shape(file, str(shape.tag))
        return
    marks = {item.get("name", "").lower(): item.text for item in shape.iterfind("attribute")}
    crowd = flag(marks.get("iscrowd", marks.get("is_crowd")), place, "iscrowd")
    builder.add_box(image, label, box, crowd, flag(marks.get("difficult"), place, "difficult"))
