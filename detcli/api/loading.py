"""Opening a model."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from detcli import limits
from detcli.api.options import RUNNING_KEYS, as_overrides
from detcli.config import Overrides, load_config, refuse_unused
from detcli.console import log
from detcli.deploy.shortcut import fastest_predictor, through_onnx
from detcli.engine.stored import Stored, open_stored
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.inference.card import RUNS, Card, newest_run
from detcli.inference.predictor import Predictor

COCO_MODEL, TEXT_MODEL = "hf:facebook/detr-resnet-50", "hf:google/owlvit-base-patch32"
EXPORT_SECONDS = 5  # yolo_af's takes under two
Text = str | Sequence[str]  # phrases, or one string of them with commas between


def load(
    model: PathLike | None = None,
    *,
    text: Text | None = None,
    config: PathLike | None = None,
    size: int | None = None,
    tile: int | None = None,
    device: str | None = None,
    overrides: Overrides = (),
) -> Predictor:
    """Open a run folder, checkpoint, `.onnx` file, `hf:OWNER/NAME` or hub model's folder.

    By default it is the newest run under `runs/`, or with no run a COCO-pretrained DETR. With
    `text`, the phrases to find, it is OWL-ViT.
    The `config` file, then `overrides` (dotted keys) and the other options go over its own config.
    """
    refuse_unused(overrides, RUNNING_KEYS)
    options = as_overrides(overrides, size=size, tile=tile, device=device)
    stored = open_model(model, text, or_pretrained=True)
    return fastest_predictor(stored, adjusted(stored.card, config, options))


def prepare_first_use(run: PathLike, seconds: float) -> None:
    """Cache the export of a run that took `seconds`, if its time limit leaves room.

    That is quick while torch is imported, and would else hold up the first `predict`.
    """
    stored = open_stored(run)
    minutes = stored.card.config.train.minutes
    if minutes is None or 60 * minutes - seconds > EXPORT_SECONDS:
        through_onnx(stored, adjusted(stored.card, None, ()))


def open_model(
    model: PathLike | None,
    text: Text | None = None,
    *,
    or_pretrained: bool = False,
    text_later: bool = False,
) -> Stored:
    """The model that `--model` and `--text` mean. With `text_later`, it may lack its phrases."""
    phrases = None if text is None else _phrases(text)
    if model is None and phrases:
        model = TEXT_MODEL
    elif model is None and or_pretrained and newest_run() is None:
        log.info(f"No run under {RUNS}/, so a detector of the 80 COCO classes is used.")
        model = COCO_MODEL
    stored = open_stored(model)
    log.info(f"Model: {stored.name}")
    if phrases and not stored.takes_text:
        raise UserError(
            f"{stored.name} has fixed classes, and takes no --text. Leave out --model to use "
            f"{TEXT_MODEL}."
        )
    if stored.takes_text and not (phrases or text_later):
        raise UserError(f'{stored.name} finds what you name. Add --text "red mug, laptop".')
    return replace(stored, card=stored.card.finding(phrases)) if phrases else stored


def adjusted(card: Card, config: PathLike | None, overrides: Overrides) -> Card:
    """The card with the user's settings. The device it was trained on is not carried over."""
    base = load_config(None, {"train.device": "auto", "train.precision": "auto"}, card.config)
    settings, own = load_config(config, overrides, base), card.config.model
    # Training fits anchors, bins and more to the data, so even its own config file may differ.
    parts = [
        [m.hub] if m.hub else [m.backbone.name, m.neck["type"], m.head["type"]]
        for m in (settings.model, own)
    ]
    if parts[0] != parts[1]:
        raise UserError(f"{config} describes another model than this one: {', '.join(parts[1])}.")
    settings.model = msgspec.structs.replace(own, nms=settings.model.nms)
    preprocessing = msgspec.structs.replace(card.preprocessing, tile=settings.data.tile)
    if settings.data.size != "auto":
        preprocessing = preprocessing.at(settings.data.size)
    return msgspec.structs.replace(card, config=settings, preprocessing=preprocessing)


def _phrases(text: Text) -> list[str]:
    parts = text.replace("\uff0c", ",").split(",") if isinstance(text, str) else text
    phrases = list(dict.fromkeys(filter(None, (" ".join(part.split()) for part in parts))))
    if not 0 < len(phrases) <= limits.PHRASES:
        raise UserError(
            f'--text takes from 1 to {limits.PHRASES:,} phrases, such as "red mug, laptop".'
        )
    return phrases
