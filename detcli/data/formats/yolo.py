"""YOLO: one text file per image, rows of `class cx cy w h` as shares of the image."""

import math
from pathlib import Path

import numpy as np
import yaml

from detcli.data.formats import yolo_layout
from detcli.data.formats.builder import Box, Builder, Labels, bounding_box, note_unlabelled, number
from detcli.data.table import Problems, Table
from detcli.data.tree import Tree, name_of, stem_of
from detcli.errors import UserError
from detcli.files import read_text

NAME = "yolo"
KEEPS: set[str] = set()
MAX_CLASSES = 100_000  # only bounds an index where no list of names does

find = yolo_layout.find


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read each listed image's label file."""
    layout = yolo_layout.read(tree, files, problems)
    builder = Builder(layout.tree, problems, layout.classes)
    highest = -1
    for name, file, source, split in layout.images:
        image = builder.add_image(name_of(file) or name, source or file or name, split, file=file)
        if not source:
            if file:
                note_unlabelled(problems, file)
            continue
        for line, text in enumerate(read_text(source).splitlines(), start=1):
            if row := _read_row(text, source, line, layout, problems):
                builder.boxes.append((image, row[0], *row[1], 0, 0))
                highest = max(highest, row[0])
    if not layout.classes and highest >= 0:
        problems.add("no class names", tree.root, "no data.yaml or classes.txt; named by number")
        builder.declared = [str(index) for index in range(highest + 1)]
        builder.index = {name: index for index, name in enumerate(builder.declared)}
    return builder.finish(normalised=True, first_id=0)


def _read_row(
    text: str, source: str, line: int, layout: yolo_layout.Layout, problems: Problems
) -> tuple[int, Box] | None:
    """A row's class index and `xyxy` box, or None for a blank row or a comment."""
    try:
        row = list(map(float, text.split()))
    except ValueError:
        row = _unusual_row(text, f"{source}, line {line}")
    if not row:
        return None
    label, values = row[0], row[1:]
    if len(values) == 5:
        problems.add("extra column", source, f"line {line}: a sixth value was left out")
    if len(values) == 5 or (layout.keypoints and len(values) > 4):
        values = values[:4]
    count = len(layout.classes) or MAX_CLASSES
    if len(values) < 4 or len(values) % 2:
        cause = f"has {len(row)} values; expected 'class cx cy w h', or a class and a polygon"
    elif not (math.isfinite(sum(row)) and min(values) >= -1 and max(values) <= 2):
        cause = "has coordinates outside 0 to 1; YOLO gives shares of the image, not pixels"
    elif not (0 <= label < count and label.is_integer()):
        cause = f"has the class {label:g}, but the class names are numbered 0 to {count - 1}"
    elif len(values) > 4:
        return int(label), bounding_box(values[0::2], values[1::2])
    else:
        x, y, width, height = values
        return int(label), (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    raise UserError(f"{source}, line {line}: the row {cause}.")


def _unusual_row(text: str, place: str) -> list[float]:
    """A row with a comment, decimal commas, or commas or semicolons between its values."""
    text = text.partition("#")[0].replace(";", " ").replace(", ", " ")
    fields = text.split()
    if len(fields) == 1 and "." in text:
        fields = text.strip().split(",")
    named = len(fields) in (9, 10) and fields[8][:1].isalpha()
    if named or text.startswith(("imagesource:", "gsd:")):
        raise UserError(
            f"{place}: four corners and a class name are the DOTA format, which is not supported. "
            "Export the labels as YOLO or COCO."
        )
    return [number(field, place, "a value") for field in fields]


def image_folder(split: str) -> str:
    """Where a written dataset keeps the split's images."""
    return f"images/{split}"


def write(splits: dict[str, Table], folder: Path) -> None:
    """Write `data.yaml` and `labels/<split>`. Boxes must lie inside their images."""
    description: dict[str, object] = {split: image_folder(split) for split in splits}
    for split, table in splits.items():
        (folder / "labels" / split).mkdir(parents=True)
        shares = table.xywh / np.tile(table.sizes[table.image], 2)
        shares[:, :2] += shares[:, 2:] / 2
        lines = [
            "{} {:.10f} {:.10f} {:.10f} {:.10f}\n".format(label, *box)
            for label, box in zip(table.label.tolist(), shares.tolist())
        ]
        for image, name in enumerate(table.names):
            path = folder / "labels" / split / f"{stem_of(name)}.txt"
            path.write_text("".join(lines[table.rows(image)]))
        description["names"] = dict(enumerate(table.classes))
    text = yaml.safe_dump(description, sort_keys=False, allow_unicode=True)
    (folder / "data.yaml").write_text(text, "utf-8")
