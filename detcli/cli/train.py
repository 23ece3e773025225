"""`detcli train`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import detcli
from detcli.cli import options
from detcli.cli.launch import command_start, launch, needs_launch
from detcli.cli.output import figure, say

if TYPE_CHECKING:
    from detcli.engine.outputs import Run

RESTARTS = 3


def train(
    config: Annotated[
        str, Argument(metavar="CONFIG", help="A YAML file, a bundled config, or hf:OWNER/NAME.")
    ] = "yolo_af",
    data: options.Data = None,
    images: options.Images = None,
    out: options.RunFolder = None,
    epochs: options.Epochs = None,
    minutes: options.Minutes = None,
    size: options.Size = None,
    tile: options.Tile = None,
    seed: Annotated[int | None, Option(metavar="N", help="The random seed.")] = None,
    device: options.Device = None,
    devices: options.Devices = 1,
    start_from: Annotated[
        str | None, Option("--from", metavar="M", help="Fine-tune this run or hub model.")
    ] = None,
    teacher: Annotated[
        str | None, Option(metavar="M", help="Learn from this run or hub model too.")
    ] = None,
    unlabelled: Annotated[
        str | None, Option(metavar="DIR", help="More images, for the teacher to label.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the run in --out.")] = False,
    settings: options.Settings = None,
) -> None:
    """Train a detector, and write its run folder.

    Example: detcli train yolo_af --data my_dataset --minutes 5
    """
    if needs_launch(devices):
        from detcli.api.options import as_overrides
        from detcli.api.training import prepare_launch

        asked = as_overrides(settings or (), data=data, images=images, start_from=start_from)
        folder = prepare_launch(config, asked, device, devices, out, resume, overwrite)
        launch(devices, *([] if out else ["--out", str(folder)]), restarts=RESTARTS)
    run = detcli.train(
        config,
        data=data,
        images=images,
        out=out,
        epochs=epochs,
        minutes=minutes,
        size=size,
        seed=seed,
        device=device,
        tile=tile,
        start_from=start_from,
        teacher=teacher,
        unlabelled=unlabelled,
        resume=resume,
        overwrite=overwrite,
        overrides=settings or (),
        started=command_start(),
    )
    end_run(run)


def end_run(run: "Run") -> None:
    """Get a finished run ready to predict, and show its score and what to do next."""
    from detcli.api.loading import prepare_first_use
    from detcli.console import command_line
    from detcli.engine.group import launched

    score, seconds = run.score, run.metrics["seconds"] or 0
    if launched().leads:
        prepare_first_use(run.folder, seconds)
    say(f"val AP {figure(score.ap)}, AP50 {figure(score.ap50)}, in {seconds:.0f} s")
    say(f"Report: {run.folder / 'report.html'}")
    say(f"Next: {command_line('detcli', 'predict', run.example, '--model', run.folder)}")
