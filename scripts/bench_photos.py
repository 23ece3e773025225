"""AP on photos of 2,000 pixels: `eval`, against a program that calls the ONNX file itself.

The photos are a run's validation images, enlarged, with sensor noise added.
"""

import argparse
import json
import tempfile
from pathlib import Path

import cv2
import numpy as np

import detcli
from detcli.data.formats import coco
from detcli.data.images import fitted_size
from detcli.data.read import read_dataset
from detcli.inference.onnx import onnxruntime
from detcli.sources import open_model

SIDE, NOISE, MOST = 2000, 25, 100


def write_photos(data: str, folder: Path) -> dict:
    """Write the photos, and return their COCO document."""
    table = read_dataset(data).splits["val"]
    document = coco.document(table)
    pairs = list(zip(document["images"], table.files))[:: -(-len(table) // MOST)]
    noise = np.random.default_rng(0).normal(0, NOISE, (SIDE, SIDE, 3)).astype(np.int16)
    scales = {}
    for number, (image, file) in enumerate(pairs):
        width, height = fitted_size((image["width"], image["height"]), SIDE)
        scales[image["id"]] = np.array([width / image["width"], height / image["height"]] * 2)
        pixels = cv2.resize(cv2.imread(file), (width, height))
        grain = np.roll(noise, number, 0)[:height, :width]
        image.update(width=width, height=height, file_name=f"{number}.jpg")
        cv2.imwrite(folder / image["file_name"], cv2.add(pixels, grain, dtype=cv2.CV_8U))
    document["images"] = [image for image, _ in pairs]
    document["annotations"] = [row for row in document["annotations"] if row["image_id"] in scales]
    for row in document["annotations"]:
        row["bbox"] = (row["bbox"] * scales[row["image_id"]]).tolist()
        row["area"] = row["bbox"][2] * row["bbox"][3]
    (folder / "instances_val.json").write_text(json.dumps(document))
    return document


def called_directly(file: Path, folder: Path, document: dict, resize_first: bool) -> list[dict]:
    """COCO results. With `resize_first`, the caller shrinks each photo with a plain resize."""
    session, results = onnxruntime.InferenceSession(file), []
    metadata = session.get_modelmeta().custom_metadata_map
    ids = {category["name"]: category["id"] for category in document["categories"]}
    categories = [ids[name] for name in json.loads(metadata["classes"])]
    for image in document["images"]:
        pixels = cv2.cvtColor(cv2.imread(folder / image["file_name"]), cv2.COLOR_BGR2RGB)
        scale = int(metadata["size"]) / SIDE if resize_first else 1
        inputs = {"images": cv2.resize(pixels, None, fx=scale, fy=scale)[None]}
        inputs["score"] = np.array([1e-4], np.float32)
        for box, score, label in zip(*session.run(["boxes", "scores", "labels"], inputs)):
            xywh = (np.r_[box[:2], box[2:] - box[:2]] / scale).tolist()
            row = {"category_id": categories[label], "bbox": xywh, "score": float(score)}
            results.append({"image_id": image["id"], **row})
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run with its data in place")
    run = parser.parse_args().run
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "photos")).mkdir()
        document = write_photos(open_model(run).card.config.data.path, folder)
        file = detcli.export(run, out=Path(scratch, "model.onnx")).file
        print(f"eval: AP {detcli.evaluate(run, data=folder, metric='coco-fast').ap:.4f}")
        for name, resize_first in (("whole photos", False), ("resized by the caller", True)):
            results = Path(scratch, "results.json")
            results.write_text(json.dumps(called_directly(file, folder, document, resize_first)))
            score = detcli.evaluate(results=results, data=folder, metric="coco-fast")
            print(f"the file, {name}: AP {score.ap:.4f}")


if __name__ == "__main__":
    main()
