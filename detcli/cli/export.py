"""`detcli export`."""

from typing import Annotated

from typer import Option

import detcli
from detcli.cli import options
from detcli.cli.output import figure, print_table, say


def export(
    model: options.Model = None,
    out: Annotated[
        str | None, Option(metavar="FILE.onnx", help="Default: model.onnx, beside the checkpoint.")
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Quantise, and show what that costs.")] = False,
    nms: Annotated[bool, Option(help="Put NMS inside the file.")] = True,
    data: options.Data = None,
    images: options.Images = None,
    size: options.Size = None,
    settings: options.Settings = None,
) -> None:
    """Write a model as one ONNX file, checked against PyTorch.

    Example: detcli export --model runs/yolo_af-demo --int8 --out detector.onnx
    """
    from detcli.console import command_line

    done = detcli.export(
        model,
        out=out,
        int8=int8,
        nms=nms,
        data=data,
        images=images,
        size=size,
        overrides=settings or (),
    )
    say(f"In float, the export agrees with PyTorch on {done.compared} detections.")
    if done.forms:
        rows = [
            (s.precision, f"{length / 1e6:.1f}", f"{s.model_ms:.1f}", figure(s.ap), figure(s.ap50))
            for length, s in done.forms
        ]
        print_table(("", "size, MB", "latency, ms", "AP", "AP50"), rows)
    say(f"Wrote {done.file} ({done.file.stat().st_size / 1e6:.1f} MB).")
    say(f"Next: {command_line('detcli', 'predict', 'IMAGE', '--model', done.file)}")
