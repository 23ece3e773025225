"""Writing a model's labels: COCO for training and CVAT, tasks for Label Studio, a review list."""

import csv
import io
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np
from lxml import etree

from detcli.console import printable
from detcli.data.convert import copy_images
from detcli.data.formats import coco
from detcli.data.table import Table
from detcli.files import FreeNames

ANNOTATIONS = "annotations/instances_train.json"
IMAGES = coco.image_folder("train")


def labelled_files(
    table: Table, scores: np.ndarray, threshold: float, model: str, folder: Path
) -> dict[str, bytes]:
    """Copy the images into `folder`, and return the other files' contents by name.

    `table` also holds the detections below the `threshold`, which count towards doubt only.
    """
    (folder / IMAGES).mkdir(parents=True, exist_ok=True)
    table = replace(table, names=copy_images(table, folder / IMAGES, FreeNames(joint="_"), {}))
    doubts, keep = doubt(table, scores, threshold), scores >= threshold
    table, scores = table.select_boxes(keep), scores[keep]
    document = coco.document(table)
    document["info"] = {
        "description": f"Model-labelled by {model}, and not checked by a person.",
        coco.MODEL_MARK: model,
        "score_threshold": threshold,
    }
    for annotation, score in zip(document["annotations"], scores.tolist()):
        annotation |= {"score": score, "segmentation": []}
    return {
        ANNOTATIONS: msgspec.json.encode(document),
        "label-studio.json": msgspec.json.encode(_tasks(table, scores, doubts, model)),
        "label-studio.xml": _interface(table.classes),
        "review.csv": _review(table, doubts),
    }


def doubt(table: Table, scores: np.ndarray, threshold: float) -> np.ndarray:
    """(N,) per image: a detection counts 1 at the threshold, falling to 0 at half of it and at
    twice it, or at certainty. An image in which nothing was kept counts 1 more."""
    ramp = [threshold / 2, threshold, min(2 * threshold, 1)]
    near = np.bincount(table.image, np.interp(scores, ramp, [0, 1, 0]), len(table))
    return near + (np.bincount(table.image, scores >= threshold, len(table)) == 0)


def _review(table: Table, doubts: np.ndarray) -> bytes:
    text, counts = io.StringIO(), np.diff(table.starts)
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("image", "doubt", "boxes"))
    # The folder in front also keeps a spreadsheet from reading a name as a formula.
    for row in np.argsort(-doubts, kind="stable"):
        writer.writerow((f"{IMAGES}/{table.names[row]}", f"{doubts[row]:.2f}", counts[row]))
    return text.getvalue().encode()


def _tasks(table: Table, scores: np.ndarray, doubts: np.ndarray, model: str) -> list[Any]:
    """Label Studio's pre-annotations. It sorts tasks by their score, so doubt lowers that."""
    tasks, percent = [], 100 * table.xywh / np.tile(table.sizes[table.image], 2)
    for row, (name, (width, height)) in enumerate(zip(table.names, table.sizes.tolist())):
        regions = [
            {
                "id": f"box{box}",
                "type": "rectanglelabels",
                "from_name": "label",
                "to_name": "image",
                "original_width": width,
                "original_height": height,
                "score": float(scores[box]),
                "value": dict(zip(("x", "y", "width", "height"), percent[box].tolist()))
                | {"rotation": 0, "rectanglelabels": [table.classes[table.label[box]]]},
            }
            for box in range(table.starts[row], table.starts[row + 1])
        ]
        prediction = {"model_version": model, "score": float(1 / (1 + doubts[row]))}
        image = f"/data/local-files/?d={quote(f'{IMAGES}/{name}')}"
        tasks.append({"data": {"image": image}, "predictions": [prediction | {"result": regions}]})
    return tasks


def _interface(classes: list[str]) -> bytes:
    view = etree.Element("View")
    etree.SubElement(view, "Image", name="image", value="$image")
    labels = etree.SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in classes:
        etree.SubElement(labels, "Label", value=printable(name))
    return etree.tostring(view, pretty_print=True, encoding="utf-8")
