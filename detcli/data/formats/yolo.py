"""YOLO: one text file per image, rows of `class cx cy w h` as shares of the image."""

import math
from functools import partial
from pathlib import Path

import numpy as np
import yaml

from detcli.data.formats import yolo_layout
from detcli.data.formats.builder import Builder, Labels, Status, bounding_box, number
from detcli.data.table import Problems, Table
from detcli.data.tree import Tree, name_of, stem_of
from detcli.errors import UserError
from detcli.files import read_text
from detcli.parallel import in_processes

NAME = "yolo"
KEEPS: set[str] = set()
MAX_CLASSES = 100_000  # only bounds an index where no list of names does

find = yolo_layout.find


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read each listed image's label file."""
    layout = yolo_layout.read(tree, files, problems)
    builder = Builder(layout.tree, problems, layout.classes)
    read_file = partial(
        _read_file, count=len(layout.classes) or MAX_CLASSES, keypoints=layout.keypoints
    )
    parsed = in_processes(read_file, [source for _, _, source, _ in layout.images])
    for (rows, extra), (name, file, source, split) in zip(parsed, layout.images):
        status = Status.LABELLED if source else Status.NO_FILE
        image = builder.add_image(
            name_of(file) or name, source or file or name, split, file=file, status=status
        )
        builder.boxes += [(image, *row, 0, 0) for row in rows]
        if extra:
            problems.add("extra column", source, "a row's sixth value was left out")
    if not layout.classes and builder.boxes:
        highest = int(max(box[1] for box in builder.boxes))
        problems.add("no class names", tree.root, "no data.yaml or classes.txt; named by number")
        builder.declared = [str(index) for index in range(highest + 1)]
        builder.index = {name: index for index, name in enumerate(builder.declared)}
    return builder.finish(normalised=True, first_id=0)


def _read_file(source: str, count: int, keypoints: bool) -> tuple[list[tuple[float, ...]], bool]:
    """Each row's class index and `xyxy` box, and whether any row had a score after its box."""
    rows, extra = [], False
    for line, text in enumerate(read_text(source).splitlines() if source else (), start=1):
        try:
            row = list(map(float, text.split()))
        except ValueError:
            row = _unusual_row(text, f"{source}, line {line}")
        if row:
            extra |= len(row) == 6
            rows.append(_box(row[:5] if keypoints or len(row) == 6 else row, count, source, line))
    return rows, extra


def _box(row: list[float], count: int, source: str, line: int) -> tuple[float, ...]:
    label, values = row[0], row[1:]
    if len(values) < 4 or len(values) % 2:
        cause = f"has {len(row)} values; expected 'class cx cy w h', or a class and a polygon"
    elif not (math.isfinite(sum(row)) and min(values) >= -1 and max(values) <= 2):
        cause = "has coordinates outside 0 to 1; YOLO gives shares of the image, not pixels"
    elif not (0 <= label < count and label.is_integer()):
        cause = f"has the class {label:g}, but the class names are numbered 0 to {count - 1}"
    elif len(values) > 4:
        return label, *bounding_box(values[0::2], values[1::2])
    else:
        x, y, width, height = values
        return label, x - width / 2, y - height / 2, x + width / 2, y + height / 2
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
