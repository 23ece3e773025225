"""Which photos are worth labelling next? One round by each rule, from the same first model.

    python scripts/bench_picking.py DATASET... [--seeds 3] [--first 40] [--more 40]

For each seed, a model is trained on some random images of the train split. Each rule then picks
more from the rest without seeing their labels, the model is fine-tuned on both batches, and its
last weights are scored on the dataset's val split.
"""

import argparse
import logging
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

import detcli
from detcli.data.formats import coco
from detcli.data.picking import distinct, shuffled
from detcli.data.read import read_dataset
from detcli.data.review import doubt
from detcli.data.split import thumbnail
from detcli.data.table import Table
from detcli.files import write_json
from detcli.inference.journal import as_table, detect_files

POOL, VAL = 500, 250  # the most images to pick from, and to score on


def write(table: Table, files: list[str], path: Path) -> Path:
    """Some of the table's images as a COCO file."""
    part = table.select_images(np.isin(table.files, files))
    write_json(path, coco.document(replace(part, names=part.files)))
    return path


def train(table: Table, files: list[str], folder: Path, **options: object) -> Path:
    """The last weights of a run on `files`. Its val is two other images, to save time."""
    write(table, files, folder / "data/train.json")
    write(table, np.setdiff1d(table.files, files)[:2], folder / "data/val.json")
    overrides = {"data.augment.flip.horizontal": 0.0}  # the same for every rule
    detcli.train(
        "yolo_af", data=folder / "data", out=folder / "run", overrides=overrides, **options
    )
    return folder / "run/last.safetensors"


def orders(model: Path, first: list[str], pool: list[str], more: int) -> dict[str, list[str]]:
    """The pool in each rule's order."""
    predictor, files = detcli.load(model, runtime="torch"), first + pool
    # The model was calibrated on two images, so the threshold is the one at which it finds as many
    # objects in the pool as the first batch would lead one to expect.
    entries = detect_files(files, lambda: predictor, 1e-4, model.with_name("journal"))
    found, scores = as_table(entries, predictor.classes)
    each = len(read_dataset(model.parents[1] / "data").splits["train"].label) / len(first)
    threshold = np.sort(scores)[::-1][: round(each * len(files))][-1]
    doubts = doubt(found, scores, threshold)
    classes = np.zeros((len(files), len(found.classes)))
    np.add.at(classes, (found.image, found.label), scores**2)
    classes /= np.linalg.norm(classes, axis=1, keepdims=True).clip(1e-9)
    points = np.c_[classes, np.array(list(map(thumbnail, files))) / 2]
    rows = islice(far_and_doubtful(points, doubts, len(first)), 2 * more)
    return {
        "random": pool,
        "uncertain": [pool[row] for row in np.argsort(-doubts[len(first) :], kind="stable")],
        "uncertain and diverse": [files[row] for row in rows],
    }


def far_and_doubtful(points: np.ndarray, doubts: np.ndarray, labelled: int) -> Iterator[int]:
    """Greedy k-centre, with each distance weighted by the rank of the image's doubt."""
    weights = 1 + np.argsort(np.argsort(doubts)) / len(doubts)
    distances = np.min([np.linalg.norm(points - own, axis=1) for own in points[:labelled]], 0)
    while True:
        yield (row := int(np.argmax(weights * distances)))
        distances = np.minimum(distances, np.linalg.norm(points - points[row], axis=1))


def measure(dataset: str, options: argparse.Namespace, scratch: Path) -> None:
    splits = read_dataset(dataset).splits
    table, aps = splits["train"], defaultdict(list)
    val = write(splits["val"], shuffled(splits["val"].files)[:VAL], scratch / "val/val.json")
    for seed in range(options.seeds):
        files, settings = shuffled(table.files, seed), {"size": options.size, "seed": seed}
        first, pool = files[: options.first], files[options.first :][:POOL]
        model = train(table, first, scratch / f"{seed}", epochs=2 * options.epochs, **settings)
        for rule, order in orders(model, first, pool, options.more).items():
            picked = list(islice(distinct(order, first), options.more))
            folder, more = scratch / f"{seed}-{rule}", {"epochs": options.epochs, **settings}
            tuned = train(table, first + picked, folder, start_from=model, **more)
            aps[rule].append(detcli.evaluate(tuned, data=val, metric="coco-fast").ap)
            boxes = np.isin(table.files, picked)[table.image].sum()
            print(
                f"{Path(dataset).name}, seed {seed}, {rule}: AP {aps[rule][-1]:.3f}, "
                f"{boxes} boxes to label ({time.process_time():.0f} s of CPU so far)",
                flush=True,
            )
    for rule, values in aps.items():
        mean, spread = statistics.mean(values), max(values) - min(values)
        print(f"{Path(dataset).name}, {rule}: mean AP {mean:.3f}, spread {spread:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    defaults = {"seeds": 3, "first": 40, "more": 40, "epochs": 10, "size": 256}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    logging.getLogger("detcli").setLevel(logging.ERROR)
    for dataset in options.datasets:
        with tempfile.TemporaryDirectory() as scratch:
            measure(dataset, options, Path(scratch))


if __name__ == "__main__":
    main()
