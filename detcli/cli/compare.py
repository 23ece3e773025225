"""`detcli compare`."""

from typer import Argument, Context

import detcli
from detcli.cli import options
from detcli.cli.output import figure, print_json, print_table, say


def compare(
    context: Context,
    a: str = Argument(..., metavar="RUN_A", help="A run, checkpoint or COCO results file."),
    b: str = Argument(..., metavar="RUN_B", help="Another."),
    data: options.Data = None,
    images: options.Images = None,
    split: options.Split = None,
    image_ids: options.ImageIds = None,
    category_ids: options.CategoryIds = None,
    overrides: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Tell whether the difference between two models is real.

    Example: detcli compare runs/yolo_af-demo runs/yolo_af-demo-2
    """
    from detcli.metrics.bootstrap import enough_images

    found = detcli.compare(**options.given(context))
    if json:
        return print_json(found)
    figures = [("AP", found.ap), ("AP50", found.ap50)]
    figures += [(f"AP of {name}", change) for name, change in found.per_class.items()]
    rows = [
        (
            *(name, figure(change.a), figure(change.b), f"{change.difference:+.3f}"),
            "{:+.3f} to {:+.3f}".format(*change.interval),
            "yes" if change.real else "no" if enough_images(change.images) else "too few images",
        )
        for name, change in figures
    ]
    print_table(("", "A", "B", "B - A", "95% interval", "real"), rows)
    verdict = f"{b if found.ap.difference > 0 else a} is better, by more than"
    if not found.ap.real:
        verdict = "The difference in AP is no more than"
    say(f"\n{verdict} the choice of these {found.images:,} images could explain.")
    say(f"Up to {found.max_dets:,} detections count per image and class.")
    say("Training again with another seed moves a score too, which this test does not see.")
