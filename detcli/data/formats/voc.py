"""Pascal VOC: one XML file per image, `xyxy` in pixels, splits in `ImageSets/Main`."""

import math
import re
from pathlib import Path
from string import digits

from lxml import etree

from detcli.data.formats.builder import Builder, Labels, Status, flag, number
from detcli.data.formats.documents import Element, read_xml, xml_root
from detcli.data.formats.shapes import Box, bounding_box, cvat_rotation, turned_box
from detcli.data.table import Problems, Table
from detcli.data.tree import Tree, folder_of, name_of, split_named, stem_key, stem_of
from detcli.errors import UserError
from detcli.files import read_lines
from detcli.ops.boxes import to_xyxy

NAME = "voc"
KEEPS = {"difficult"}
CORNERS = ("xmin", "ymin", "xmax", "ymax")


def find(tree: Tree) -> list[str]:
    """The XML files in folders that hold VOC files; a broken one among them is then an error."""
    files, folders = tree.files(".xml"), set()
    for file in files:
        if folder_of(file) not in folders and xml_root(file) == "annotation":
            folders.add(folder_of(file))
    return [file for file in files if folder_of(file) in folders]


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read the files. Where `ImageSets` lists the splits, only listed images are taken."""
    names = [file for file in tree.files(".txt") if file == f"{tree.root}/classes.txt"]
    builder = Builder(tree, problems, read_lines(names[0]) if names else ())
    listed = _image_sets(tree)
    if not listed:
        for file in files:
            _read_file(builder, file, tree.split_of(file))
        if not tree.given:
            builder.add_unlabelled_images()
        return builder.finish()
    by_stem: dict[str, list[str]] = {}
    for file in files:
        by_stem.setdefault(stem_key(stem_of(file)), []).append(file)
    unlisted = dict.fromkeys(files)
    for source, split in listed:
        for line in read_lines(source):
            name = line.replace("\\", "/")
            if candidates := by_stem.get(stem_key(re.sub(r"(?i)\.xml$", "", name))):
                file = max(candidates, key=lambda file: tree.fit(file, name, source, split))
                unlisted.pop(file, None)
                _read_file(builder, file, split)
            else:
                image = tree.find_image(name, source, split)
                builder.add_image(
                    name_of(image) or name, source, split, file=image, status=Status.LISTED
                )
    for file in unlisted:
        problems.add("labels in no split", file, "ImageSets does not list it; left out")
    return builder.finish()


def _image_sets(tree: Tree) -> list[tuple[str, str | None]]:
    """The split lists. Per-class lists (`dog_train.txt`) and `trainval` only repeat them."""
    lists = [
        file
        for file in tree.files(".txt")
        if folder_of(file).lower().endswith(("/imagesets/main", "/imagesets"))
        and stem_of(file).isalpha()
        and split_named(stem_of(file))
    ]
    lower = {file.lower() for file in lists}
    return [
        (file, split_named(stem_of(file)))
        for file in lists
        if stem_of(file).lower() != "trainval"
        or f"{folder_of(file)}/train.txt".lower() not in lower
    ]


def _read_file(builder: Builder, file: str, split: str | None) -> None:
    root = read_xml(file)
    if root.tag != "annotation":
        raise UserError(f"{file}: expected a Pascal VOC <annotation>, found <{root.tag!s}>.")
    stated = (root.findtext("filename") or "").strip().replace("\\", "/")
    is_stale = stem_key(stated) != stem_key(stem_of(file))
    path = builder.tree.image_of(file, stated if is_stale else name_of(stated), split)
    width, height = (
        number((root.findtext(f"size/{side}") or "").strip() or "0", file, f"<{side}>")
        for side in ("width", "height")
    )
    name = name_of(path) or (stem_of(file) if is_stale else stated)
    image = builder.add_image(name, file, split, (width, height), path)
    for item in root.iterfind("object"):
        place = f"{file}, line {item.sourceline}"
        if not flag(item.findtext("deleted"), place, "<deleted>"):
            difficult = flag(item.findtext("difficult"), place, "<difficult>")
            builder.add_box(image, item.findtext("name") or "", _box(item, place), False, difficult)


def _box(item: Element, place: str) -> Box:
    """An object's `bndbox`, turned as CVAT says; else roLabelImg's turned box, or a polygon."""

    def values(shape: str, *tags: str) -> list[float]:
        return [number(item.findtext(f"{shape}/{tag}"), place, f"<{tag}>") for tag in tags]

    if item.find("bndbox") is None:
        if item.find("robndbox") is not None:
            x, y, w, h, radians = values("robndbox", "cx", "cy", "w", "h", "angle")
            return turned_box((x - w / 2, y - h / 2, x + w / 2, y + h / 2), math.degrees(radians))
        # Points are <x1>, <y1>, <x2> and so on, or each a <pt> with <x> and <y>.
        points = [(str(p.tag).rstrip(digits), p.text) for p in item.iterfind("polygon//*")]
        xs, ys = (
            [number(v, place, "a point") for tag, v in points if tag == axis] for axis in "xy"
        )
        if xs and ys:
            return bounding_box(xs, ys)
    x1, y1, x2, y2 = values("bndbox", *CORNERS)
    degrees = 0.0
    for attribute in item.iterfind("attributes/attribute"):
        if attribute.findtext("name") == "rotation":
            degrees = cvat_rotation(attribute.findtext("value"))
    return turned_box((x1, y1, x2, y2), degrees)


def image_folder(split: str) -> str:
    """Where a written dataset keeps the split's images."""
    return "JPEGImages"


def write(splits: dict[str, Table], folder: Path) -> None:
    """Write `Annotations`, `ImageSets/Main` and `classes.txt`. Crowds become `difficult`."""
    for name in ("Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)
    for split, table in splits.items():
        stems = [stem_of(name) for name in table.names]
        (folder / f"ImageSets/Main/{split}.txt").write_text("\n".join(stems) + "\n", "utf-8")
        (folder / "classes.txt").write_text("\n".join(table.classes) + "\n", "utf-8")
        for image, stem in enumerate(stems):
            try:
                xml = etree.tostring(_annotation(table, image), pretty_print=True, encoding="utf-8")
            except ValueError:
                raise UserError(
                    f"{table.sources[image]}: XML cannot hold a name with control characters."
                ) from None
            (folder / "Annotations" / f"{stem}.xml").write_bytes(xml)


def _annotation(table: Table, image: int) -> Element:
    def add(parent: Element, tag: str, **children: object) -> Element:
        element = etree.SubElement(parent, tag)
        for key, value in children.items():
            etree.SubElement(element, key).text = str(value)
        return element

    root, rows = etree.Element("annotation"), table.rows(image)
    add(root, "folder").text = "JPEGImages"
    add(root, "filename").text = table.names[image]
    add(root, "size", width=table.sizes[image, 0], height=table.sizes[image, 1], depth=3)
    for label, box, ignored in zip(
        table.label[rows], to_xyxy(table.xywh[rows]), table.ignored[rows]
    ):
        name = table.classes[label]
        item = add(
            root, "object", name=name, pose="Unspecified", truncated=0, difficult=int(ignored)
        )
        add(item, "bndbox", **{tag: f"{value:.12g}" for tag, value in zip(CORNERS, box)})
    return root
