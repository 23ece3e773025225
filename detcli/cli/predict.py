"""`detcli predict`."""

import itertools
from collections.abc import Callable
from json import dumps
from typing import TYPE_CHECKING

from typer import Argument, Context, Option

import detcli
from detcli.cli import options
from detcli.cli.output import say
from detcli.errors import RunError, UserError

if TYPE_CHECKING:
    from detcli.inference.detections import Prediction


def predict(
    context: Context,
    sources: list[str] = Argument(
        ..., metavar="SOURCE...", help="Images, folders, globs, videos or a camera's index."
    ),
    model: options.Model = None,
    score: options.Score = None,
    text: options.Text = None,
    tile: options.Tile = None,
    out: str | None = Option(
        None, metavar="DIR", help="Where to write. Default: a new folder under runs/."
    ),
    draw: bool = Option(True, help="Save each image or video with its boxes drawn."),
    config: options.ConfigFile = None,
    size: options.Size = None,
    device: options.Device = None,
    runtime: options.Runtime = None,
    overrides: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Find objects in images and videos, and save them drawn, with the results.

    With no model and no run, it finds the 80 COCO classes, or the phrases of --text.

    Example: detcli predict photo.jpg 'more/*.png' clip.mp4 --score 0.5
    """
    done = detcli.predict(**options.given(context), callback=_json_printer() if json else _show)
    if json:
        print("]" if done.count else "[]")
    if done.unreadable:
        listing = "".join(f"\n  {error}" for error in done.unreadable)
        raise UserError(f"{len(done.unreadable)} of the inputs could not be read:{listing}")
    if done.stopped:
        raise RunError(f"Stopped after {done.count:,} images. What was saved is whole.")


def _json_printer() -> Callable[["Prediction"], None]:
    """Prints a JSON list entry by entry, so that memory stays flat."""
    marks = itertools.chain("[", itertools.repeat(","))
    return lambda prediction: print(next(marks), dumps(prediction.to_json()))


def _show(prediction: "Prediction") -> None:
    if prediction.frame is not None:
        return
    lines = [f"{prediction.file}: {len(prediction.labels)} found"]
    for name, value, box in zip(prediction.labels, prediction.scores, prediction.boxes.tolist()):
        lines.append("  {}  {:.2f}  [{:.0f}, {:.0f}, {:.0f}, {:.0f}]".format(name, value, *box))
    say("\n".join(lines))
