"""`detcli train`."""

from typing import TYPE_CHECKING

from typer import Argument, Context, Option

import detcli
from detcli.cli import options
from detcli.cli.launch import command_start, launch, needs_launch
from detcli.cli.output import figure, say, say_command

if TYPE_CHECKING:
    from detcli.engine.outputs import Run

RESTARTS = 3


def train(
    context: Context,
    config: str = Argument("yolo_af", metavar="CONFIG", help="A file, a name or hf:OWNER/NAME."),
    data: options.Data = None,
    images: options.Images = None,
    out: options.RunFolder = None,
    epochs: options.Epochs = None,
    minutes: options.Minutes = None,
    size: options.Size = None,
    tile: options.Tile = None,
    seed: int | None = Option(None, metavar="N", help="The random seed."),
    device: options.Device = None,
    devices: options.Devices = 1,
    start_from: str | None = Option(None, "--from", metavar="M", help="A model to fine-tune."),
    teacher: str | None = Option(None, metavar="M", help="Distil this run or hub model."),
    unlabelled: str | None = Option(None, metavar="DIR", help="Images to pseudo-label."),
    resume: bool = Option(False, "--resume", help="Go on with the run in --out."),
    overwrite: bool = Option(False, "--overwrite", help="Replace the run in --out."),
    overrides: options.Settings = None,
) -> None:
    """Train a detector, and write its run folder.

    Example: detcli train yolo_af --data my_dataset --minutes 5
    """
    given = options.given(context, "devices")
    if needs_launch(devices):
        from detcli.api.training import prepare_launch

        folder = prepare_launch(devices, **given)
        launch(devices, *([] if out else ["--out", str(folder)]), restarts=RESTARTS)
    end_run(detcli.train(**given, cache_export=True, started=command_start()))


def end_run(run: "Run") -> None:
    """Show a finished run's score, and what to do next."""
    score, seconds = run.score, run.metrics["seconds"] or 0
    say(f"val AP {figure(score.ap)}, AP50 {figure(score.ap50)}, in {seconds:.0f} s")
    say(f"Report: {run.folder / 'report.html'}")
    say_command("Next", "detcli", "predict", run.example, "--model", run.folder)
