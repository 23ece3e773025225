"""Exporting a model as one ONNX file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detcli.api.loading import named_model
from detcli.api.options import SCORING_KEYS, as_overrides
from detcli.bench.models import Setting, measure
from detcli.config import DataConfig, Overrides, refuse_unused
from detcli.console import log
from detcli.data.demo import DEMO_SETS
from detcli.data.images import read_image
from detcli.data.prepare import read_labels, scoring_table
from detcli.data.read import Paths
from detcli.data.table import Table
from detcli.data.tiles import windows
from detcli.errors import UserError
from detcli.files import PathLike, write_file
from detcli.inference.onnx import OnnxDetector
from detcli.inference.predictor import Predictor
from detcli.inference.preprocess import Preprocessing
from detcli.metrics.scores import Metric
from detcli.overwriting import Output, check_output
from detcli.parallel import in_threads
from detcli.runtimes import exports

CALIBRATION_IMAGES = 64


@dataclass(frozen=True)
class Exported:
    """A written ONNX file. For int8, `forms` has the bytes and the setting of float and of int8."""

    file: Path
    compared: int  # the detections on which the float export agreed with PyTorch
    forms: list[tuple[int, Setting]]


def export(
    model: PathLike | None = None,
    *,
    out: PathLike | None = None,
    int8: bool = False,
    nms: bool = True,
    data: Paths | None = None,
    images: PathLike | None = None,
    size: int | None = None,
    overrides: Overrides = (),
) -> Exported:
    """Write a model as one ONNX file, after checking it against PyTorch on its training images.

    `out` is by default `model.onnx` or `model-int8.onnx`, beside the checkpoint.
    """
    if out is not None and Path(out).suffix.lower() != ".onnx":
        raise UserError(f"--out {out}: the file's name must end in .onnx.")
    refuse_unused(overrides, SCORING_KEYS)
    options = as_overrides(overrides, data=data, images=images, size=size)
    opened = named_model(model).configured(options)
    opened.require_native()
    if not exports.allowed(opened.card.config):
        raise UserError("train.device and train.precision have no effect on an export.")
    name = "model-int8.onnx" if int8 else "model.onnx"
    check_output(file := Path(out or Path(opened.name).with_name(name)).expanduser(), Output.EXPORT)
    card, source = opened.card, opened.card.config.data
    if not int8 and not all(path in DEMO_SETS or Path(path).exists() for path in source.paths):
        log.warning(f"note: {source.name} is gone, so the export is checked on generated images.")
        source = DataConfig()

    from detcli.deploy.export import CHECKED_IMAGES, Export

    dataset = read_labels(source, ("train", "val") if int8 else ("train",), source.rename)
    first = next(iter(dataset.splits.values()))
    count = CALIBRATION_IMAGES if int8 else CHECKED_IMAGES
    samples = calibration_images(first, card.preprocessing, count)
    made = Export(opened, samples, nms)
    content, forms = made.int8() if int8 else made.fp32, []
    if int8:
        table = scoring_table(source, None, card.held_out, with_images=True, dataset=dataset)
        Metric().explain(table)
        card = opened.with_nms(max_detections=card.config.model.nms.room_for(table.most_boxes)).card
        for precision, form in (("fp32", made.fp32), ("int8", content)):
            predictor = Predictor(OnnxDetector(form).using(card), card)
            forms.append((len(form), measure(predictor, table, "onnx", precision)))
    write_file(file, content)
    return Exported(file, made.compared, forms)


def calibration_images(
    table: Table, preprocessing: Preprocessing, count: int = CALIBRATION_IMAGES
) -> list[np.ndarray]:
    """Some of a table's images (H, W, 3), or tiles of them, at the model's size."""
    rng = np.random.default_rng(0)
    files = rng.permutation(table.files[table.files != ""])[:count]
    if not len(files):
        raise UserError(f"{table.sources[0]}: none of its images is found. Try --images.")

    def view(file: str, pick: float) -> np.ndarray:
        pixels, size = read_image(file, rule=preprocessing.rule)
        frames = windows(size, preprocessing.tile)
        x1, y1, x2, y2 = frames[int(pick * len(frames))]
        return preprocessing.resized(pixels[y1:y2, x1:x2])

    return list(in_threads(lambda pair: view(*pair), zip(files, rng.random(len(files)))))
