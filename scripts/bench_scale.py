"""Time and memory on large data: 100,000 generated images, the hybrid's token cache, and tiles."""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from measure import DETCLI, generate, measure

from detcli.data.cache import TileCache
from detcli.data.formats import coco
from detcli.data.images import encode_image
from detcli.data.read import read_dataset
from detcli.data.table import text_column
from detcli.files import write_json

TRAIN_SECONDS, LARGE_IMAGES = 60, 20


def resident_megabytes(pid: int) -> int:
    """A running process's memory, on Linux."""
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 // 10**6


def train(data: Path, run: Path, seconds: float) -> None:
    """Start a run, watch it for some seconds, and stop it."""
    command = [*DETCLI, "train", "yolo_af", "--data", data, "--out", run, "--overwrite"]
    begun, memory = time.perf_counter(), []
    with subprocess.Popen(
        [*command, "--set", "train.thaw=0"], stderr=subprocess.PIPE, text=True
    ) as job:
        if not any(line.startswith("Training for") for line in job.stderr):
            sys.exit("The run did not start.")
        first_step = time.perf_counter() - begun
        for _ in range(4):
            time.sleep(seconds / 4)
            memory.append(resident_megabytes(job.pid))
        job.terminate()
        job.communicate()
    print(f"First step after {first_step:.1f} s; over {seconds} s, {memory} MB", flush=True)


def hybrid(scratch: Path, images: int, *length: object) -> None:
    """The peak memory of `accurate` at 416 px."""
    generate("yolo_folder", data := scratch / f"hybrid-{images}", images)
    options = ("--data", data, "--size", 416, "--out", scratch / f"run-{images}", *length)
    done = measure(*DETCLI, "train", "accurate", *options)
    print(
        f"accurate on {images:,} images: {done.seconds:.0f} s, {done.megabytes:.0f} MB", flush=True
    )


def tiles(scratch: Path, data: Path) -> None:
    """An epoch on the tiles of large images with no memory to cache them, beside an epoch on the
    same tiles as files of their own, in memory. One image is val, so that it takes little time."""
    table = read_dataset(data).splits["train"]
    large = table.select_images(np.arange(len(table)) < LARGE_IMAGES)
    val = table.select_images(np.arange(len(table)) == LARGE_IMAGES)
    crops = TileCache(large, 416, 416)
    crops.spill(scratch, math.inf)
    names = text_column(f"{row}.jpg" for row in range(len(crops.table)))
    cut = replace(crops.table, names=names, ids=np.arange(len(names)))
    for folder, train in (("large", large), ("cut", cut)):
        for split, own in (("train", train), ("val", val)):
            write_json(scratch / folder / f"{split}.json", coco.document(own))
        shutil.copy(val.files[0], scratch / folder)
    for file in large.files:
        shutil.copy(file, scratch / "large")
    for row, name in enumerate(names):
        (scratch / "cut" / name).write_bytes(encode_image(crops[row]))
    for folder, *options in (("large", "--tile", 416, "--set", "data.cache_gb=0"), ("cut",)):
        run = scratch / f"run-{folder}"
        options += ["--data", scratch / folder, "--size", 416, "--epochs", 1, "--out", run]
        done = measure(*DETCLI, "train", "yolo_af", *options)
        speed = json.loads((run / "metrics.json").read_text())["images_per_second"]
        print(f"{folder}: {speed} images/s; {done.seconds:.0f} s, {done.megabytes:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("start", "hybrid", "tiles"))
    parser.add_argument("--data", type=Path, help="for tiles: a dataset of large images")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if options.part == "hybrid":
            hybrid(Path(scratch), 3000, "--epochs", 1)
            return hybrid(Path(scratch), 30_000, "--minutes", 3)
        if options.part == "tiles":
            return tiles(Path(scratch), options.data)
        data, run = Path(scratch, "data"), Path(scratch, "run")
        generate("yolo_folder", data, 100_000)
        os.sync()  # or the disk would still be busy writing it
        train(data, run, 1)
        train(data, run, TRAIN_SECONDS)
        # The first also makes the cached export.
        for pattern, count in (("1.jpg", 1), ("1???.jpg", 1000), ("1????.jpg", 10_000)):
            options = ("--model", run, "--size", 160, "--no-draw", "--out", Path(scratch, "out"))
            done = measure(*DETCLI, "predict", data / "images/train" / pattern, *options)
            print(f"Predicting on {count:,} images: {done.seconds:.0f} s, {done.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
