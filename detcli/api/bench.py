"""Measuring a model's AP against its latency."""

from collections.abc import Iterator, Sequence

import msgspec

from detcli.api.exporting import calibration_images
from detcli.api.options import as_overrides
from detcli.api.scoring import model_and_table
from detcli.bench.figures import save_plot, trade_off_figure
from detcli.bench.models import Setting, measure
from detcli.config import Overrides, load_config
from detcli.console import log, progress
from detcli.engine.stored import Stored
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.inference.card import Card
from detcli.inference.predictor import Predictor
from detcli.inference.runtime import OnnxDetector
from detcli.overwriting import Output, check_output

SHARES = (0.6, 0.8, 1.0, 1.25)  # of the model's own size


def bench_model(
    model: PathLike | None = None,
    *,
    data: PathLike | None = None,
    images: PathLike | None = None,
    split: str | None = None,
    sizes: Sequence[int] = (),
    device: str | None = None,
    overrides: Overrides = (),
    plot: PathLike | None = None,
) -> list[Setting]:
    """Score and time a model at several `sizes`, in each runtime and precision that it has."""
    options = as_overrides(overrides, data=data, images=images, device=device)
    stored, card, table, _ = model_and_table(model, split, None, options)
    if card.preprocessing.tile:
        raise UserError("bench times whole images. Add --set data.tile=0.")
    if plot is not None:
        check_output(plot, Output.PICTURE, table.files)
    own = card.preprocessing.size
    sizes = sorted(
        set(sizes) or {own if s == 1 else max(32 * round(own * s / 32), 32) for s in SHARES}
    )
    for size in sizes:
        load_config(None, {"data.size": size})  # refuses a size out of range
    card.config.model.nms.make_room(table.most_boxes)
    settings = []
    for runtime, precision, predictor in _ways(stored, card):
        for size in progress(sizes, desc=f"{runtime} {precision}"):
            resized = card.preprocessing if size == own else card.preprocessing.at(size)
            predictor.card = msgspec.structs.replace(card, preprocessing=resized)
            settings.append(measure(predictor, table, runtime, precision))
    save_plot(trade_off_figure(settings), plot, "bench.png")
    return settings


def _ways(stored: Stored, card: Card) -> Iterator[tuple[str, str, Predictor]]:
    """Each runtime and precision, with its predictor."""
    predictor = stored.predictor(card)
    if stored.kind == "onnx":
        yield "onnx", "as exported", predictor
        return

    import torch

    from detcli.deploy.export import Export
    from detcli.engine.device import PRECISIONS
    from detcli.models.detector import Detector

    detector = predictor.detector
    assert isinstance(detector, Detector)
    for name, precision in PRECISIONS.items():
        if precision in (torch.float32, detector.precision):
            detector.precision, before = precision, detector.precision
            yield f"torch {detector.device.type}", name, predictor
            detector.precision = before
    if card.hub is None:
        export = Export(stored, card, calibration_images(card), nms=True)
        yield "onnx", "fp32", Predictor(OnnxDetector(export.float), card)
        try:
            yield "onnx", "int8", Predictor(OnnxDetector(export.int8()), card)
        except UserError as error:
            log.info(f"note: {error}")
