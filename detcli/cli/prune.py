"""`detcli prune`."""

from typer import Context, Option

import detcli
from detcli.cli import options
from detcli.cli.launch import command_start
from detcli.cli.train import end_run


def prune(
    context: Context,
    model: options.Model = None,
    flops: float = Option(0.6, metavar="SHARE", help="The share of FLOPs to keep."),
    data: options.Data = None,
    images: options.Images = None,
    out: options.RunFolder = None,
    epochs: options.Epochs = None,
    minutes: options.Minutes = None,
    device: options.Device = None,
    overrides: options.Settings = None,
) -> None:
    """Remove whole channels from a model, and fine-tune it into a new run.

    Example: detcli prune --model runs/yolo_af-demo --flops 0.6 --minutes 5
    """
    end_run(detcli.prune(**options.given(context), cache_export=True, started=command_start()))
