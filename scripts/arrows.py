"""Write a YOLO dataset of left and right arrows, whose class names give nothing away."""

import argparse
from pathlib import Path

import cv2
import numpy as np

from detcli.data.images import encode_image

CLASSES = ("kappa", "sigma", "delta")  # a left arrow, a right arrow and a disc
ARROW = np.array(
    [(1, 0), (0.1, -0.7), (0.1, -0.25), (-1, -0.25), (-1, 0.25), (0.1, 0.25), (0.1, 0.7)]
)
DISC = cv2.ellipse2Poly((0, 0), (80, 80), 0, 0, 360, 10) / np.float64(100)
OUTLINES = (ARROW * (-1, 1), ARROW, DISC)
WIDTH, HEIGHT, CELL = 288, 192, 96


def scene(rng: np.random.Generator) -> tuple[np.ndarray, str]:
    """One RGB picture with up to four objects of any colour, and its label file."""
    blotches = rng.integers(30, 170, (4, 5, 3), dtype=np.uint8)
    pixels, rows = cv2.resize(blotches, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC), ""
    for cell in rng.permutation(6)[: rng.integers(1, 5)]:
        label, radius, turn = rng.integers(3), rng.uniform(14, 40), rng.uniform(-0.3, 0.3)
        rotation = np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
        centre = CELL * np.array([cell % 3, cell // 3]) + rng.uniform(
            radius + 2, CELL - radius - 2, 2
        )
        points = (OUTLINES[label] @ rotation * radius + centre).round().astype(np.int32)
        cv2.fillPoly(pixels, [points], rng.integers(90, 256, 3).tolist(), cv2.LINE_AA)
        cv2.polylines(pixels, [points], True, (25, 25, 25), 1, cv2.LINE_AA)
        x, y, w, h = cv2.boundingRect(points) / np.array([WIDTH, HEIGHT] * 2)
        rows += f"{label} {x + w / 2:.6f} {y + h / 2:.6f} {w:.6f} {h:.6f}\n"
    return (pixels + rng.normal(0, 4, pixels.shape)).clip(0, 255).astype(np.uint8), rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--train", type=int, default=200)
    parser.add_argument("--val", type=int, default=60)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    for split, count in (("train", options.train), ("val", options.val)):
        images, labels = (options.out / kind / split for kind in ("images", "labels"))
        images.mkdir(parents=True)
        labels.mkdir(parents=True)
        for number in range(count):
            pixels, rows = scene(rng)
            (images / f"{split}_{number}.jpg").write_bytes(encode_image(pixels))
            (labels / f"{split}_{number}.txt").write_text(rows)
    settings = f"train: images/train\nval: images/val\nnames: {[*CLASSES]}\n"
    (options.out / "data.yaml").write_text(settings)


if __name__ == "__main__":
    main()
