"""CPU seconds and peak memory of each reader, at 100,000 boxes and at a million.

Each image has 100 boxes and is a link to one tiny JPEG. Imports are not timed.
"""

import argparse
import json
import os
import random
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from measure import measure
from PIL import Image

SIDE, BOXES_PER_IMAGE = 100, 100  # at this size, pixels are percent too
READ = """
import os, sys
from detcli.data.read import read_dataset
before = sum(os.times()[:4])
dataset = read_dataset(sys.argv[1])
print(sum(os.times()[:4]) - before, sum(len(table.label) for table in dataset.splits.values()))
"""
Boxes = list[dict[str, int]]
Images = Iterable[tuple[str, Boxes]]
ROWS = {
    "csv": "{name}.jpg,{x},{y},{x2},{y2},c{c}\n",
    "via-csv": '{name}.jpg,"{{""name"":""rect"",""x"":{x},""y"":{y},""width"":{w},""height"":{h}}}"'
    ',"{{""class"":""c{c}""}}"\n',
    "mot": "{name},1,{x},{y},{w},{h},1,1,0.5\n",
    "kitti": "c{c} 0.00 0 -1.57 {x}.00 {y}.00 {x2}.00 {y2}.00 1.5 1.6 3.9 0.4 1.4 69.4 -1.56\n",
    "dota": "{x} {y} {x2} {y} {x2} {y2} {x} {y2} c{c} 0\n",
    "visdrone": "{x},{y},{w},{h},1,{c},0,0\n",
}


def scenes(folder: Path, count: int) -> Iterator[tuple[str, Boxes]]:
    """Each image's name and boxes, made one by one so that this process stays small."""
    rng = random.Random(0)
    folder.mkdir()
    Image.new("RGB", (SIDE, SIDE)).save(first := folder / "000001.jpg")
    for number in range(1, count + 1):
        if number > 1:
            os.link(first, folder / f"{number:06d}.jpg")
        boxes = []
        for _ in range(BOXES_PER_IMAGE):
            x, y, w, h = rng.choices(range(2, SIDE // 2), k=4)
            label = rng.randint(1, 10)
            boxes.append({"x": x, "y": y, "w": w, "h": h, "x2": x + w, "y2": y + h, "c": label})
        yield f"{number:06d}", boxes


def one_file(path: str, header: str, row: str, folder: Path, images: Images) -> None:
    with open(folder / path, "w") as file:
        file.write(header)
        file.writelines(row.format(name=name, **box) for name, boxes in images for box in boxes)


def file_per_image(row: str, folder: Path, images: Images) -> None:
    for name, boxes in images:
        (folder / f"{name}.txt").write_text("".join(row.format(**box) for box in boxes))


def json_list(entry: Callable[[str, Boxes], object], folder: Path, images: Images) -> None:
    with open(folder / "labels.json", "w") as file:
        for number, image in enumerate(images):
            file.write(("," if number else "[") + json.dumps(entry(*image)))
        file.write("]")


def rectangle(box: dict[str, int]) -> dict[str, int]:
    return {"x": box["x"], "y": box["y"], "width": box["w"], "height": box["h"]}


def createml(name: str, boxes: Boxes) -> object:
    items = [{"label": f"c{box['c']}", "coordinates": rectangle(box)} for box in boxes]
    return {"image": f"{name}.jpg", "annotations": items}


def via(name: str, boxes: Boxes) -> object:
    regions = [
        {"shape_attributes": {"name": "rect", **rectangle(b)}, "region_attributes": {"c": b["c"]}}
        for b in boxes
    ]
    return {"filename": f"{name}.jpg", "regions": regions}


def json_min(name: str, boxes: Boxes) -> object:
    size = {"original_width": SIDE, "original_height": SIDE}
    regions = [{**rectangle(box), **size, "rectanglelabels": [f"c{box['c']}"]} for box in boxes]
    return {"image": f"{name}.jpg", "id": int(name), "annotation_id": int(name), "label": regions}


def hugging_face(folder: Path, images: Images) -> None:
    with open(folder / "metadata.jsonl", "w") as file:
        for name, boxes in images:
            bbox, category = [[*rectangle(b).values()] for b in boxes], [b["c"] for b in boxes]
            entry = {"file_name": f"{name}.jpg", "objects": {"bbox": bbox, "category": category}}
            print(json.dumps(entry), file=file)


VIA_HEADER = "filename,region_shape_attributes,region_attributes\n"
WRITERS = {
    "csv": partial(one_file, "labels.csv", "filename,xmin,ymin,xmax,ymax,class\n", ROWS["csv"]),
    "createml": partial(json_list, createml),
    "via": partial(json_list, via),
    "via-csv": partial(one_file, "labels.csv", VIA_HEADER, ROWS["via-csv"]),
    "json-min": partial(json_list, json_min),
    "hugging-face": hugging_face,
    "mot": partial(one_file, "gt.txt", "", ROWS["mot"]),
    **{name: partial(file_per_image, ROWS[name]) for name in ("kitti", "dota", "visdrone")},
}


def time_reader(name: str, boxes: int) -> tuple[float, float]:
    """CPU seconds, with those of worker processes, and the peak in MB."""
    with tempfile.TemporaryDirectory() as folder:
        WRITERS[name](Path(folder), scenes(Path(folder, "img1"), boxes // BOXES_PER_IMAGE))
        done = measure(sys.executable, "-c", READ, folder)
    seconds, found = done.last.split()
    if int(found) != boxes:
        sys.exit(f"{name}: read {found} boxes of {boxes}.")
    return float(seconds), done.megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"default: {' '.join(WRITERS)}")
    parser.add_argument("--boxes", type=int, default=100_000, help="the smaller size")
    options = parser.parse_args()
    sizes = (options.boxes, 10 * options.boxes)
    print("| Format | {:,} boxes | {:,} boxes | Time grows |\n|---|---|---|---|".format(*sizes))
    for name in options.formats or WRITERS:
        small, large = (time_reader(name, boxes) for boxes in sizes)
        cells = " | ".join(f"{seconds:.2f} s, {peak:.0f} MB" for seconds, peak in (small, large))
        print(f"| {name} | {cells} | {large[0] / small[0]:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
