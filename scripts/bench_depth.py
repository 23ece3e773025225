"""Does a narrow band of 16-bit counts train as well as the same scenes in 8-bit grey?"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from measure import DETCLI, measure

from detcli.data.formats import coco
from detcli.data.images import read_image
from detcli.data.read import read_dataset
from detcli.data.table import text_column
from detcli.files import staged_folder, write_json

OFFSETS, BAND, DEAD = (6500, 8500), 600, 8  # the camera's drift, its counts, and pixels per frame


def as_counts(grey: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """uint8 (H, W) as a thermal camera's uint16 frame."""
    counts = rng.uniform(*OFFSETS) + grey * (BAND / 255) + rng.normal(0, 1, grey.shape)
    counts.flat[rng.integers(counts.size, size=DEAD)] = rng.choice([0, 16383, 65535], DEAD)
    return counts.round().astype(np.uint16)


def write_sets(data: str, folder: Path) -> None:
    """The dataset's train and val splits in COCO layout, under `grey` and under `counts`."""
    rng = np.random.default_rng(0)
    for split, table in read_dataset(data, only=("train", "val")).splits.items():
        names = text_column(f"{split}/{split}_{row}.png" for row in range(len(table)))
        for kind in ("grey", "counts"):
            (folder / kind / split).mkdir(parents=True)
            write_json(folder / kind / f"{split}.json", coco.document(replace(table, names=names)))
        for name, file in zip(names, table.files):
            grey = cv2.cvtColor(read_image(file)[0], cv2.COLOR_RGB2GRAY)
            cv2.imwrite(str(folder / "grey" / name), grey)
            cv2.imwrite(str(folder / "counts" / name), as_counts(grey, rng))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset with train and val splits")
    parser.add_argument("out", type=Path, help="a new folder, or one that holds the two sets")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=1, help="0 only writes the sets")
    options = parser.parse_args()
    sets = options.out.resolve() / "data"
    if not sets.exists():
        with staged_folder(sets) as folder:
            write_sets(options.data, folder)
    for seed in range(options.seeds):
        for kind in ("grey", "counts"):
            run = options.out / f"{kind}-{seed}"
            asked = ("--data", sets / kind, "--epochs", options.epochs, "--seed", seed)
            measure(*DETCLI, "train", "yolo_af", *asked, "--out", run)
            metrics = json.loads((run / "metrics.json").read_text())
            print(f"{kind}, seed {seed}: AP {metrics['ap']:.3f}, AP50 {metrics['ap50']:.3f}")


if __name__ == "__main__":
    main()
