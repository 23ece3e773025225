"""`detcli prune`."""

from typing import Annotated

from typer import Option

import detcli
from detcli.cli import options
from detcli.cli.train import end_run


def prune(
    model: options.Model = None,
    flops: Annotated[float, Option(metavar="SHARE", help="The share of FLOPs to keep.")] = 0.6,
    data: options.Data = None,
    images: options.Images = None,
    out: options.RunFolder = None,
    epochs: options.Epochs = None,
    minutes: options.Minutes = None,
    device: options.Device = None,
    settings: options.Settings = None,
) -> None:
    """Remove whole channels from a model, and fine-tune it into a new run.

    Example: detcli prune --model runs/yolo_af-demo --flops 0.6 --minutes 5
    """
    run = detcli.prune(
        model,
        flops=flops,
        data=data,
        images=images,
        out=out,
        epochs=epochs,
        minutes=minutes,
        device=device,
        overrides=settings or (),
        started=detcli.IMPORTED_AT,
    )
    end_run(run)
