"""Files for reviewing a model's labels: a list by doubt, and tasks for Label Studio."""

import csv
import io
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np
from lxml import etree

from detcli.console import printable
from detcli.data.formats import coco
from detcli.data.table import Table

IMAGES = coco.image_folder("train")
Json = dict[str, Any]


def review_files(document: Json, doubts: dict[str, float], model: str) -> dict[str, bytes]:
    """The files' contents by name, for a COCO `document` and its images' `doubts` by name.

    They list the images that are still to be checked.
    """
    names = {str(category["id"]): str(category["name"]) for category in document["categories"]}
    boxes, images = boxes_by_image(document), filter(is_unchecked, document["images"])
    rows = [(i, boxes[str(i["id"])], doubts.get(i.get("file_name"), 0)) for i in images]
    return {
        "label-studio.json": msgspec.json.encode([_task(*row, names, model) for row in rows]),
        "label-studio.xml": _interface(list(names.values())),
        "review.csv": _review(rows),
    }


def is_unchecked(image: Json) -> bool:
    """Whether an image of a label folder is still model-labelled."""
    return image.get("model_labelled") in (True, None)


def boxes_by_image(document: Json) -> defaultdict[str, list[Json]]:
    """A COCO document's annotations, by their image's id as text."""
    boxes = defaultdict(list)
    for annotation in document["annotations"]:
        boxes[str(annotation["image_id"])].append(annotation)
    return boxes


def doubt(table: Table, scores: np.ndarray, threshold: float) -> np.ndarray:
    """(N,) per image: a detection counts 1 at the threshold, falling to 0 at half of it and at
    twice it, or at certainty. An image in which nothing was kept counts 1 more."""
    ramp = [threshold / 2, threshold, min(2 * threshold, 1)]
    near = np.bincount(table.image, np.interp(scores, ramp, [0, 1, 0]), len(table))
    return near + (np.bincount(table.image, scores >= threshold, len(table)) == 0)


def listed_doubts(review: Path) -> dict[str, float]:
    """The doubts in a review list by image name, as far as it can still be read."""
    doubts = {}
    with suppress(OSError, ValueError, csv.Error), review.open(encoding="utf-8") as lines:
        for image, value, *_ in list(csv.reader(lines))[1:]:
            doubts[image.removeprefix(f"{IMAGES}/")] = float(value)
    return doubts


def _review(rows: list[tuple[Json, list[Json], float]]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(("image", "doubt", "boxes"))
    # The folder in front also keeps a spreadsheet from reading a name as a formula.
    for image, boxes, value in sorted(rows, key=lambda row: -row[2]):
        writer.writerow((_path(image), f"{value:.2f}", len(boxes)))
    return text.getvalue().encode()


def _task(image: Json, boxes: list[Json], doubt: float, names: dict[str, str], model: str) -> Json:
    """Label Studio's pre-annotations. It sorts tasks by their score, so doubt lowers that."""
    width, height = image.get("width"), image.get("height")
    regions = [
        {
            "id": f"box{number}",
            "type": "rectanglelabels",
            "from_name": "label",
            "to_name": "image",
            "original_width": width,
            "original_height": height,
            "score": box.get("score", 1),
            "value": {
                key: 100 * float(value) / float(side)
                for key, value, side in zip(
                    ("x", "y", "width", "height"), box["bbox"], (width, height) * 2
                )
            }
            | {"rotation": 0, "rectanglelabels": [names[str(box["category_id"])]]},
        }
        for number, box in enumerate(boxes)
        if width and height and box.get("bbox") and str(box["category_id"]) in names
    ]
    prediction = {"model_version": model, "score": 1 / (1 + doubt), "result": regions}
    url = f"/data/local-files/?d={quote(_path(image))}"
    return {"data": {"image": url}, "predictions": [prediction]}


def _path(image: Json) -> str:
    return f"{IMAGES}/{image.get('file_name', '').removeprefix(f'{IMAGES}/')}"


def _interface(classes: list[str]) -> bytes:
    view = etree.Element("View")
    etree.SubElement(view, "Image", name="image", value="$image")
    labels = etree.SubElement(view, "RectangleLabels", name="label", toName="image")
    for name in classes:
        etree.SubElement(labels, "Label", value=printable(name))
    return etree.tostring(view, pretty_print=True, encoding="utf-8")
