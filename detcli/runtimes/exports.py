"""Running a checkpoint through a cached ONNX export of it.

On a CPU, onnxruntime runs a small model in half of torch's time, and starts in a tenth of it.
"""

import os
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np

from detcli import __version__
from detcli.config import Config
from detcli.console import log
from detcli.errors import RunError, UserError
from detcli.files import cache_folder, write_file
from detcli.registry import HEADS, NECKS
from detcli.sources import Model

KEPT = 20  # exports in the cache
# NVIDIA's and AMD's on Linux, any under WSL, and NVIDIA's on Windows.
GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg", "C:/Windows/System32/nvcuda.dll")


def allowed(config: Config) -> bool:
    """Whether the device and the precision that are asked for leave room for onnxruntime."""
    return config.train.device in ("auto", "cpu") and config.train.precision in ("auto", "fp32")


def pays(config: Config) -> bool:
    """Whether an export is the faster way. torch is as fast on a transformer, and has the GPU."""
    model = config.model
    if model.hub or model.context.name or model.nms.is_soft or not allowed(config):
        return False
    return config.train.device == "cpu" or not _has_gpu()


def cached(model: Model) -> Path | None:
    """The file of the model's export, made at first use; or None if it cannot be had."""
    file = cache_folder() / "exports" / f"{__version__}-{model.fingerprint()}.onnx"
    with suppress(UserError, RunError, OSError):
        if not file.exists() and _has_built_in_parts(model.card.config):
            log.info("Preparing the model for this CPU; later starts are quick.")
            content = b""  # after a failure, this spares later starts the try
            with suppress(UserError, RunError):
                content = export(model)
            write_file(file, content, own=True)
            for old in sorted(file.parent.glob("*.onnx"), key=os.path.getmtime)[:-KEPT]:
                for stale in old.parent.glob(f"{old.stem}.*"):
                    stale.unlink(missing_ok=True)
        return file if file.stat().st_size else None
    return None


def export(model: Model) -> bytes:
    """The model as ONNX that takes letterboxed images, checked on a generated image."""
    from detcli.deploy.export import Export

    return Export(model, [blots()], resize=False).fp32.files[".onnx"]


def blots() -> np.ndarray:
    """A small image (H, W, 3) of random colours, to run a model on."""
    return np.random.default_rng(0).integers(0, 256, (12, 16, 3), dtype=np.uint8)


def unchecked(model: Model) -> bytes:
    """The same graph as `export` gives, without the check."""
    from detcli.deploy.package import package
    from detcli.deploy.trace import trace
    from detcli.models.folding import fold_for_good
    from detcli.models.wrappers import for_inference

    card = model.card
    detector = for_inference(fold_for_good(model.detector()), card.config.model)
    return package(trace(detector, card.preprocessing.size), card, with_nms=True)


def _has_built_in_parts(config: Config) -> bool:
    """A user's own part, or a hub model's files, may change, and the export would be stale."""
    if config.model.hub:
        return False

    import detcli.models  # noqa: F401  (registers the parts)

    parts = (NECKS.parts.get(config.model.neck["type"]), HEADS.parts.get(config.model.head["type"]))
    return all(getattr(part, "__module__", "").startswith("detcli.") for part in parts)


def _has_gpu() -> bool:
    """Only torch can tell, but it takes seconds to import; without a driver there is no need."""
    driver = any(map(os.path.exists, GPU_DRIVERS))
    if not (driver or sys.platform == "darwin" or "torch" in sys.modules):
        return False

    from detcli.runtimes.device import pick_device

    return pick_device("auto").type != "cpu"
