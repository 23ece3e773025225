"""`detcli cross-validate`."""

from pathlib import Path

from typer import Argument, Context, Option

import detcli
from detcli.cli import options
from detcli.cli.launch import command_start
from detcli.cli.output import figure, print_json, say


def cross_validate(
    context: Context,
    config: str | None = Argument(None, metavar="CONFIG", help="As for train."),
    data: options.Data = None,
    images: options.Images = None,
    folds: int = Option(5, metavar="K", help="The models to train."),
    out: options.RunFolder = None,
    epochs: options.Epochs = None,
    minutes: options.Minutes = None,
    size: options.Size = None,
    tile: options.Tile = None,
    seed: int | None = Option(None, metavar="N", help="The random seed. The folds stay the same."),
    device: options.Device = None,
    overrides: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Score a small dataset on all its images, each by a model that has not seen it.

    Example: detcli cross-validate yolo_af --data my_dataset --minutes 10
    """
    found = detcli.cross_validate(**options.given(context), started=command_start())
    if json:
        return print_json(found)
    say(f"Pooled over {found.images:,} images, in {found.seconds:.0f} s:")
    for name, value, span in (
        ("AP", found.ap, found.ap_interval),
        ("AP50", found.ap50, found.ap50_interval),
    ):
        doubt = "{:.3f} to {:.3f}".format(*span) if span else "too few images to tell"
        say(f"  {name} {figure(value)} (95% range: {doubt})")
    say(f"AP of each fold: {', '.join(map(figure, found.folds))}")
    say(f"Report: {Path(found.folder, 'report.html')}")
