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
    config: str | None = Argument(
        None, metavar="[CONFIG]", help="A file, a name or hf:OWNER/NAME. Default: accurate."
    ),
    data: options.Data = None,
    images: options.Images = None,
    out: options.RunFolder = None,
    epochs: options.Epochs = None,
    minutes: options.Minutes = None,
    budget_ms: float | None = Option(None, metavar="MS", help="The most time to predict an image."),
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

    Example: detcli train --data my_dataset --minutes 10
    """
    given = options.given(context, "devices")
    if needs_launch(devices):
        from detcli.api.training import prepare_launch

        folder = prepare_launch(devices, **given)
        launch(devices, *([] if out else ["--out", str(folder)]), restarts=RESTARTS)
    end_run(detcli.train(**given, cache_export=True, started=command_start()))


def end_run(run: "Run") -> None:
    """Show a finished run's score, and what to do next."""
    score, metrics = run.score, run.metrics
    say(
        f"val AP {figure(score.ap)}, AP50 {figure(score.ap50)}, in {metrics['seconds']:.0f} s; "
        f"{metrics['latency_ms']:.0f} ms an image in {metrics['runtime']}"
    )
    say(f"Report: {run.folder / 'report.html'}")
    say_command("Next", "detcli", "predict", run.example, "--model", run.folder)
