"""`detcli predict`."""

import itertools
import os
from collections.abc import Callable
from json import dumps
from typing import TYPE_CHECKING

from typer import Argument, Context, Option

import detcli
from detcli.cli import options
from detcli.cli.output import print_table, say
from detcli.errors import RunError, UserError

if TYPE_CHECKING:
    from detcli.api.predicting import Predicted
    from detcli.inference.detections import Prediction


def predict(
    context: Context,
    sources: list[str] = Argument(
        ...,
        metavar="SOURCE...",
        help="Images, folders, globs, videos, a stream's URL or a camera's index.",
    ),
    model: options.Model = None,
    score: options.Score = None,
    recall: float | None = Option(
        None, metavar="R", help="Pick each class's threshold for this recall on validation."
    ),
    precision: float | None = Option(None, metavar="P", help="Or for this precision."),
    classes: str | None = Option(None, metavar="A,B", help="Keep only these classes."),
    text: options.Text = None,
    tile: options.Tile = None,
    every: int | None = Option(None, metavar="N", min=1, help="Use every Nth frame of a video."),
    track: bool = Option(False, "--track", help="Give each object in a video a lasting id."),
    lines: list[str] | None = Option(
        None, "--line", metavar="X1,Y1,X2,Y2", help="Count what crosses this line. Repeatable."
    ),
    zones: list[str] | None = Option(
        None, "--zone", metavar="X1,Y1,...", help="Count what enters this polygon. Repeatable."
    ),
    save: str | None = Option(
        None, metavar="KIND,...", help="Any of drawn, crops, csv, yolo and coco. Default: drawn."
    ),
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
    """Find, track and count objects in images and videos, and save the results.

    With no model and no run, it finds the 80 COCO classes, or the phrases of --text.

    Example: detcli predict photo.jpg 'more/*.png' clip.mp4 --score 0.5

    Example: detcli predict street.mp4 --classes person --line 400,0,400,576
    """
    done = detcli.predict(**options.given(context), callback=_json_printer() if json else _show)
    if json:
        print("]" if done.count else "[]")
    elif done.count > 1 or done.counts or any(map(os.path.isdir, sources)):
        _summarise(done)
    if done.unreadable:
        listing = "".join(f"\n  {error}" for error in done.unreadable)
        raise UserError(f"{len(done.unreadable)} of the inputs could not be read:{listing}")
    if done.stopped:
        raise RunError(f"Stopped after {done.count:,} images. What was saved is whole.")


def _summarise(done: "Predicted") -> None:
    say(f"\nImages and frames: {done.count:,}")
    columns = {"detections": done.detections, "images": done.images}
    if done.tracks:
        columns["tracks"] = done.tracks
    names = sorted(done.detections, key=done.detections.__getitem__, reverse=True)
    rows = [(name, *(f"{column[name]:,}" for column in columns.values())) for name in names]
    print_table(("class", *columns), rows or [("none found",)])
    if done.counts:
        say("")
        print_table(("source", "place", "class", "direction", "count"), done.counts, left=4)


def _json_printer() -> Callable[["Prediction"], None]:
    """Prints a JSON list entry by entry, so that memory stays flat."""
    marks = itertools.chain("[", itertools.repeat(","))
    return lambda prediction: print(next(marks), dumps(prediction.to_json()), flush=True)


def _show(prediction: "Prediction") -> None:
    if prediction.frame is not None:
        return
    lines = [f"{prediction.file}: {len(prediction.labels)} found"]
    for name, value, box in zip(prediction.labels, prediction.scores, prediction.boxes.tolist()):
        lines.append("  {}  {:.2f}  [{:.0f}, {:.0f}, {:.0f}, {:.0f}]".format(name, value, *box))
    say("\n".join(lines))
