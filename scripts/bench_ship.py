"""Prediction beside Ultralytics' yolo26n, at the same size and threads; exports; tiling."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import CORES, DETCLI, PEER_ENVIRONMENT, figure, measure
from PIL import Image

import detcli
from detcli.data.formats import coco
from detcli.data.read import read_dataset

LATENCY = """
import time, cv2, numpy as np
image = cv2.resize(cv2.imread({image!r}), (416, 320))
{setup}
def once():
    begun = time.perf_counter()
    {work}
    return time.perf_counter() - begun
print("\\n", 1000 * np.median([once() for _ in range(220)][20:]))
"""
# The peer's weights are untrained, so it finds nothing, and has nothing to draw.
MAKE_PEER = """
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel
model = YOLO("yolo26n.yaml")
model.model, arguments = DetectionModel("yolo26n.yaml", nc={classes}), model.model.args
model.model.args, model.model.task, model.ckpt = arguments, "detect", {{"epoch": -1}}
model.save("peer.pt")
YOLO("peer.pt").export(format="onnx", imgsz=(320, 416), simplify=False)
"""
PEER = f"""
import torch
from ultralytics import YOLO
model = YOLO("peer.pt")
model.predict(image, imgsz=416, verbose=False)
torch.set_num_threads({CORES})
"""


def latency(run: Path, image: str, out: Path, peer: str) -> None:
    """Milliseconds for an array of 320 x 416. bench_runtimes.py times the networks alone."""

    def timed(python: str, setup: str, work: str) -> float:
        code = LATENCY.format(image=image, setup=setup, work=work)
        return figure(python, code, out)

    theirs = timed(peer, PEER, "model.predict(image, imgsz=416, verbose=False)")
    print(f"peer, Python API: {theirs:.1f} ms")
    for name, runtime in (("default", "auto"), ("in torch", "torch")):
        setup = f"import detcli; model = detcli.load({str(run)!r}, size=416, runtime={runtime!r})"
        ours = timed(
            sys.executable, setup + "; image = image[..., ::-1].copy()", "model.predict(image)"
        )
        print(f"detcli, Python API, {name}: {ours:.1f} ms, {theirs / ours:.2f}x")


def commands(run: Path, files: list[str], out: Path, peer: str) -> None:
    """Whole commands, which save drawn images: 1,000 JPEGs, and one from a cold start.

    The run's export is in the cache by now, as `train` leaves it.
    """
    (many := out / "many").mkdir(exist_ok=True)
    for number in range(1000):
        shutil.copy(files[number % len(files)], many / f"{number}.jpg")
    yolo = (
        f"import ultralytics.utils.torch_utils as t, ultralytics.cfg as c; t.NUM_THREADS = {CORES}"
    )
    for source, tries in ((many, 1), (many / "0.jpg", 3)):

        def best(*command: object, tries: int = tries) -> float:
            runs = [measure(*command, cwd=out, env=PEER_ENVIRONMENT) for _ in range(tries)]
            return min(done.seconds for done in runs)

        options = ("predict", "model=peer.pt", f"source={source}", "imgsz=416", f"project={out}")
        theirs = best(peer, "-c", yolo + "; c.entrypoint()", *options)
        print(f"{source.name}: peer {theirs:.2f} s")
        for model in [run] if source == many else [run, "float.onnx"]:
            ours = best(*DETCLI, "predict", source, "--model", model, "--size", 416)
            print(f"  detcli, {model}: {ours:.2f} s, {theirs / ours:.2f}x")


def exports(runs: list[Path], out: Path) -> None:
    """Each run's AP on its val, in PyTorch and as ONNX."""
    for run in runs:
        data = detcli.load(run).card.config.data.path
        models = (run, detcli.export(run, out=out / "other.onnx").file)
        ours, onnx = (detcli.evaluate(m, data=data, metric="coco-fast").ap for m in models)
        print(f"{run.name}: AP {ours:.4f}, as ONNX {onnx:.4f}")


def tiling(model: Path, data: str, out: Path) -> None:
    """AP50 on val's images one by one, and laid edge to edge on canvases of 4,000 pixels."""
    table = read_dataset(data).splits["val"]
    canvases, places, (x, y, bottom) = [], [], (4000, 4000, 4000)
    for file, (width, height) in zip(table.files, table.sizes.tolist()):
        if x + width > 4000:
            x, y = 0, bottom
        if y + height > 4000:
            canvases.append(Image.new("RGB", (4000, 4000), (114, 114, 114)))
            x = y = bottom = 0
        canvases[-1].paste(Image.open(file), (x, y))
        places.append((len(canvases) - 1, x, y))
        x, bottom = x + width, max(bottom, y + height)
    (folder := out / "mosaics").mkdir(exist_ok=True)
    document = coco.document(table)
    for annotation, row in zip(document["annotations"], table.image):
        annotation["image_id"], x, y = places[row]
        annotation["bbox"] = np.add(annotation["bbox"], (x, y, 0, 0)).tolist()
    document["images"] = [{"id": n, "file_name": f"{n}.png"} for n in range(len(canvases))]
    for number, canvas in enumerate(canvases):
        canvas.save(folder / f"{number}.png", compress_level=1)
    (folder / "instances_val.json").write_text(json.dumps(document))
    for name, source, tile in (
        ("one by one", data, 0),
        ("mosaics, whole", folder, 0),
        ("mosaics, tiled", folder, int(np.median(table.sizes.max(1)))),
    ):
        score = detcli.evaluate(model, data=source, tile=tile, metric="ap50")
        print(f"{name} (tile {tile}): AP50 {score.ap:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run of yolo_af, with its data in place")
    parser.add_argument("--peer-python", help="a Python that has ultralytics")
    parser.add_argument("--exports", type=Path, nargs="*", default=[], help="other runs to export")
    options = parser.parse_args()
    run, peer = options.run.resolve(), options.peer_python
    card = detcli.load(run).card
    data = card.config.data.path
    with tempfile.TemporaryDirectory() as scratch:
        out, files = Path(scratch), read_dataset(data).splits["val"].files.tolist()
        detcli.export(run, out=out / "float.onnx")
        for length, found in detcli.export(run, out=out / "int8.onnx", int8=True).forms:
            print(f"{found.precision}: {length / 1e6:.1f} MB, AP {found.ap:.4f}")
        if peer:
            code = MAKE_PEER.format(classes=len(card.classes))
            measure(peer, "-c", code, cwd=out, env=PEER_ENVIRONMENT)
            latency(run, files[0], out, peer)
            commands(run, files, out, peer)
        exports(options.exports, out)
        tiling(out / "float.onnx", data, out)


if __name__ == "__main__":
    main()
