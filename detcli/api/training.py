"""Training a model."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from detcli.api.options import as_overrides
from detcli.config import Config, Overrides
from detcli.data.prepare import checked_labels
from detcli.data.read import Paths
from detcli.engine.request import make_request
from detcli.engine.run_folder import new_folder
from detcli.files import PathLike
from detcli.parallel import without_collection

if TYPE_CHECKING:
    from detcli.engine.outputs import Run
    from detcli.engine.trainer import Callback


def train(
    config: PathLike | Config | None = None,
    *,
    data: Paths | None = None,
    images: PathLike | None = None,
    out: PathLike | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    budget_ms: float | None = None,
    size: int | None = None,
    seed: int | None = None,
    device: str | None = None,
    tile: int | None = None,
    start_from: PathLike | None = None,
    teacher: PathLike | None = None,
    unlabelled: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    overrides: Overrides = (),
    callbacks: "Sequence[Callback]" = (),
    cache_export: bool = False,
    started: float | None = None,
) -> "Run":
    """Train a detector, and write its run folder: `out`, or a new one under `runs/`.

    `config` is a YAML file, a bundled config's name or a model of the hub. Without one, the run
    makes the most accurate model that it can. `overrides` maps dotted keys to values.
    The model must predict an image within `budget_ms` on this machine.
    Each callback gets each epoch's row of `history.csv`, and ends the run by returning True.
    `cache_export` spares the first `load` on a CPU its export, if the time allows.
    `minutes` counts from `started`, a `time.monotonic()` value; by default, from this call.
    """
    started = time.monotonic() if started is None else started
    options = as_overrides(overrides, data=data, images=images, size=size, tile=tile, seed=seed)
    options = as_overrides(options, epochs=epochs, minutes=minutes, budget_ms=budget_ms)
    options = as_overrides(options, device=device)
    options = as_overrides(options, start_from=start_from, teacher=teacher, unlabelled=unlabelled)
    request = make_request(config, options, out, resume, overwrite)
    # Labels come before torch: their mistakes show at once, and a small process forks faster.
    with without_collection():
        dataset = checked_labels(request.config.data)

        from detcli.engine.job import run_job

    return run_job(request, dataset, started, cache_export, callbacks)


def prepare_launch(
    devices: int,
    config: PathLike | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    overrides: Overrides = (),
    **options: Any,
) -> Path:
    """The run folder for several processes. Mistakes are found here, once, and not by each."""
    request = make_request(config, as_overrides(overrides, **options), out, resume, overwrite)
    asked = request.config

    from detcli.models.build import build_detector
    from detcli.runtimes.device import pick_device

    pick_device(asked.train.device, devices - 1)
    checked_labels(asked.data)
    if asked.model.hub is None and not request.resumed:
        build_detector(asked.model, 1, download=request.parent is None)
    return request.folder.path if request.folder else new_folder(request.name, asked.data.name)
