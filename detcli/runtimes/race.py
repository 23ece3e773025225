"""Whether onnxruntime or OpenVINO runs an export faster depends on the CPU, so both are timed."""

import platform
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

from detcli.config import Config
from detcli.errors import RunError, UserError
from detcli.files import write_file
from detcli.inference.exported import ExportedDetector, is_installed
from detcli.inference.onnx import OnnxDetector
from detcli.parallel import threads
from detcli.runtimes.exports import blots

LEAD = 1.15  # OpenVINO takes a second to start, so without a budget it must be this much faster
ROUNDS = 6
# Compiling for one shape takes 0.2 s, and then the features take up to 40% less time.
SHAPES, SHAPES_IN_BUDGET = 4, 24
STRAY = 2  # the factor by which 16 bits may move a low score, on an image unlike any it knows


def with_openvino(content: bytes, config: Config) -> ExportedDetector:
    """An export that takes letterboxed images, in OpenVINO and in the config's precision."""
    from detcli.runtimes.split import SplitDetector  # onnx is slow to import

    shapes = SHAPES if config.train.budget_ms is None else SHAPES_IN_BUDGET
    return SplitDetector(content, config.train.precision == "fp32", shapes)


def fastest(content: bytes, config: Config) -> ExportedDetector:
    """The export in OpenVINO if that is installed, agrees and is faster; else in onnxruntime."""
    usual = OnnxDetector(content)
    if not is_installed("openvino"):
        return usual
    preprocessing = usual.card.preprocessing
    batch = preprocessing.letterbox([preprocessing.resized(blots())])
    try:
        rival = with_openvino(content, config)
        best = [runner.detect(batch, 1e-6)[0].scores.max(initial=0) for runner in (usual, rival)]
    except Exception:  # the two runtimes' errors share no other base class
        return usual
    if not best[0] / STRAY <= best[1] <= best[0] * STRAY:
        return usual
    # In turns, so that other work on the machine slows both alike.
    rounds = [[_seconds(runner, batch) for runner in (usual, rival)] for _ in range(ROUNDS)]
    usual_time, rival_time = np.min(rounds, 0)
    lead = LEAD if config.train.budget_ms is None else 1
    return rival if usual_time > lead * rival_time else usual


def remembered_fastest(file: Path, config: Config) -> ExportedDetector:
    """`fastest` for a file of the cache. The winner's name is kept beside it."""
    if not is_installed("openvino"):
        return OnnxDetector(file)
    note = file.with_suffix(f".{platform.node()}-{threads()}-{config.train.precision}.txt")
    if not note.exists():
        winner = fastest(file.read_bytes(), config)
        with suppress(UserError, RunError):
            write_file(note, winner.runtime, own=True)
        return winner
    if note.read_text() == "openvino":
        return with_openvino(file.read_bytes(), config)
    return OnnxDetector(file)


def _seconds(detector: ExportedDetector, batch: np.ndarray) -> float:
    begun = time.perf_counter()
    detector.detect(batch, 1.0)
    return time.perf_counter() - begun
