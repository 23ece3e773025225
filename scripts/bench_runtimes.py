"""A model beside Ultralytics' yolo26n in each runtime, and NMS on tensors beside torchvision's.

Our times are from uint8 pixels to final boxes. The peer's are for its float network alone, which
has no NMS. All take turns in one process, on OMP_NUM_THREADS threads or else on all cores.
"""

import argparse
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
import torchvision
from bench_ship import MAKE_PEER
from measure import PEER_ENVIRONMENT, measure

import detcli
from detcli.api.exporting import calibration_images
from detcli.bench.timing import LAYOUTS, make_boxes
from detcli.data.read import read_dataset
from detcli.deploy.export import Export
from detcli.deploy.formats import FORMATS
from detcli.inference.exported import is_installed
from detcli.inference.onnx import onnxruntime
from detcli.inference.openvino import Compiled, core
from detcli.parallel import threads
from detcli.runtimes.race import with_openvino
from detcli.sources import open_model

SHAPE = (416, 320)
Call = Callable[[], object]


def peers(file: Path, image: np.ndarray) -> Iterator[tuple[str, Call]]:
    """The peer's ONNX file in each runtime that is installed."""
    planes = np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32) / 255
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options)
    yield "onnxruntime", partial(session.run, None, {"images": planes})
    if is_installed("openvino"):
        compiled = Compiled(core().read_model(file), exact=False)
        yield "openvino", partial(compiled.run, {"images": planes}, ["output0"])
    if is_installed("pnnx"):
        import ncnn
        import pnnx

        subprocess.run([pnnx.EXEC_PATH, file, "fp16=0"], capture_output=True, check=True)
        net = ncnn.Net()
        net.opt.num_threads, net.opt.openmp_blocktime = threads(), 0
        net.load_param(str(file.with_suffix(".ncnn.param")))
        net.load_model(str(file.with_suffix(".ncnn.bin")))

        def extract() -> None:
            with net.create_extractor() as extractor:
                extractor.input("in0", ncnn.Mat(planes[0]).clone())
                extractor.extract("out0")

        yield "ncnn", extract


def ours(run: Path, images: list[np.ndarray]) -> Iterator[tuple[str, str, Callable]]:
    """Each precision and runtime, with its `detect`."""
    model = open_model(run).configured({"data.size": max(SHAPE)})
    usual = Export(model, images, resize=False)
    yield "float", "onnxruntime", usual.fp32.detector.detect
    yield "int8", "onnxruntime", usual.int8().detector.detect
    fixed = model.for_export(SHAPE, None)
    if is_installed("openvino"):
        split = with_openvino(usual.fp32.files[".onnx"], model.card.config)
        yield "float", "openvino, as in predict", split.detect
        made = Export(fixed, images, form=FORMATS["openvino"])
        yield "float", "openvino, fixed shape", made.fp32.detector.detect
        yield "int8", "openvino, fixed shape", made.int8().detector.detect
    if is_installed("pnnx"):
        yield "float", "ncnn", Export(fixed, images, form=FORMATS["ncnn"]).fp32.detector.detect


def in_turns(calls: dict, clock: Callable[[], float], number: int) -> dict:
    """The median seconds of each call, over 20 rounds."""
    times = {name: [] for name in calls}
    for _ in range(20):
        for name, call in calls.items():
            call()
            times[name] += timeit.repeat(call, timer=clock, number=number, repeat=2)
    return {name: np.median(own) / number for name, own in times.items()}


def models(run: Path, peer: str, clock: Callable[[], float]) -> None:
    """Milliseconds for an image of `SHAPE`."""
    card = open_model(run).card
    table = read_dataset(card.config.data.path).splits["train"]
    images = calibration_images(table, card.preprocessing, 8)
    image, lowest = (
        cv2.resize(images[0], SHAPE),
        card.calibration.invert(card.calibration.threshold),
    )
    with tempfile.TemporaryDirectory() as folder:
        code = MAKE_PEER.format(classes=len(card.classes))
        measure(peer, "-c", code, cwd=folder, env=PEER_ENVIRONMENT)
        calls = {("peer", name): call for name, call in peers(Path(folder, "peer.onnx"), image)}
    for precision, name, detect in ours(run, images):
        calls[precision, name] = partial(detect, image[None], lowest)
    times = in_turns(calls, clock, 1)
    best = min(seconds for (side, _), seconds in times.items() if side == "peer")
    for (side, name), seconds in times.items():
        print(f"{side:6}{name:26}{1000 * seconds:6.1f} ms  {best / seconds:.2f}x the peer's best")


def nms(clock: Callable[[], float]) -> None:
    """Microseconds for 300 boxes as tensors."""
    for layout in LAYOUTS:
        boxes, scores = map(torch.from_numpy, make_boxes(layout, 300, 1)[:2])
        functions = (detcli.ops.nms, torchvision.ops.nms)
        calls = {function: partial(function, boxes, scores, 0.6) for function in functions}
        own, theirs = (1e6 * seconds for seconds in in_turns(calls, clock, 50).values())
        print(f"NMS, {layout}: {own:.0f} us, torchvision {theirs:.0f} us, {theirs / own:.1f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run of yolo_af, with its data in place")
    parser.add_argument("--peer-python", required=True, help="a Python that has ultralytics")
    options = parser.parse_args()
    clock = time.process_time if threads() == 1 else time.perf_counter
    print(f"Threads: {threads()}")
    models(options.run, options.peer_python, clock)
    nms(clock)


if __name__ == "__main__":
    main()
