"""Predicting with a checkpoint through a cached export of it.

On a CPU, onnxruntime runs a small model in half of torch's time, and starts in a tenth of it.
"""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np

from detcli import __version__
from detcli.console import log
from detcli.data.images import resize
from detcli.engine.stored import Stored
from detcli.errors import RunError, UserError
from detcli.files import cache_folder, write_file
from detcli.inference.card import Card
from detcli.inference.predictor import Predictor
from detcli.inference.runtime import OnnxDetector
from detcli.registry import HEADS, NECKS

KEPT = 20  # exports in the cache
# NVIDIA's and AMD's on Linux, any under WSL, and NVIDIA's on Windows.
GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "C:/Windows/System32/nvcuda.dll")


def fastest_predictor(stored: Stored, card: Card) -> Predictor:
    """The model ready to run: through its export where that is faster, and else as it is."""
    return through_onnx(stored, card) or stored.predictor(card)


def through_onnx(stored: Stored, card: Card) -> Predictor | None:
    """A predictor that finds what the checkpoint does, or None where torch is the way.

    That is on a GPU, at a precision that the user chose, for a transformer, whose products torch
    computes as fast, for a user's own part, whose code may change, and if the export fails.
    """
    model, train = card.config.model, card.config.train
    transformer = card.hub is not None or model.context.name is not None
    chosen = train.precision != "auto" or train.device not in ("auto", "cpu")
    if stored.kind != "checkpoint" or transformer or chosen or model.nms.type.startswith("soft"):
        return None
    if train.device == "auto" and _has_gpu():
        return None
    name = f"{__version__}-{stored.fingerprint(card)}.onnx"
    file = cache_folder() / "exports" / name
    with contextlib.suppress(UserError, RunError, OSError):
        if file.exists() or _export(stored, card, file):
            return Predictor(OnnxDetector(file), card)
    return None


def _has_gpu() -> bool:
    """Only torch can tell, but it takes seconds to import; without a driver there is no need."""
    driver = any(map(os.path.exists, GPU_DRIVERS))
    if not (driver or sys.platform == "darwin" or "torch" in sys.modules):
        return False

    from detcli.engine.device import pick_device

    return pick_device("auto").type != "cpu"


def _export(stored: Stored, card: Card, file: Path) -> bool:
    from detcli.deploy.export import Export

    model = card.config.model
    parts = (NECKS.parts.get(model.neck["type"]), HEADS.parts.get(model.head["type"]))
    ours = all(getattr(part, "__module__", "").startswith("detcli.") for part in parts)
    if not ours:
        return False
    file.parent.mkdir(parents=True, exist_ok=True)
    log.info("Preparing the model for this CPU; later starts are quick.")
    blots = np.random.default_rng(0).integers(0, 256, (12, 16, 3), dtype=np.uint8)
    image = resize(blots, card.preprocessing.fitted(16, 12))
    try:
        content = Export(stored, card, [image], nms=True).float
    except (UserError, RunError):
        content = b""  # opens as no model, and spares each later start the same try
    write_file(file, content, own=True)
    for old in sorted(file.parent.glob("*.onnx"), key=lambda path: path.stat().st_mtime)[:-KEPT]:
        old.unlink(missing_ok=True)
    return True
