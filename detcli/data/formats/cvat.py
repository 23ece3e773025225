"""CVAT XML 1.1, for images (`<image>`) and for video (`<track>`), in pixels."""

import re

from detcli.data.formats.builder import Builder, Labels, Status, flag, number
from detcli.data.formats.documents import Element, read_xml, xml_root
from detcli.data.formats.shapes import Box, bounding_box, ellipse_box, turned_box
from detcli.data.table import Problems
from detcli.data.tree import Tree, folder_of, name_of, split_named, stem_of
from detcli.errors import UserError

NAME = "cvat"
_FRAME = re.compile(r"(?i)frame_(\d+)")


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
        split = tree.split_of_labels(file)
        for item in root.iterfind("image"):
            place = f"{file}, line {item.sourceline}"
            width, height = (number(item.get(s, "0"), place, s) for s in ("width", "height"))
            subset = split_named(item.get("subset", "")) or split
            image = builder.add_image(item.get("name", ""), file, subset, (width, height))
            for shape in item:
                _add_shape(builder, image, shape, shape, file)
        _read_tracks(builder, root, file, split)
    if not tree.given or any(root.find("track") is not None for root in roots.values()):
        builder.add_unlabelled_images(Status.UNLABELLED)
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
            _add_shape(builder, frames[frame], shape, track, file)
    if not frames:
        return
    # A frame without a shape is background only if the task showed it.
    shown = _shown_frames(root, tracks[0].get("task_id"), file)
    folders = {folder_of(builder.images[row][1]) for row in frames.values()}
    for image in builder.tree.images:
        named = folder_of(image) in folders and _FRAME.fullmatch(stem_of(image))
        if named and (frame := int(named[1])) in shown and frame not in frames:
            frames[frame] = builder.add_image(name_of(image), file, split, file=image)


def _shown_frames(root: Element, task_id: str | None, file: str) -> range:
    """The frames of the video that the task or job holds, by its start, stop and step."""
    tasks = [*root.iterfind("meta/job"), *root.iterfind("meta//task")]
    task = next((task for task in tasks if task_id in (None, task.findtext("id"))), root)
    start, stop = (
        int(number(task.findtext(key) or default, file, key))
        for key, default in (("start_frame", "0"), ("stop_frame", "1e12"))
    )
    step = re.search(r"step\s*=\s*([1-9]\d{0,9})", task.findtext("frame_filter") or "")
    return range(start, stop + 1, int(step[1]) if step else 1)


def _add_shape(builder: Builder, image: int, shape: Element, owner: Element, file: str) -> None:
    """`owner` has the label and the group: the shape's track, or the shape itself."""
    place = f"{file}, line {shape.sourceline}"

    def values(*keys: str) -> list[float]:
        return [number(shape.get(key), place, key) for key in keys]

    box: Box
    degrees = number(shape.get("rotation") or "0", place, "rotation")
    if shape.tag == "box":
        x1, y1, x2, y2 = values("xtl", "ytl", "xbr", "ybr")
        box = turned_box((x1, y1, x2, y2), degrees)
    elif shape.tag == "ellipse":
        x, y, rx, ry = values("cx", "cy", "rx", "ry")
        box = ellipse_box(x, y, rx, ry, degrees)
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
    difficult = flag(marks.get("difficult"), place, "difficult")
    group = None if owner.get("group_id", "0") in ("", "0") else owner.get("group_id")
    builder.add_box(image, owner.get("label", ""), box, crowd, difficult, group)
