"""`detcli data check`, `audit` and `convert`."""

from collections import defaultdict
from typing import Annotated, Literal

from typer import Argument, Context, Option

import detcli
from detcli.cli import options
from detcli.cli.launch import command_start
from detcli.cli.output import print_json, print_table, say, say_command

Sources = Annotated[list[str], Argument(metavar="PATH...", help="Datasets; several are joined.")]
Missing = Annotated[
    Literal["auto", "background", "skip"],
    Option(help="Whether an image without a label file is background, or is left out."),
]
SHOWN = 10  # problems of each kind


def check(
    paths: Sources,
    images: options.Images = None,
    size: options.Size = None,
    out: str | None = Option(None, metavar="FILE.jpg", help="Draw a sheet of labelled samples."),
    missing_labels: Missing = "auto",
    json: options.Json = False,
) -> None:
    """Show what a dataset holds, and what is wrong with it.

    Example: detcli data check my_dataset --out sheet.jpg
    """
    found = detcli.check_data(
        paths, images=images, size=size, out=out, missing_labels=missing_labels
    )
    if json:
        return print_json(found.to_json())
    dataset, tables = found.dataset, found.dataset.splits.values()
    say(f"{', '.join(map(str, dataset.paths))}: {dataset.format}, {len(dataset.classes)} classes\n")
    rows = [
        ("images", *map(len, tables)),
        ("  background", *(table.background for table in tables)),
        ("unlabelled, left out", *(dataset.unlabelled[split] for split in dataset.splits)),
        ("boxes", *(len(table.label) for table in tables)),
        *zip((f"  {name}" for name in dataset.classes), *(t.class_counts() for t in tables)),
    ]
    if any(regions := [len(table.region_image) for table in tables]):
        rows.append(("ignored regions", *regions))
    print_table(("", *dataset.splits), rows)
    if found.sides:
        sides = ", ".join(f"{share} under {side:g} px" for share, side in found.sides.items())
        say(f"\nShorter sides at size {found.size}: {sides}.")
        say(f"{found.advice or 'No box is too small to learn'}.")
    kinds = defaultdict(list)
    for problem in dataset.problems:
        kinds[problem.kind].append(problem)
    for kind, problems in kinds.items():
        say(f"\n{kind} ({len(problems):,})")
        for problem in problems[:SHOWN]:
            say(f"  {problem.file.removeprefix(f'{dataset.path}/')}: {problem.message}")
        if len(problems) > SHOWN:
            say(f"  and {len(problems) - SHOWN:,} more, which --json lists")
    if not kinds:
        say("\nNo problems found.")
    if found.sheet:
        say(f"\nSheet: {found.sheet}")


def audit(
    context: Context,
    paths: Sources,
    out: str = Option(..., metavar="DIR", help="A folder for suspects.csv and the review page."),
    model: str | None = Option(None, metavar="M", help="Judges the images it was not trained on."),
    minutes: options.Minutes = None,
    images: options.Images = None,
    device: options.Device = None,
    missing_labels: Missing = "auto",
) -> None:
    """Rank likely label mistakes in every split, and write a page to review them on.

    Each image is judged by a model that has not seen it. No trained run is needed.

    Example: detcli data audit my_dataset --out audit
    """
    done = detcli.audit_data(paths, **options.given(context, "paths"), started=command_start())
    print_table(("", "suspects", "likely"), ((kind, *n) for kind, n in done.counts().items()))
    say(f"\nJudged {done.judged:,} of {done.images:,} images. Likely: a score of 0.5 or more.")
    say(f"Suspects: {done.sheet}")
    if done.suspects:
        say(f"Review them, and save fixes.csv: {done.page}")
        say_command("Then", *done.command)


def convert(
    paths: Sources,
    to: str = Option(..., metavar="FORMAT", help="coco, yolo or voc."),
    out: str = Option(..., metavar="DIR", help="A new or empty folder."),
    images: options.Images = None,
    missing_labels: Missing = "auto",
    fixes: str | None = Option(None, metavar="FILE.csv", help="Apply an audit's accepted fixes."),
) -> None:
    """Write a dataset, with its images, in another format or with its labels fixed.

    Example: detcli data convert export.zip --to coco --out my_dataset
    """
    for change in detcli.convert_data(
        paths, to, out, images=images, missing_labels=missing_labels, fixes=fixes
    ):
        say(f"note: {change}")
    say(f"Wrote {out} as {to}.")


COMMANDS = (check, audit, convert)
