"""Exporting a model, to run without PyTorch."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from detcli import runtimes
from detcli.api.loading import Text, model_to_predict, named_model
from detcli.api.options import SCORING_KEYS, as_overrides, refuse_options
from detcli.bench.models import Setting, measure
from detcli.config import DataConfig, Overrides, load_config, refuse_unused
from detcli.console import log
from detcli.data.cache import ImageCache
from detcli.data.classes import model_to_table
from detcli.data.demo import DEMO_SETS
from detcli.data.images import read_image
from detcli.data.prepare import read_labels, scoring_table
from detcli.data.read import Paths
from detcli.data.table import Table
from detcli.data.tiles import windows
from detcli.deploy.formats import NCNN, ONNX, STATIC, Format, choose_format
from detcli.errors import UserError
from detcli.files import PathLike, write_file
from detcli.inference.exported import require
from detcli.inference.predictor import Predictor
from detcli.inference.preprocess import Preprocessing
from detcli.metrics.calibration import fit_calibration, outcomes
from detcli.metrics.scores import Metric
from detcli.parallel import in_threads
from detcli.runtimes import exports
from detcli.sources import InMemory, Model

CALIBRATION_IMAGES = 64
Shape = str | tuple[int, int]  # "640x384", or (width, height)


@dataclass(frozen=True)
class Exported:
    """A written export. For int8, `forms` has the bytes and the setting of float and of int8."""

    files: list[Path]
    compared: int  # the detections on which the float export agreed with PyTorch
    forms: list[tuple[int, Setting]]

    @property
    def file(self) -> Path:
        """The one that `--model` names."""
        return self.files[0]


def export(
    model: PathLike | None = None,
    *,
    out: PathLike | None = None,
    format: str | None = None,
    int8: bool = False,
    nms: bool = True,
    shape: Shape | None = None,
    score: float | None = None,
    text: Text | None = None,
    data: Paths | None = None,
    images: PathLike | None = None,
    size: int | None = None,
    overrides: Overrides = (),
) -> Exported:
    """Write a model in a `format`, after checking it against PyTorch on its training images.

    `format` is "onnx", "onnx-static", "openvino" or "ncnn"; by default, the one that `out` ends
    as. `out` is by default beside the checkpoint. `shape` fixes the input's width and height,
    `score` is the file's own threshold, and `text` the phrases for a model that takes them.
    """
    file = None if out is None else Path(out).expanduser()
    form = choose_format(format, file)
    file = file and _named_file(file, form)
    for package in form.packages:
        require(package, form.name)
    refuse_unused(overrides, SCORING_KEYS)
    fixed = None if shape is None else _parsed(shape, form, size)
    options = as_overrides(overrides, data=data, images=images, size=max(fixed) if fixed else size)
    opened = model_to_predict(model, text) if model or text else named_model(None)
    opened = opened.configured(options).for_export(fixed, score)
    _refuse_unfit(opened, form, int8)
    form.check_output(file := file or _default_file(opened, form, int8))
    if form is NCNN and opened.card.config.model.refine:
        opened = _without_refiner(opened).for_export(fixed, score)
    card, source = opened.card, opened.card.config.data
    if not int8 and not all(path in DEMO_SETS or Path(path).exists() for path in source.paths):
        log.warning(f"note: {source.name} is gone, so the export is checked on generated images.")
        source = DataConfig()
    if tile := card.preprocessing.tile:
        log.warning(f"note: an export does no tiling. Give it tiles of {tile} px, as predict does.")

    from detcli.deploy.export import CHECKED_IMAGES, Export

    dataset = read_labels(source, ("train", "val") if int8 else ("train",), source.rename)
    first = next(iter(dataset.splits.values()))
    count = CALIBRATION_IMAGES if int8 else CHECKED_IMAGES
    made = Export(opened, calibration_images(first, card.preprocessing, count), nms, form)
    built, forms = made.int8() if int8 else made.fp32, []
    if int8:
        table = scoring_table(source, None, card.held_out, with_images=True, dataset=dataset)
        Metric().explain(table)
        room = card.config.model.nms.room_for(table.most_boxes)
        card = Model(str(file), made.card).with_nms(max_detections=room).card
        for precision, (files, detector) in (("fp32", made.fp32), ("int8", built)):
            setting = measure(Predictor(detector.using(card), card), table, form.name, precision)
            forms.append((sum(map(len, files.values())), setting))
    paths = [file, *map(file.with_suffix, form.beside)]
    form.check_output(file)  # again, as the export took a while
    for path, content in reversed(list(zip(paths, built.files.values()))):
        write_file(path, content, own=True)
    return Exported(paths, made.compared, forms)


def _named_file(out: Path, form: Format) -> Path:
    """The file that `--out` means. A format of several files may also be given a folder."""
    if form.beside and (out.is_dir() or not out.suffix):
        return out / form.file
    if out.suffix.lower() != form.suffix:
        raise UserError(f"--out {out}: the name of an {form.name} file must end in {form.suffix}.")
    return out


def _default_file(model: Model, form: Format, int8: bool) -> Path:
    """Beside the checkpoint; for a model of the hub, in the working folder."""
    checkpoint = Path(model.name)
    folder = checkpoint.parent if checkpoint.is_file() else Path()
    return folder / (form.file.replace(".", "-int8.", 1) if int8 else form.file)


def _parsed(shape: Shape, form: Format, size: int | None) -> tuple[int, int]:
    """(width, height)."""
    if form is ONNX:
        raise UserError(
            f"An onnx file takes any shape. For a fixed one, add --format {STATIC.name}."
        )
    refuse_options("an export with --shape", size=size)
    text = shape if isinstance(shape, str) else "x".join(map(str, shape))
    if not (sides := re.fullmatch(r"([1-9]\d{0,4})[xX,]([1-9]\d{0,4})", text)):
        raise UserError(f"--shape {text}: expected a width and a height, such as 640x384.")
    return int(sides[1]), int(sides[2])


def _refuse_unfit(model: Model, form: Format, int8: bool) -> None:
    if not exports.allowed(model.card.config):
        raise UserError("train.device and train.precision have no effect on an export.")
    if not model.is_native and (int8 or form not in (ONNX, STATIC)):
        model.require_native()
    if int8 and form is NCNN:
        raise UserError("--int8 does not work for ncnn. Use its own tool, ncnn2int8, on the file.")


def _without_refiner(model: Model) -> Model:
    """ncnn has no top-k to pick the boxes to refine. A refiner also changes scores, so what is left
    is calibrated again, on `val`."""
    log.warning("note: ncnn cannot refine boxes, so the model is calibrated again without that.")
    network: Any = model.detector()
    network.refiner = None
    card = replace(model.card, config=load_config(None, {"model.refine": False}, model.card.config))
    table = scoring_table(card.config.data, None, card.held_out, with_images=True)
    model_to_table(card.classes, table)
    predictor = runtimes.in_torch(InMemory(model.name, card, network=network), "fp32")
    results = predictor.results(ImageCache(table, card.preprocessing.size))
    log.info(f"Without refinement, AP on val is {Metric().score(table, results).ap or 0:.3f}.")
    card = replace(card, calibration=fit_calibration(outcomes(table, results)))
    return InMemory(model.name, card, network=network)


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
