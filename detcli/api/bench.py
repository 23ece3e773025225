"""Measuring a model's AP against its latency."""

from collections.abc import Iterator, Sequence

import msgspec

from detcli import runtimes
from detcli.api.exporting import calibration_images
from detcli.api.options import as_overrides
from detcli.api.scoring import model_and_table
from detcli.bench.figures import save_plot, trade_off_figure
from detcli.bench.models import Setting, measure
from detcli.config import Overrides, load_config
from detcli.console import log, progress
from detcli.data.prepare import read_labels
from detcli.data.read import Paths
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.inference.exported import is_installed
from detcli.inference.predictor import Predictor
from detcli.metrics.scores import Metric
from detcli.overwriting import Output, check_output
from detcli.runtimes import race
from detcli.sources import Model

SHARES = (0.6, 0.8, 1.0, 1.25)  # of the model's own size


def bench_model(
    model: PathLike | None = None,
    *,
    data: Paths | None = None,
    images: PathLike | None = None,
    split: str | None = None,
    sizes: Sequence[int] = (),
    device: str | None = None,
    overrides: Overrides = (),
    plot: PathLike | None = None,
) -> list[Setting]:
    """Score and time a model at several `sizes`, in each runtime and precision that it has."""
    options = as_overrides(overrides, data=data, images=images, device=device)
    opened, table, _ = model_and_table(model, split, None, options)
    card = opened.card
    if card.preprocessing.tile:
        raise UserError("bench times whole images. Add --set data.tile=0.")
    if plot is not None:
        check_output(plot, Output.PICTURE, table.files)
    Metric().explain(table)
    own = card.preprocessing.size
    if card.preprocessing.shape and not sizes:  # an export of fixed shape has only its own
        sizes = [own]
    sizes = sorted(
        set(sizes) or {own if s == 1 else max(32 * round(own * s / 32), 32) for s in SHARES}
    )
    for size in sizes:
        load_config(None, {"data.size": size})  # refuses a size out of range
    settings = []
    for runtime, precision, predictor in _ways(opened):
        for size in progress(sizes, desc=f"{runtime} {precision}"):
            resized = card.preprocessing if size == own else card.preprocessing.at(size)
            predictor.card = msgspec.structs.replace(card, preprocessing=resized)
            settings.append(measure(predictor, table, runtime, precision))
    save_plot(trade_off_figure(settings), plot, "bench.png")
    return settings


def _ways(model: Model) -> Iterator[tuple[str, str, Predictor]]:
    """Each runtime and precision, with its predictor."""
    if model.session is not None:
        runtime = model.session.runtime.removesuffix("runtime")
        yield runtime, "as exported", runtimes.start(model)
        return

    from detcli.deploy.export import Export
    from detcli.runtimes.device import native_precision, pick_device

    card, train = model.card, model.card.config.train
    device = pick_device(train.device)
    own = native_precision(device) if train.precision == "auto" else train.precision
    for precision in dict.fromkeys(("fp32", own)):
        yield f"torch {device.type}", precision, runtimes.in_torch(model, precision)
    if model.is_native:
        dataset = read_labels(card.config.data, ("train",), card.config.data.rename)
        samples = calibration_images(next(iter(dataset.splits.values())), card.preprocessing)
        export = Export(model, samples, resize=False)
        yield "onnx", "fp32", Predictor(export.fp32.detector, card)
        if is_installed("openvino"):
            detector = race.with_openvino(export.fp32.files[".onnx"], card.config)
            precision = "fp32" if train.precision == "fp32" else "auto"
            yield "openvino", precision, Predictor(detector, card)
        try:
            yield "onnx", "int8", Predictor(export.int8().detector, card)
        except UserError as error:
            log.info(f"note: {error}")
