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
from detcli.runtimes import exports
from detcli.sources import open_model

if TYPE_CHECKING:
    from detcli.engine.outputs import Run
    from detcli.engine.trainer import Callback

EXPORT_MINUTES, EXPORT_SECONDS = 8, 6  # a shorter run has no time to spare for its export


def train(
    config: PathLike | Config = "yolo_af",
    *,
    data: Paths | None = None,
    images: PathLike | None = None,
    out: PathLike | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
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

    `config` is a YAML file, a bundled config's name or a model of the hub, and `overrides` maps
    dotted keys to values.
    Each callback gets each epoch's row of `history.csv`, and ends the run by returning True.
    `cache_export` spares the first `load` on a CPU its export, if the time allows.
    `minutes` counts from `started`, a `time.monotonic()` value; by default, from this call.
    """
    started = time.monotonic() if started is None else started
    options = as_overrides(overrides, data=data, images=images, size=size, tile=tile, seed=seed)
    options = as_overrides(options, epochs=epochs, minutes=minutes, device=device)
    options = as_overrides(options, start_from=start_from, teacher=teacher, unlabelled=unlabelled)
    request = make_request(config, options, out, resume, overwrite)
    # Labels come before torch: their mistakes show at once, and a small process forks faster.
    with without_collection():
        dataset = checked_labels(request.config.data)

        from detcli.engine.group import launched
        from detcli.engine.job import run_job

    short = (request.config.train.minutes or EXPORT_MINUTES) < EXPORT_MINUTES
    export = cache_export and not short and exports.pays(request.config.for_inference())
    run = run_job(request, dataset, started, EXPORT_SECONDS if export else 0, callbacks)
    if export and launched().leads:
        exports.cached(open_model(run.folder).configured({}))
    return run


def prepare_launch(
    devices: int,
    config: PathLike,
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
