"""The main job through the command line: accuracy in a given time, speed, memory and start-up."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from measure import CORES, DETCLI, figure, measure

PEER = """
import time, torch
from ultralytics import YOLO
model, marks = YOLO("yolo26n.yaml"), []
model.add_callback("on_train_start", lambda trainer: torch.set_num_threads({cores}))
model.add_callback("on_train_epoch_start", lambda trainer: marks.append(time.perf_counter()))
model.add_callback("on_model_save", lambda trainer: marks.append(time.perf_counter()))
model.train(data={data!r}, imgsz=416, epochs={epochs}, batch={batch}, cache="ram", rect=True,
            plots=False, device={device!r}, project={out!r})
print("\\n", {epochs} * len(model.trainer.train_loader.dataset) / (marks[-1] - marks[0]))
"""


def train(out: Path, *options: object) -> dict[str, float]:
    """Train yolo_af, and return its metrics with the command's own time and peak memory."""
    run = measure(*DETCLI, "train", "yolo_af", "--out", out, "--overwrite", *options)
    metrics = json.loads((out / "metrics.json").read_text())
    return metrics | {"seconds": run.seconds, "megabytes": run.megabytes}


def accuracy(data: Path, out: Path, seeds: int) -> None:
    """The demo set with the defaults, and the real sets in two minutes."""
    jobs = {"demo": ()} | {
        name: ("--data", data / name, "--size", 416, "--minutes", 2)
        for name in ("bccd", "aquarium")
    }
    for name, options in jobs.items():
        for seed in range(seeds):
            found = train(out / name, "--seed", seed, *options)
            print(
                "{}, seed {}: AP {ap:.3f}, AP50 {ap50:.3f}, {seconds:.0f} s, {epochs} epochs, "
                "{images_per_second:.0f} images/s, {megabytes:.0f} MB".format(name, seed, **found),
                flush=True,
            )


def peer_speed(data: Path, copy: Path, python: str, device: str, epochs: int) -> float:
    """The peer's images a second, on a `copy` of aquarium: it writes a cache into its dataset."""
    out = copy.parent
    shutil.rmtree(copy, ignore_errors=True)
    measure(*DETCLI, "data", "convert", data / "aquarium", "--to", "yolo", "--out", copy)
    batch = 4 if device == "cpu" else 16
    settings = {"data": str(copy / "data.yaml"), "epochs": epochs, "batch": batch, "device": device}
    code = PEER.format(cores=CORES, out=str(out / "peer"), **settings)
    return figure(python, code, out)


def speed(data: Path, out: Path, python: str, device: str, epochs: int) -> None:
    """Images a second on aquarium at 416 px, over whole epochs with validation."""
    peer = peer_speed(data, copy := out / "aquarium-yolo", python, device, epochs)
    print(f"Ultralytics yolo26n: {peer:.1f} images/s")
    options = ("--data", copy, "--size", 416, "--epochs", epochs, "--device", device)
    # The slowest stage of the recipe: at full size, with the backbone learning.
    slowest = ("--set", "train.thaw=0", "--set", "data.start_size=1")
    ours = train(out / "speed", *options, *slowest)["images_per_second"]
    print(f"detcli: {ours:.1f} images/s, {ours / peer:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds bccd and aquarium")
    parser.add_argument("--peer-python", help="a Python that has ultralytics")
    parser.add_argument("--seeds", type=int, default=1, help="0 leaves the accuracy runs out")
    parser.add_argument("--device", default="cpu", help="for the comparison of speed")
    parser.add_argument("--epochs", type=int, default=2, help="for the comparison of speed")
    parser.add_argument("--out", type=Path, help="keep the runs here")
    options = parser.parse_args()
    print(f"detcli --help: {min(measure(*DETCLI, '--help').seconds for _ in range(5)):.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        data, out = options.data.resolve(), (options.out or Path(scratch)).resolve()
        accuracy(data, out, options.seeds)
        if options.peer_python:
            speed(data, out, options.peer_python, options.device, options.epochs)


if __name__ == "__main__":
    main()
