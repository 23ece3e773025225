"""`detcli train` with no config on the suite, beside the published AP of COCO-pretrained YOLO.

Each part adds its figures to OUT, so run them one at a time: `peer`, `run`, `latency`, `table`.
Both sides get the cores that this script may use: choose them with `taskset`.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import CORES, DETCLI, PEER_ENVIRONMENT, figure, measure

# The peer's AP on val, by its own scorer, and the epochs that it took.
PUBLISHED = {
    "pothole": (0.506, 50),
    "pcb": (0.448, 50),
    "woodlogs": (0.741, 51),
    "charts": (0.740, 60),
    "aquarium": (0.466, 50),
    "bccd": (0.636, 29),
}
# Its default recipe, with images in memory and the batch size at which it is fastest on a CPU.
# Its slow first steps and its validation are not counted.
PEER_EPOCH = """
import os, time, torch
from ultralytics import YOLO
model, marks, images = YOLO("yolov8n.yaml"), [], len(os.listdir("data/images/train"))
model.add_callback("on_train_start", lambda trainer: torch.set_num_threads({cores}))
def mark(trainer):
    marks.append(time.perf_counter())
    if len(marks) == 25:
        print("\\n", (marks[24] - marks[4]) / 80 * images, flush=True)
        os._exit(0)
model.add_callback("on_train_batch_start", mark)
model.train(data="data/data.yaml", imgsz=640, epochs=50, batch=4, cache="ram", plots=False,
            device="cpu", fraction=100 / images + 0.01, project="peer")
