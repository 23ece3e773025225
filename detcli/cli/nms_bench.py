"""`detcli nms-bench`."""

from typing import Annotated

from typer import Argument, Option

from detcli.cli import options
from detcli.cli.output import figure, print_json, print_table, say
from detcli.errors import RunError, UserError


def nms_bench(
    config: Annotated[
        str | None, Argument(metavar="[CONFIG]", help="A config whose nms section to use.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="M", help="Sweep NMS settings over this model's candidates.")
    ] = None,
    data: options.Data = None,
    split: options.Split = None,
    most: Annotated[
        int | None,
        Option("--max-boxes", metavar="N", min=100, max=10**6, help="Default: 100,000."),
    ] = None,
    plot: options.Plot = None,
    settings: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Time NMS implementations, or tune a model's NMS.

    Example: detcli nms-bench --model runs/yolo_af-demo
    """
    import msgspec

    from detcli.api.nms import bench_nms, sweep_nms
    from detcli.console import command_line

    if model is None and (data or split):
        raise UserError("--data and --split belong to --model. Without it, boxes are generated.")
    if model is not None and most:
        raise UserError("--max-boxes belongs to generated boxes, and has no effect with --model.")
    if model is not None:
        trials = sweep_nms(
            model, data=data, split=split, config=config, overrides=settings or (), plot=plot
        )
        if json:
            return print_json(msgspec.to_builtins(trials))
        rows = [(t.setting, figure(t.ap), figure(t.ap50), f"{t.ms:.3f}") for t in trials]
        print_table(("model.nms", "AP", "AP50", "ms per image"), rows)
        best = max(trials, key=lambda trial: trial.ap or 0)
        return say(f"\nBest AP: {command_line('--set', f'model.nms={best.setting}')}")
    cases = bench_nms(config, most=most or 100_000, overrides=settings or (), plot=plot)
    if json:
        print_json(msgspec.to_builtins(cases))
    else:
        names = list(dict.fromkeys(name for case in cases for name in case.ms))
        table = [
            (
                *(case.layout, case.classes, f"{case.boxes:,}", f"{case.kept:,}"),
                *(
                    f"{case.ms[n]:.4g}{'*' * (not case.agree[n])}" if n in case.ms else ""
                    for n in names
                ),
                f"{case.speedup:.1f}x" if case.speedup else "",
            )
            for case in cases
        ]
        print_table(("layout", "classes", "boxes", "kept", *names, "lead"), table)
        say(
            "\nMilliseconds. Blank: too slow to wait for. *: keeps other boxes than the first peer."
        )
    if not all(case.agree["detcli"] for case in cases):
        raise RunError("detcli's NMS did not keep the same boxes as the reference.")
