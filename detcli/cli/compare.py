"""`detcli compare`."""

from typing import TYPE_CHECKING

from typer import Argument, Context

import detcli
from detcli.cli import options
from detcli.cli.output import figure, print_json, print_table, say
from detcli.errors import UserError

if TYPE_CHECKING:
    from detcli.api.comparing import Comparison
    from detcli.metrics.compare import Difference


def compare(
    context: Context,
    runs: list[str] = Argument(..., metavar="RUN...", help="Runs, checkpoints or results files."),
    data: options.Data = None,
    images: options.Images = None,
    split: options.Split = None,
    image_ids: options.ImageIds = None,
    category_ids: options.CategoryIds = None,
    overrides: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Tell whether the differences between models are real. Each is set against the first.

    Example: detcli compare runs/yolo_af-demo runs/yolo_af-demo-2
    """
    if len(runs) < 2:
        raise UserError("compare needs two runs or more. `detcli runs` lists them.")
    found = detcli.compare(*runs, **options.given(context, "runs"))
    if json:
        return print_json(found)
    if len(runs) == 2:
        _show_pair(found)
    else:
        _show_several(found)
    if not found.same_images:
        say("The runs were not scored on the same images, so only those that they share count.")
    if not found.same_labels:
        say(f"Their labels differ, so all are scored against those of {runs[-1]}.")
    say(f"Up to {found.max_dets:,} detections count per image and class.")
    say("Training again with another seed moves a score too, which this test does not see.")


def _show_pair(found: "Comparison") -> None:
    figures = [("AP", found.ap), ("AP50", found.ap50)]
    figures += [(f"AP of {name}", change) for name, change in found.per_class.items()]
    rows = [(name, figure(own.a), figure(own.b), *_cells(own)) for name, own in figures]
    print_table(("", "A", "B", "B - A", "95% interval", "real"), rows)
    a, b = found.sides
    verdict = f"{b.name if b.ap > a.ap else a.name} is better, by more than"
    if not found.ap.real:
        verdict = "The difference in AP is no more than"
    say(f"\n{verdict} the choice of these {found.images:,} images could explain.")


def _show_several(found: "Comparison") -> None:
    rows = []
    for side in found.sides:
        change = _cells(side.against_first.ap) if side.against_first else ()
        rows.append((side.name, figure(side.ap), figure(side.ap50), *change))
    print_table(("run", "AP", "AP50", "AP - first's", "95% interval", "real"), rows)
    best = max(found.sides, key=lambda side: side.ap)
    say(f"\n{best.name} has the highest AP on these {found.images:,} images.")


def _cells(change: "Difference") -> tuple[str, str, str]:
    from detcli.metrics.bootstrap import enough_images

    verdict = "yes" if change.real else "no" if enough_images(change.images) else "too few images"
    return f"{change.difference:+.3f}", "{:+.3f} to {:+.3f}".format(*change.interval), verdict
