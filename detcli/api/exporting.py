"""Exporting a model as one ONNX file."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from detcli.api.loading import adjusted, open_model
from detcli.api.options import SCORING_KEYS, as_overrides
from detcli.api.scoring import with_data
from detcli.bench.models import Setting, measure
from detcli.config import Overrides, refuse_unused
from detcli.console import log
from detcli.data.demo import DEMO_SETS
from detcli.data.images import read_image
from detcli.data.prepare import scoring_table
from detcli.data.read import read_dataset
from detcli.data.tiles import windows
from detcli.errors import UserError
from detcli.files import PathLike, write_file
from detcli.inference.card import Card
from detcli.inference.predictor import Predictor
from detcli.inference.runtime import OnnxDetector
from detcli.overwriting import Output, check_output
from detcli.parallel import in_threads

CALIBRATION_IMAGES = 64
ON_CPU = {(device, precision) for device in ("auto", "cpu") for precision in ("auto", "fp32")}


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
    data: PathLike | None = None,
    images: PathLike | None = None,
    size: int | None = None,
    overrides: Overrides = (),
) -> Exported:
    """Write a model as one ONNX file, after checking it against PyTorch on its training images.

    `out` is by default `model.onnx` or `model-int8.onnx`, beside the checkpoint.
    """
    if out is not None and Path(out).suffix.lower() != ".onnx":
        raise UserError(f"--out {out}: the file's name must end in .onnx.")
    stored = open_model(model, text_later=True)
    stored.require_native()
    name = "model-int8.onnx" if int8 else "model.onnx"
    file = Path(out or Path(stored.name).with_name(name)).expanduser()
    check_output(file, Output.EXPORT)
    refuse_unused(overrides, SCORING_KEYS)
    options = as_overrides(overrides, data=data, images=images, size=size)
    card = with_data(stored, adjusted(stored.card, None, options), options)
    if (card.config.train.device, card.config.train.precision) not in ON_CPU:
        raise UserError("train.device and train.precision have no effect on an export.")
    source = card.config.data
    if not int8 and source.path not in DEMO_SETS and not Path(source.path).exists():
        log.warning(f"note: {source.path} is gone, so the export is checked on generated images.")
        source.path, source.images = "demo", None

    from detcli.deploy.export import CHECKED_IMAGES, Export

    count = CALIBRATION_IMAGES if int8 else CHECKED_IMAGES
    made = Export(stored, card, calibration_images(card, count), nms)
    forms, contents = [], {"fp32": made.float} | ({"int8": made.int8()} if int8 else {})
    if int8:
        table = scoring_table(source, None, card.held_out, True, source.rename)
        for name, content in contents.items():
            predictor = Predictor(OnnxDetector(content), card)
            forms.append((len(content), measure(predictor, table, "onnx", name)))
    write_file(file, contents["int8" if int8 else "fp32"])
    return Exported(file, made.compared, forms)


def calibration_images(card: Card, count: int = CALIBRATION_IMAGES) -> list[np.ndarray]:
    """Some of the card's training images, or tiles of them, at its size."""
    data, rng = card.config.data, np.random.default_rng(0)
    table = next(iter(read_dataset(data.path, data.images, ("train",)).splits.values()))
    files = rng.permutation(table.files[table.files != ""])[:count]
    if not len(files):
        raise UserError(f"{data.path}: none of its images is found. Try --images.")

    def view(file: str, pick: float) -> np.ndarray:
        pixels, size = read_image(file)
        frames = windows(size, card.preprocessing.tile)
        x1, y1, x2, y2 = frames[int(pick * len(frames))]
        return card.preprocessing.resized(pixels[y1:y2, x1:x2])

    return list(in_threads(lambda pair: view(*pair), zip(files, rng.random(len(files)))))
