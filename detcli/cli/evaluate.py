"""`detcli eval`."""

from typing import Annotated

from typer import Option

import detcli
from detcli.cli import options
from detcli.cli.launch import launch, needs_launch
from detcli.cli.output import figure, print_json, print_table, say
from detcli.errors import UserError

ImageIds = Annotated[
    str | None,
    Option(metavar="HOW", help="What a results file's image ids are: id, stem, index, id+1..."),
]
CategoryIds = Annotated[
    str | None,
    Option(metavar="HOW", help="What its category ids are: id, index, id+1, id-1, 1,2,5..."),
]


def evaluate(
    model: options.Model = None,
    results: Annotated[
        str | None, Option(metavar="FILE", help="Score this COCO results file, not a model.")
    ] = None,
    data: options.Data = None,
    images: options.Images = None,
    split: options.Split = None,
    metric: Annotated[
        str, Option(metavar="NAME", help="coco (by pycocotools), coco-fast, ap50 or voc07.")
    ] = "coco",
    iou: Annotated[
        float | None, Option(metavar="T", help="The IoU threshold of ap50 and voc07. Default: 0.5.")
    ] = None,
    max_dets: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Detections that count per image and class. Default: COCO's 100, or for "
            "a model on crowded data as many as it needs.",
        ),
    ] = None,
    inclusive: Annotated[
        bool, Option("--inclusive", help="Count pixels as the VOC devkit does: sides are 1 longer.")
    ] = False,
    image_ids: ImageIds = None,
    category_ids: CategoryIds = None,
    out: Annotated[
        str | None, Option(metavar="FILE.json", help="Where to write the model's COCO results.")
    ] = None,
    report: Annotated[str | None, Option(metavar="FILE.html", help="Write the report.")] = None,
    config: options.ConfigFile = None,
    size: options.Size = None,
    tile: options.Tile = None,
    device: options.Device = None,
    devices: options.Devices = 1,
    settings: options.Settings = None,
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

    score = detcli.evaluate(
        model,
        results=results,
        data=data,
        images=images,
        split=split,
        metric=metric,
        iou=iou,
        max_dets=max_dets,
        inclusive=inclusive,
        image_ids=image_ids,
        category_ids=category_ids,
        out=out or True,
        report=report,
        config=config,
        size=size,
        tile=tile,
        device=device,
        overrides=settings or (),
    )
    if json:
        return print_json(score.to_json())
    title = "AP" if score.stats else f"AP at IoU {iou or 0.5:g}"
    rows = [
        (name, count, figure(score.per_class[name]), figure(score.per_class_ap50[name]))
        for name, count in score.objects.items()
        if count
    ]
    rows.append(("all", sum(score.objects.values()), figure(score.ap), figure(score.ap50)))
    width = 4 if score.stats else 3
    print_table(("class", "objects", title, "AP50")[:width], [row[:width] for row in rows])
    if score.stats:
        stats = [f"{name} {figure(value)}" for name, value in zip(STAT_NAMES, score.stats)]
        say("\n" + ", ".join(stats[:6]) + "\n" + ", ".join(stats[6:]))
    if score.cap_note:
        say(score.cap_note)
