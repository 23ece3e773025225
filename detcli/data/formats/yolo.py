"""YOLO: one text file per image, rows of `class cx cy w h` as shares of the image."""

from functools import partial
from pathlib import Path

import numpy as np
import yaml

from detcli.data.formats import yolo_layout
from detcli.data.formats.builder import Builder, Labels
from detcli.data.formats.yolo_rows import read_rows, scored_boxes, starts_with_box
from detcli.data.table import Problems, Table
from detcli.data.tree import Tree, name_of, stem_of
from detcli.parallel import in_processes

NAME = "yolo"
KEEPS: set[str] = set()
MAX_CLASSES = 100_000  # only bounds an index where no list of names does

find = yolo_layout.find


def read(tree: Tree, files: list[str], problems: Problems) -> list[Labels]:
    """Read each listed image's label file."""
    layout = yolo_layout.read(tree, files, problems)
    builder = Builder(tree, problems, layout.classes)
    sources = [source for _, _, source, _, _ in layout.images]
    if (box_first := layout.box_first) is None:
        box_first = starts_with_box([source for source in sources if source])
    read_file = partial(read_rows, classes=len(layout.classes) or MAX_CLASSES, box_first=box_first)
    scored: dict[int, list[float]] = {}
    for (rows, extra), (name, file, source, split, status) in zip(
        in_processes(read_file, sources), layout.images
    ):
        image = builder.add_image(
            name_of(file) or name, source or file or name, split, (0, 0), file, status
        )
        if extra:
            scored.update((len(builder.boxes) + place, values) for place, values in extra)
        builder.boxes += [(image, *row, 0, 0) for row in rows]
    if scored:
        _place_scored(builder, scored)
    if not layout.classes and builder.boxes:
        highest = int(max(box[1] for box in builder.boxes))
        problems.add("no class names", tree.root, "no data.yaml or classes.txt; named by number")
        builder.declared = [str(index) for index in range(highest + 1)]
        builder.index = {name: index for index, name in enumerate(builder.declared)}
    return builder.finish(normalised=True, first_id=0)


def _place_scored(builder: Builder, scored: dict[int, list[float]]) -> None:
    """Put in the boxes whose rows have a score too, given each one's five values by its row."""
    images = dict.fromkeys(int(builder.boxes[row][0]) for row in scored)
    sources = [builder.images[image][2] for image in images]
    boxes, column = scored_boxes(np.array(list(scored.values())), sources[0])
    for row, box in zip(scored, boxes.tolist()):
        builder.boxes[row] = (*builder.boxes[row][:2], *box, 0, 0)
    for source in sources:
        builder.problems.add(
            "extra column", source, f"a row's {column} value, a score or id, was left out"
        )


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
