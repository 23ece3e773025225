"""`detcli nms-bench`."""

from typing import Any

from typer import Argument, Context, Option

from detcli.cli import options
from detcli.cli.output import figure, print_json, print_table, say, say_command
from detcli.errors import RunError, UserError


def nms_bench(
    context: Context,
    config: str | None = Argument(
        None, metavar="[CONFIG]", help="A config whose nms section to use."
    ),
    model: str | None = Option(
        None, metavar="M", help="Sweep NMS settings over this model's candidates."
    ),
    data: options.Data = None,
    split: options.Split = None,
    most: int | None = Option(
        None, "--max-boxes", metavar="N", min=100, max=10**6, help="Default: 100,000."
    ),
    plot: options.Plot = None,
    overrides: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Time NMS implementations, or tune a model's NMS.

    Example: detcli nms-bench --model runs/yolo_af-demo
    """
    from detcli.api.nms import bench_nms, sweep_nms

    if model is None and (data or split):
        raise UserError("--data and --split belong to --model. Without it, boxes are generated.")
    if model is not None and most:
        raise UserError("--max-boxes belongs to generated boxes, and has no effect with --model.")
    if model is not None:
        trials = sweep_nms(**options.given(context))
        if json:
            return print_json(trials)
        rows = [(t.setting, figure(t.ap), figure(t.ap50), f"{t.ms:.3f}") for t in trials]
        print_table(("model.nms", "AP", "AP50", "ms per image"), rows)
        best = max(trials, key=lambda trial: trial.ap or 0)
        return say_command("\nBest AP", "--set", f"model.nms={best.setting}")
    cases = bench_nms(**options.given(context))
    if json:
        print_json(cases)
    else:
        _print_cases(cases)
    if not all(case.agree["detcli"] for case in cases):
        raise RunError("detcli's NMS did not keep the same boxes as the reference.")


def _print_cases(cases: list[Any]) -> None:
    names, rows = list(dict.fromkeys(name for case in cases for name in case.ms)), []
    for case in cases:
        times = {name: f"{ms:.4g}{'' if case.agree[name] else '*'}" for name, ms in case.ms.items()}
        sizes = (case.layout, case.classes, f"{case.boxes:,}", f"{case.kept:,}")
        lead = f"{case.speedup:.1f}x" if case.speedup else ""
        rows.append((*sizes, *(times.get(name, "") for name in names), lead))
    print_table(("layout", "classes", "boxes", "kept", *names, "lead"), rows)
    say("\nMilliseconds. Blank: too slow to wait for. *: keeps other boxes than the first peer.")
