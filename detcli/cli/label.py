"""`detcli label`."""

from typer import Argument, Context, Option

import detcli
from detcli.cli import options
from detcli.cli.output import print_table, say, say_command
from detcli.errors import UserError


def label(
    context: Context,
    images: list[str] = Argument(..., metavar="IMAGES...", help="Images, folders or globs."),
    out: str = Option(..., metavar="DIR", help="The dataset to write, or to add to."),
    model: options.Model = None,
    text: options.Text = None,
    score: options.Score = None,
    pick: int | None = Option(None, metavar="N", help="Label only N new, different photos."),
    data: list[str] | None = Option(
        None, metavar="PATH", help="Datasets not to pick from again. Default: the model's."
    ),
    size: options.Size = None,
    tile: options.Tile = None,
    device: options.Device = None,
    runtime: options.Runtime = None,
    overrides: options.Settings = None,
) -> None:
    """Let a model label images, and write a dataset to review and to train on.

    The same command goes on after an interruption, and tries another --score at once. Other
    images are added to the dataset, and your edits stay.

    Example: detcli label photos --text "red mug, laptop" --out labelled
    """
    done = detcli.label(**options.given(context))
    print_table(("class", "boxes"), done.boxes.items())
    counts = f"{done.images:,} images, {done.model_labelled:,} of them model-labelled"
    say(f"\n{counts}. New labels score {done.score:.2f} or more.")
    say(f"The least certain come first in {done.folder / 'review.csv'}")
    join = ("detcli", "join", "EXPORT", "--into", done.folder)
    say_command("Correct them in Label Studio or CVAT, and then", *join)
    if pick is None:
        say_command("Next", "detcli", "train", "yolo_af", "--data", done.folder)
    if done.unreadable:
        listing = "".join(f"\n  {error}" for error in done.unreadable)
        raise UserError(
            f"{len(done.unreadable)} images could not be read, and are left out:{listing}"
        )
