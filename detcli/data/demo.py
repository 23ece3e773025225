"""The generated demo set: five shapes of any colour among clutter, small, large and overlapping."""

from pathlib import Path

import cv2
import numpy as np

from detcli.data.images import encode_image
from detcli.files import cache_folder, staged_folder, write_json

CLASSES = ("circle", "square", "triangle", "star", "cross")
DEMO_SETS = {"demo": {"train": 200, "val": 60}}
SIZES = ((256, 192), (256, 192), (192, 256))
VERSION = 1  # part of the folder's name: raise it when the pictures change


def demo_folder(name: str = "demo") -> Path:
    """The demo set in COCO layout, generated into the cache on first use."""
    folder = cache_folder() / f"{name}-{VERSION}"
    if not folder.exists():
        with staged_folder(folder) as scratch:
            for seed, (split, count) in enumerate(DEMO_SETS[name].items()):
                write_demo_split(scratch, split, count, seed)
    return folder


def draw_scene(rng: np.random.Generator) -> tuple[np.ndarray, list[tuple[int, list[int]]]]:
    """One RGB picture, and each object's class and `xywh` box."""
    width, height = SIZES[rng.integers(len(SIZES))]
    pixels = _background(rng, width, height)
    objects: list[tuple[int, list[int]]] = []
    masks: list[np.ndarray] = []
    count = 0 if rng.random() < 0.08 else rng.integers(2, 10)
    for radius in np.sort(np.exp(rng.uniform(np.log(8), np.log(56), count)))[::-1]:
        label = int(rng.integers(len(CLASSES)))
        centre = rng.uniform(radius, (width - radius, height - radius))
        points = _outline(CLASSES[label], rng.uniform(-0.4, 0.4)) * radius + centre
        corners = [np.round(points * 16).astype(np.int32)]  # four bits of sub-pixel position
        mask = cv2.fillPoly(np.zeros((height, width), np.uint8), corners, (1,), shift=4)
        if any((mask & other).sum() > 0.25 * other.sum() for other in masks):
            continue  # it would hide too much of an earlier object
        cv2.fillPoly(pixels, corners, rng.integers(90, 256, 3).tolist(), cv2.LINE_AA, shift=4)
        cv2.polylines(pixels, corners, True, (25, 25, 25), 1, cv2.LINE_AA, shift=4)
        masks.append(mask)
        objects.append((label, list(cv2.boundingRect(mask))))
    return (pixels + rng.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8), objects


def write_demo_split(folder: Path, split: str, count: int, seed: int) -> None:
    """Write `count` pictures and their COCO annotations."""
    rng = np.random.default_rng(seed)
    (folder / split).mkdir()
    images, annotations = [], list[dict[str, object]]()
    for image in range(1, count + 1):
        pixels, objects = draw_scene(rng)
        name = f"{split}_{image:03d}.jpg"
        (folder / split / name).write_bytes(encode_image(pixels))
        height, width = pixels.shape[:2]
        images.append({"id": image, "file_name": name, "width": width, "height": height})
        for label, box in objects:
            row = {"id": len(annotations) + 1, "image_id": image, "category_id": label + 1}
            annotations.append({**row, "bbox": box, "area": box[2] * box[3], "iscrowd": 0})
    categories = [{"id": index + 1, "name": name} for index, name in enumerate(CLASSES)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    write_json(folder / "annotations" / f"instances_{split}.json", {"info": {}, **document})


def _background(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    blotches = rng.integers(30, 170, (4, 5, 3), dtype=np.uint8)
    pixels = cv2.resize(blotches, (width, height), interpolation=cv2.INTER_CUBIC)
    for _ in range(rng.integers(6, 16)):
        path = rng.uniform(0, (width, height)) + rng.normal(0, 22, (rng.integers(2, 5), 2)).cumsum(
            0
        )
        colour, thickness = rng.integers(0, 256, 3).tolist(), int(rng.integers(1, 4))
        cv2.polylines(pixels, [path.astype(np.int32)], False, colour, thickness, cv2.LINE_AA)
    return pixels


def _outline(shape: str, turn: float) -> np.ndarray:
    """(K, 2) corners inside the unit circle."""
    if shape == "cross":
        angles = (np.arange(4)[:, None] * np.pi / 2 + [-0.3, 0.3, np.pi / 4]).ravel()
        radii = np.tile([1, 1, 0.42], 4)
    else:
        corners = {"circle": 40, "square": 4, "triangle": 3, "star": 10}[shape]
        angles = np.arange(corners) * 2 * np.pi / corners - np.pi / (4 if corners == 4 else 2)
        radii = np.tile([1, 0.45], 5) if shape == "star" else np.ones(corners)
    return np.stack([np.cos(angles + turn), np.sin(angles + turn)], axis=1) * radii[:, None]
