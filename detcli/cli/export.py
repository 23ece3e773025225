"""`detcli export`."""

from typer import Context, Option

import detcli
from detcli.cli import options
from detcli.cli.output import figure, print_table, say, say_command


def export(
    context: Context,
    model: options.Model = None,
    out: str | None = Option(
        None, metavar="FILE", help="An .onnx, .xml or .param. Default: beside the checkpoint."
    ),
    format: str | None = Option(
        None, metavar="F", help="onnx, onnx-static, openvino or ncnn. Default: as --out ends."
    ),
    int8: bool = Option(False, "--int8", help="Quantise, and show what that costs."),
    nms: bool = Option(True, help="Put NMS inside the file, unless its shape is fixed."),
    shape: str | None = Option(None, metavar="WxH", help="Fix the input's width and height."),
    score: options.Score = None,
    text: options.Text = None,
    data: options.Data = None,
    images: options.Images = None,
    size: options.Size = None,
    overrides: options.Settings = None,
) -> None:
    """Write a model for ONNX Runtime, TensorRT, OpenVINO or ncnn, checked against PyTorch.

    Example: detcli export --model runs/yolo_af-demo --int8 --out detector.onnx
    """
    done = detcli.export(**options.given(context))
    say(f"In float, the export agrees with PyTorch on {done.compared} detections.")
    if done.forms:
        rows = [
            (s.precision, f"{length / 1e6:.1f}", f"{s.model_ms:.1f}", figure(s.ap), figure(s.ap50))
            for length, s in done.forms
        ]
        print_table(("", "size, MB", "latency, ms", "AP", "AP50"), rows)
    length = sum(file.stat().st_size for file in done.files)
    say(f"Wrote {', '.join(map(str, done.files))} ({length / 1e6:.1f} MB).")
    say_command("Next", "detcli", "predict", "IMAGE", "--model", done.file)
