"""`detcli bench`."""

from typer import Context, Option

import detcli
from detcli.cli import options
from detcli.cli.output import figure, print_json, print_table, say


def bench(
    context: Context,
    model: options.Model = None,
    data: options.Data = None,
    images: options.Images = None,
    split: options.Split = None,
    sizes: list[int] | None = Option(
        None, "--size", metavar="PX", help="A size to try; repeat it. Default: four near its own."
    ),
    budget_ms: float | None = Option(
        None, metavar="MS", min=0, help="Name the best setting within this time."
    ),
    plot: options.Plot = None,
    device: options.Device = None,
    overrides: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Measure AP against latency, over image sizes, runtimes and precisions.

    Example: detcli bench --model runs/yolo_af-demo --budget-ms 10
    """
    from detcli.bench.models import best_within

    found = detcli.bench_model(**options.given(context, "budget_ms"))
    best = None if budget_ms is None else best_within(found, budget_ms)
    if json:
        return print_json({"settings": found, "best": best})
    rows = [
        (
            *(s.runtime, s.precision, s.size, figure(s.ap), figure(s.ap50)),
            *(f"{ms:.1f}" for ms in (s.decode_ms, s.model_ms, s.nms_ms, s.total_ms)),
        )
        for s in found
    ]
    header = ("runtime", "precision", "size", "AP", "AP50", "decode", "model", "NMS", "total")
    print_table(header, rows, left=2)
    say("\nMilliseconds per image, one at a time.")
    if best is not None:
        way = f"{best.runtime} {best.precision} at size {best.size}"
        say(f"Best within {budget_ms:g} ms: {way}, AP {figure(best.ap)} in {best.total_ms:.1f} ms.")
    elif budget_ms is not None:
        say(f"Nothing fits {budget_ms:g} ms. Try a smaller --size, or `detcli prune`.")
