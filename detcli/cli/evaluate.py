"""`detcli eval`."""

from typer import Context, Option

import detcli
from detcli.cli import options
from detcli.cli.launch import launch, needs_launch
from detcli.cli.output import figure, print_json, print_table, say
from detcli.errors import UserError


def evaluate(
    context: Context,
    model: options.Model = None,
    results: str | None = Option(None, metavar="FILE", help="COCO results to score."),
    data: options.Data = None,
    images: options.Images = None,
    split: options.Split = None,
    score: float | None = Option(None, metavar="T", help="Also give precision and recall at it."),
    metric: str = Option("coco", metavar="NAME", help="coco, coco-fast, ap50 or voc07."),
    iou: float | None = Option(None, metavar="T", help="For ap50 and voc07. Default: 0.5."),
    max_dets: int | None = Option(None, metavar="N", help="The cap per image and class."),
    inclusive: bool = Option(False, "--inclusive", help="Count pixels as the VOC devkit does."),
    image_ids: options.ImageIds = None,
    category_ids: options.CategoryIds = None,
    out: str | None = Option(None, metavar="FILE.json", help="Where to write COCO results."),
    report: str | None = Option(None, metavar="FILE.html", help="Write the report."),
    config: options.ConfigFile = None,
    size: options.Size = None,
    tile: options.Tile = None,
    device: options.Device = None,
    runtime: options.Runtime = None,
    devices: options.Devices = 1,
    overrides: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Score a model, or any tool's results, against labels.

    With the COCO metrics, AP is mAP@[.5:.95], called AP as in COCO.

    Example: detcli eval --model runs/yolo_af-demo --report report.html
    """
    if results is not None and devices > 1:
        raise UserError("--devices has no effect on a results file. Leave it out.")
    if needs_launch(devices):
        launch(devices)

    from detcli.metrics.scores import STAT_NAMES
    from detcli.metrics.thresholds import total

    found = detcli.evaluate(**options.given(context, "devices", "out"), out=out or True)
    if json:
        return print_json(found.to_json())
    title = "AP" if found.stats else f"AP at IoU {iou or 0.5:g}"
    rows = [
        (name, count, figure(found.per_class[name]), figure(found.per_class_ap50[name]))
        for name, count in found.objects.items()
        if count
    ]
    rows.append(("all", sum(found.objects.values()), figure(found.ap), figure(found.ap50)))
    width = 4 if found.stats else 3
    print_table(("class", "objects", title, "AP50")[:width], [row[:width] for row in rows])
    if found.stats:
        stats = [f"{name} {figure(value)}" for name, value in zip(STAT_NAMES, found.stats)]
        say("\n" + ", ".join(stats[:6]) + "\n" + ", ".join(stats[6:]))
    if found.cap_note:
        say(found.cap_note)
    if found.counts:
        say(f"\nAt a score of {score:g} or more, and IoU 0.5:")
        counted = [*found.counts.items(), ("all", total(found.counts.values()))]
        print_table(
            ("class", "TP", "FP", "FN", "precision", "recall"),
            [
                (name, n.tp, n.fp, n.objects - n.tp, figure(n.precision), figure(n.recall))
                for name, n in counted
                if any(n)
            ],
        )
