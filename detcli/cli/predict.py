"""`detcli predict`."""

import contextlib
import json as json_module
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import detcli
from detcli.cli import options
from detcli.cli.output import say
from detcli.errors import UserError


def predict(
    sources: Annotated[list[str], Argument(metavar="SOURCE...", help="Images, folders or globs.")],
    model: options.Model = None,
    score: Annotated[
        float | None,
        Option(
            metavar="T", min=0, max=1, help="The lowest score to keep. Default: that of best F1."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where to write. Default: a new folder under runs/."),
    ] = None,
    draw: Annotated[bool, Option(help="Save each image with its detections drawn.")] = True,
    config: options.ConfigFile = None,
    size: options.Size = None,
    device: options.Device = None,
    settings: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Find objects in images, and save drawn images and COCO-format results.

    Example: detcli predict photo.jpg 'more/*.png' --score 0.5
    """
    from detcli.console import log, progress
    from detcli.files import numbered
    from detcli.inference.card import RUNS
    from detcli.inference.sources import expand
    from detcli.report.predictions import PredictionFolder

    files = list(dict.fromkeys(map(str, expand(sources))))
    predictor = detcli.load(
        model, config=config, size=size, device=device, overrides=settings or ()
    )
    folder = PredictionFolder(out or numbered(RUNS / "predict"), predictor.card, files)
    unreadable: list[UserError] = []
    predictions = predictor.stream(files, score, on_error=unreadable.append)
    if json or not sys.stdout.isatty():  # else the printed lines show the progress
        predictions = iter(progress(predictions, total=len(files), unit="images"))
    number = 0
    with contextlib.closing(folder):
        for number, prediction in enumerate(predictions, start=1):
            folder.add(prediction)
            if draw:
                folder.draw(prediction)
            if json:  # piece by piece, so that memory stays flat
                print("[" if number == 1 else ",", json_module.dumps(prediction.to_json()))
                continue
            say(f"{prediction.file}: {len(prediction.labels)} found")
            for name, value, box in zip(prediction.labels, prediction.scores, prediction.boxes):
                say("  {}  {:.2f}  [{:.0f}, {:.0f}, {:.0f}, {:.0f}]".format(name, value, *box))
    if json:
        print("]" if number else "[]")
    if number:
        log.info(f"Saved {'drawn images and ' * draw}{folder.results.name} in {folder.path}")
    if unreadable:
        listing = "".join(f"\n  {error}" for error in unreadable)
        raise UserError(f"{len(unreadable)} of {len(files)} images could not be read:{listing}")
