"""yolo_af for the same steps, alone and with a teacher."""

import argparse
import json
import tempfile
from pathlib import Path

from measure import DETCLI, measure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a dataset")
    parser.add_argument("teacher", help="a run on it")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    for seed in range(options.seeds):
        asked = ("--data", options.data, "--size", 416, "--epochs", options.epochs, "--seed", seed)
        for name, extra in (("alone", ()), ("distilled", ("--teacher", options.teacher))):
            with tempfile.TemporaryDirectory() as folder:
                measure(*DETCLI, "train", "yolo_af", *asked, *extra, "--out", folder)
                metrics = json.loads(Path(folder, "metrics.json").read_text())
            print(f"{name}, seed {seed}: AP {metrics['ap']:.3f}, AP50 {metrics['ap50']:.3f}")


if __name__ == "__main__":
    main()
