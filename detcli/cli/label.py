"""`detcli label`."""

from typing import Annotated

from typer import Argument, Option

import detcli
from detcli.cli import options
from detcli.cli.output import print_table, say
from detcli.errors import UserError


def label(
    images: Annotated[list[str], Argument(metavar="IMAGES...", help="Images, folders or globs.")],
    out: Annotated[str, Option(metavar="DIR", help="The dataset to write, or to add to.")],
    model: options.Model = None,
    text: options.Text = None,
    score: options.Score = None,
    size: options.Size = None,
    tile: options.Tile = None,
    device: options.Device = None,
    settings: options.Settings = None,
) -> None:
    """Let a model label images, and write a dataset to review and to train on.

    The same command goes on after an interruption, and tries another --score at once. Other
    images are added to the dataset, and your edits stay.

    Example: detcli label photos --text "red mug, laptop" --out labelled
    """
    from detcli.console import command_line

    done = detcli.label(
        images,
        out,
        model=model,
        text=text,
        score=score,
        size=size,
        tile=tile,
        device=device,
        overrides=settings or (),
    )
    print_table(("class", "boxes"), done.boxes.items())
    say(f"\n{done.images:,} model-labelled images. New labels score {done.score:.2f} or more.")
    say(f"The least certain come first in {done.folder / 'review.csv'}")
    say(f"Next: {command_line('detcli', 'train', 'yolo_af', '--data', done.folder)}")
    if done.unreadable:
        listing = "".join(f"\n  {error}" for error in done.unreadable)
        raise UserError(
            f"{len(done.unreadable)} images could not be read, and are left out:{listing}"
        )
