"""Small datasets and detections that tests write for themselves."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detcli.data.read import read_dataset
from detcli.ops.boxes import to_xyxy

SHARED = Path(__file__).parents[2] / "shared" / "data"
needs_real_data = pytest.mark.skipif(not SHARED.exists(), reason="the real datasets are not here")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def picture(path, size=(100, 50), seed=None, **options):
    """Noise that differs from file to file, unless `seed` is given."""
    seed = list(f"{path.parent.name}/{path.name}".encode()) if seed is None else seed
    noise = np.random.default_rng(seed).integers(0, 256, (8, 8, 3), dtype=np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(noise).resize(size, Image.Resampling.BILINEAR).save(path, **options)
    return path


def boxes_of(source, split="train", **options):
    """[(image name, class name, x1, y1, x2, y2)] of a dataset on disk, or of a table."""
    table = source if hasattr(source, "xywh") else read_dataset(source, **options).splits[split]
    rows = zip(table.image, table.label, to_xyxy(table.xywh).round(3).tolist())
    return [(table.names[image], table.classes[label], *box) for image, label, box in rows]


def kinds(dataset):
    return {problem.kind for problem in dataset.problems}


def voc_xml(objects, filename="a.jpg", size=(100, 50)):
    """`objects` are (name, x1, y1, x2, y2), and then any further XML."""
    items = "".join(
        f"<object><name>{name}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax>"
        f"<ymax>{y2}</ymax></bndbox>{''.join(more)}</object>\n"
        for name, x1, y1, x2, y2, *more in objects
    )
    sides = "<size><width>{}</width><height>{}</height></size>".format(*size) if size else ""
    return f"<annotation>\n<filename>{filename}</filename>{sides}\n{items}</annotation>"


def coco_json(boxes, images=1, classes=("cat",), size=(100, 50)):
    """`boxes` are (image id, category id, xywh), and then any further fields. Ids start at 1."""
    return {
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "width": size[0], "height": size[1]}
            for n in range(1, images + 1)
        ],
        "categories": [{"id": n, "name": name} for n, name in enumerate(classes, 1)],
        "annotations": [
            {"id": n, "image_id": image, "category_id": label, "bbox": list(box)}
            | {"area": box[2] * box[3], "iscrowd": 0}
            | dict(*more)
            for n, (image, label, box, *more) in enumerate(boxes, 1)
        ],
    }


def results_json(rows):
    keys = ("image_id", "category_id", "bbox", "score")
    return [dict(zip(keys, row)) for row in rows]


def random_problem(seed):
    """Truth and results on a coarse grid, so that IoUs, scores and areas tie."""
    rng = np.random.default_rng(seed)
    images, classes = int(rng.integers(1, 8)), int(rng.integers(1, 4))

    def box():
        return (np.r_[rng.integers(0, 5, 2), rng.integers(1, 8, 2)] * 16).tolist()

    def place():
        return int(rng.integers(1, images + 1)), int(rng.integers(1, classes + 1))

    objects = [
        (*place(), box(), {"iscrowd": int(rng.random() < 0.15)}) for _ in range(rng.integers(1, 30))
    ]
    rows = [(*place(), box()) for _ in range(rng.choice([1, 40, 400]))]
    for image, label, truth, _ in objects * 2:
        rows.append((image, label, (truth + rng.choice([0, 0, 0.1, 4, 8], 4)).tolist()))
    rows = [(*rows[i], round(rng.random(), 1)) for i in rng.permutation(len(rows))]
    truth = coco_json(objects, images, [f"c{n}" for n in range(classes + 1)], (200, 200))
    rng.shuffle(truth["images"])
    for annotation in truth["annotations"][::3]:
        annotation["area"] = float(rng.choice([32**2, 96**2, 500]))
    return truth, results_json(rows)