"""
PEER_EXPORTS = """
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel
model = YOLO("yolo26n.yaml")
model.model = DetectionModel("yolo26n.yaml", nc=1)  # its fastest
model.save("peer.pt")
YOLO("peer.pt").export(format="onnx", imgsz=640, dynamic=True, simplify=False)
YOLO("peer.pt").export(format="openvino", imgsz=640, dynamic=True)
model.save("fixed.pt")
YOLO("fixed.pt").export(format="openvino", imgsz=640)
"""
# Untrained, it has no boxes to return. Left alone, onnxruntime would take cores beyond `taskset`.
PEER_MODELS = """
import os, onnxruntime
from functools import partial
from ultralytics import YOLO
options, Session = onnxruntime.SessionOptions(), onnxruntime.InferenceSession
options.intra_op_num_threads = len(os.sched_getaffinity(0))
onnxruntime.InferenceSession = lambda file, _, **rest: Session(file, options, **rest)
files, colours = ("peer.onnx", "peer_openvino_model", "fixed_openvino_model"), cv2.IMREAD_COLOR_BGR
models = [partial(YOLO(file, task="detect").predict, imgsz=640, verbose=False) for file in files]
"""
OUR_MODELS = """
import detcli
models, colours = [detcli.load({run!r}).predict], cv2.IMREAD_COLOR_RGB
"""
# From an array to boxes: the median over 15 images, in the best of three rounds and of the models.
LATENCY = """
import glob, statistics, time, cv2
{models}
files = sorted(glob.glob("data/images/val/*"))
images = [cv2.imread(files[n * (len(files) - 1) // 14], colours) for n in range(15)]
medians = []
for predict in models * 3:
    times = []
    for image in images:
        for _ in range(2):
            begun = time.perf_counter()
            predict(image)
        times.append(time.perf_counter() - begun)
    medians.append(statistics.median(times))
print("\\n", 1000 * min(medians))
"""


def peer_folders(options: argparse.Namespace) -> Iterator[tuple[str, str]]:
    """Each set's name, and a folder with a copy of it and the peer's exports."""
    with tempfile.TemporaryDirectory() as folder:
        measure(options.python, "-c", PEER_EXPORTS, cwd=folder, env=PEER_ENVIRONMENT)
        for name in options.sets:
            shutil.rmtree(Path(folder, "data"), ignore_errors=True)
            copy = ("data", "convert", options.data / name, "--to", "yolo", "--out", "data")
            measure(*DETCLI, *copy, cwd=folder)  # the peer writes into its dataset
            yield name, folder


def peer(options: argparse.Namespace) -> None:
    """Time an epoch of YOLOv8n, and a prediction of YOLO26n, both at 640 px. On a second run, each
    figure that is better for the peer replaces the first."""
    for name, folder in peer_folders(options):
        figures = {
            "epoch_seconds": figure(options.python, PEER_EPOCH.format(cores=CORES), folder),
            "latency_ms": figure(options.python, LATENCY.format(models=PEER_MODELS), folder),
        }
        if (file := options.out / f"{name}.json").exists():
            earlier = json.loads(file.read_text())
            figures = {key: min(value, earlier[key]) for key, value in figures.items()}
        file.write_text(json.dumps(figures))
        print(name, figures, flush=True)


def run(options: argparse.Namespace) -> None:
    """Train for some peer epochs; with --budget, within half of the peer's latency."""
    for name in options.sets:
        theirs = json.loads((options.out / f"{name}.json").read_text())
        title = f"{options.epochs:g} peer epochs"
        asked = ["--minutes", options.epochs * theirs["epoch_seconds"] / 60, "--seed", options.seed]
        if options.budget:
            title, asked = f"{title}, budget", [*asked, "--budget-ms", theirs["latency_ms"] / 2]
        folder = options.out / title / f"{name}-{options.seed}"
        asked += ["--data", options.data / name, "--out", folder, "--overwrite"]
        measure(*DETCLI, "train", *asked, env={"OMP_NUM_THREADS": str(CORES)})
        print(name, (folder / "metrics.json").read_text(), flush=True)


def latency(options: argparse.Namespace) -> None:
    """Time each run's model and the peer in turns, as a machine's speed drifts."""
    for name, folder in peer_folders(options):
        for run_folder in options.out.glob(f"*/{name}-*"):
            ours = OUR_MODELS.format(run=str(run_folder))
            sides = ((sys.executable, ours), (options.python, PEER_MODELS))
            turns = [
                [figure(python, LATENCY.format(models=models), folder) for python, models in sides]
                for _ in range(2)
            ]
            (run_folder / "latencies.json").write_text(json.dumps(list(map(min, *turns))))
            print(run_folder.parent.name, name, turns, flush=True)


def table(options: argparse.Namespace) -> None:
    """Print a table for each kind of run, with the medians over its seeds."""
    for kind in sorted(path for path in options.out.iterdir() if path.is_dir()):
        print(f"\n{kind.name}\n")
        print(
            "| Data | AP | Training | Latency | Peer's AP | Training | Latency | Share of its AP |"
        )
        print("|---" * 8 + "|")
        shares = []
        for name, (ap, epochs) in PUBLISHED.items():
            runs = [_figures(file.parent) for file in kind.glob(f"{name}-*/latencies.json")]
            if not runs:
                continue
            *ours, peer_ms = map(statistics.median, zip(*runs))
            epoch = json.loads((options.out / f"{name}.json").read_text())["epoch_seconds"]
            sides = (ours, (ap, epochs * epoch, peer_ms))
            cells = [f"{a:.3f} | {s / 60:.0f} min | {ms:.1f} ms" for a, s, ms in sides]
            shares.append(ours[0] / ap)
            print(f"| {name} | {' | '.join(cells)} | {shares[-1]:.2f} |")
        if shares:
            print(f"\nMean share {statistics.mean(shares):.3f}, least {min(shares):.3f}")


def _figures(folder: Path) -> list[float]:
    """A run's AP, seconds and latency, and the peer's latency beside it."""
    metrics = json.loads((folder / "metrics.json").read_text())
    return [metrics["ap"], metrics["seconds"], *json.loads((folder / "latencies.json").read_text())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=lambda text: Path(text).absolute(), help="holds the sets")
    parser.add_argument("out", type=lambda text: Path(text).absolute())
    choices, parts = parser.add_subparsers(required=True), {}
    for part in (peer, run, latency, table):
        parts[part] = choices.add_parser(part.__name__, help=part.__doc__)
        parts[part].set_defaults(part=part)
    for part in (peer, latency):
        parts[part].add_argument("python", help="a Python that has ultralytics and openvino")
    parts[run].add_argument("epochs", type=float, help="the time to train, in peer epochs")
    parts[run].add_argument("--budget", action="store_true")
    parts[run].add_argument("--seed", type=int, default=0)
    for part in (peer, run, latency):
        parts[part].add_argument("--sets", nargs="+", choices=PUBLISHED, default=list(PUBLISHED))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    options.part(options)


if __name__ == "__main__":
    main()
