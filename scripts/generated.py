"""Large seeded datasets for the benchmarks. Arguments come as text."""

import os
from dataclasses import replace
from pathlib import Path

import cv2
import msgspec
import numpy as np

from detcli.data.demo import CLASSES, draw_scene
from detcli.data.formats import coco as coco_format
from detcli.data.images import encode_image, read_image, resize
from detcli.data.read import read_dataset
from detcli.data.table import join_tables, text_column

CATEGORIES = [{"id": number, "name": f"class {number}"} for number in range(1, 81)]


def _truth(images: int, rng: np.random.Generator) -> tuple:
    count = round(images * 7.29)  # as in COCO, where one class has a third of the boxes
    image = rng.integers(1, images + 1, count)
    label = np.where(rng.random(count) < 0.3, 1, rng.integers(2, 81, count))
    boxes = np.c_[rng.uniform(0, 300, (count, 2)), np.exp(rng.uniform(2, 5.5, (count, 2)))].round(2)
    listing = [
        {"id": number, "file_name": f"{number:012d}.jpg", "width": 640, "height": 640}
        for number in range(1, images + 1)
    ]
    return listing, image, label, boxes


def _write_truth(path: str, truth: tuple, rng: np.random.Generator, corners: int) -> None:
    listing, *columns = truth
    with open(path, "wb") as file:
        head = {"info": {}, "images": listing, "categories": CATEGORIES, "annotations": []}
        file.write(msgspec.json.encode(head)[:-2])
        for number, (image, label, box) in enumerate(zip(*(c.tolist() for c in columns)), 1):
            row = {
                "segmentation": [(rng.random(2 * corners) * 600).round(2).tolist()] * (corners > 0),
                "area": box[2] * box[3] * 0.7,
                "iscrowd": int(number % 100 == 0),
                "image_id": image,
                "bbox": box,
                "category_id": label,
                "id": number,
            }
            file.write(b"," * (number > 1) + msgspec.json.encode(row))
        file.write(b"]}")


def coco_with_polygons(path: str, images: str) -> None:
    """Annotations like COCO's, each with a polygon of 24 corners."""
    rng = np.random.default_rng(0)
    _write_truth(path, _truth(int(images), rng), rng, 24)


def truth_and_results(folder: str, images: str) -> None:
    """truth.json, and results.json with 100 detections per image, a third of them near objects."""
    rng = np.random.default_rng(0)
    _, image, label, boxes = truth = _truth(int(images), rng)
    _write_truth(f"{folder}/truth.json", truth, rng, 0)
    count = 100 * int(images)
    source, near = rng.integers(len(image), size=count), rng.random(count) < 1 / 3
    shaken = np.abs(boxes[source] + np.tile(boxes[source, 2:], 2) * rng.normal(0, 0.12, (count, 4)))
    columns = (
        image[source],
        np.where(near, label[source], rng.integers(1, 81, count)),
        np.where(near[:, None], shaken, rng.permutation(shaken)).round(2),
        (rng.random(count) ** np.where(near, 1, 5)).round(5),
    )
    order, keys = (
        np.argsort(columns[0], kind="stable"),
        ("image_id", "category_id", "bbox", "score"),
    )
    rows = [dict(zip(keys, row)) for row in zip(*(column[order].tolist() for column in columns))]
    Path(folder, "results.json").write_bytes(msgspec.json.encode(rows))


def yolo_folder(folder: str, images: str) -> None:
    """Demo scenes at 640 px, 1% of them as val. 250 pictures repeat, each with its own comment."""
    rng, scenes = np.random.default_rng(0), []
    for _ in range(250):
        pixels, objects = draw_scene(rng)
        size = np.array(pixels.shape[1::-1])
        shares = [(label, np.array(box) / np.tile(size, 2)) for label, box in objects]
        rows = [
            f"{n} {x + w / 2:.6f} {y + h / 2:.6f} {w:.6f} {h:.6f}\n" for n, (x, y, w, h) in shares
        ]
        jpeg = encode_image(resize(pixels, tuple((size * 2.5).astype(int).tolist())), quality=50)
        scenes.append((jpeg, "".join(rows)))
    for split, count in (("train", int(images) * 99 // 100), ("val", int(images) // 100)):
        for kind in ("images", "labels"):
            os.makedirs(f"{folder}/{kind}/{split}")
        for number in range(count):
            jpeg, text = scenes[number % 200 if split == "train" else 200 + number % 50]
            comment = f"{split} {number}".encode() + bytes(int(rng.integers(2000)))
            Path(f"{folder}/images/{split}/{number}.jpg").write_bytes(commented(jpeg, comment))
            Path(f"{folder}/labels/{split}/{number}.txt").write_text(text)
    Path(folder, "data.yaml").write_text(
        f"train: images/train\nval: images/val\nnames: {[*CLASSES]}\n"
    )


def repeated(folder: str, labels: str, images: str, copies: str) -> None:
    """A dataset of JPEGs several times over as `data`, a fifth as val; and train as `clip.mp4`."""
    whole = read_dataset(labels, images or None).splits["train"]
    in_val = np.arange(len(whole)) % 5 == 0
    for split, mask in (("val", in_val), ("train", ~in_val)):
        table = join_tables([whole.select_images(mask)] * int(copies))
        table = replace(table, names=text_column(f"{split}/{n}.jpg" for n in range(len(table))))
        os.makedirs(f"{folder}/data/{split}")
        for name, file in zip(table.names, table.files):
            jpeg = commented(Path(file).read_bytes(), name.encode())
            Path(folder, "data", name).write_bytes(jpeg)
        Path(folder, f"data/{split}.json").write_bytes(
            msgspec.json.encode(coco_format.document(table))
        )
    clip = cv2.VideoWriter(f"{folder}/clip.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 30, (1280, 720))
    for file in table.files:
        clip.write(resize(read_image(file)[0], (1280, 720))[..., ::-1])
    clip.release()


def commented(jpeg: bytes, comment: bytes) -> bytes:
    """The same picture as another file."""
    return jpeg[:2] + b"\xff\xfe" + (len(comment) + 2).to_bytes(2) + comment + jpeg[2:]
