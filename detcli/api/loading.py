"""Opening a model."""

from collections.abc import Sequence
from functools import cache, partial

from detcli import limits, runtimes
from detcli.api.options import RUNNING_KEYS, as_overrides
from detcli.api.validated import validated_fronts
from detcli.config import Overrides, refuse_unused
from detcli.console import log
from detcli.errors import UserError
from detcli.files import RUNS, PathLike
from detcli.inference.predictor import Predictor
from detcli.sources import Model, newest_run, open_model

COCO_MODEL, TEXT_MODEL = "hf:facebook/detr-resnet-50", "hf:google/owlvit-base-patch32"
Text = str | Sequence[str]  # phrases, or one string of them with commas between


def load(
    model: PathLike | None = None,
    *,
    text: Text | None = None,
    config: PathLike | None = None,
    size: int | None = None,
    tile: int | None = None,
    device: str | None = None,
    runtime: str = "auto",
    overrides: Overrides = (),
) -> Predictor:
    """Open a run folder, checkpoint, `.onnx` file, `hf:OWNER/NAME` or hub model's folder.

    By default it is the newest run under `runs/`, or with no run a COCO-pretrained DETR. With
    `text`, the phrases to find, it is OWL-ViT. `runtime` is "torch", "onnx" or "openvino"; by
    default the fastest that is installed. The `config` file, and then `overrides` (dotted keys)
    and the options, go over its own config.
    """
    refuse_unused(overrides, RUNNING_KEYS)
    options = as_overrides(overrides, size=size, tile=tile, device=device)
    stored = model_to_predict(model, text)
    configured = stored.configured(options, config)
    predictor = runtimes.start(configured, runtime)
    predictor.fronts = cache(partial(validated_fronts, stored, configured.card))
    return predictor


def named_model(name: PathLike | None) -> Model:
    """The model that `--model` means, which the user is told."""
    model = open_model(name)
    log.info(f"Model: {model.name}")
    return model


def model_to_predict(name: PathLike | None, text: Text | None) -> Model:
    """The model that `--model` and `--text` mean. With neither and no run, a pretrained one."""
    phrases = None if text is None else _phrases(text)
    if name is None and phrases:
        name = TEXT_MODEL
    elif name is None and newest_run() is None:
        log.info(f"No run under {RUNS}/, so a detector of the 80 COCO classes is used.")
        name = COCO_MODEL
    model = named_model(name)
    if name is None and model.card.config.data.path == "demo":
        log.warning(
            "note: this run was trained on the demo set. It knows only generated shapes "
            f"({', '.join(model.card.classes)}), and nothing that is in a real photo. For everyday "
            f"objects, add --model {COCO_MODEL}; for your own, run detcli train --data PATH."
        )
    if phrases and not model.takes_text:
        raise UserError(
            f"{model.name} has fixed classes, and takes no --text. Leave out --model to use "
            f"{TEXT_MODEL}."
        )
    if model.takes_text and not phrases:
        raise UserError(f'{model.name} finds what you name. Add --text "red mug, laptop".')
    return model.finding(phrases) if phrases else model


def _phrases(text: Text) -> list[str]:
    parts = text.replace("\uff0c", ",").split(",") if isinstance(text, str) else text
    phrases = list(dict.fromkeys(filter(None, (" ".join(part.split()) for part in parts))))
    if not 0 < len(phrases) <= limits.PHRASES:
        raise UserError(
            f'--text takes from 1 to {limits.PHRASES:,} phrases, such as "red mug, laptop".'
        )
    return phrases
