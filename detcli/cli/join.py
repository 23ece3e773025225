"""`detcli join`."""

from typer import Argument, Context, Option

import detcli
from detcli.cli import options
from detcli.cli.output import print_table, say, say_command


def join(
    context: Context,
    export: str = Argument(..., metavar="EXPORT", help="From Label Studio, CVAT or another tool."),
    into: str = Option(..., metavar="DIR", help="The dataset that `label` wrote."),
    all_checked: bool = Option(False, "--all-checked", help="A person saw every image in it."),
) -> None:
    """Take corrections back into a model-labelled dataset.

    Images that nobody opened stay model-labelled: they are trained on, but do not validate.

    Example: detcli join export.json --into labelled
    """
    done = detcli.join(**options.given(context))
    rows = [
        ("corrected", done.corrected),
        ("checked, and unchanged", done.confirmed),
        ("not known to be opened", done.unsure),
        ("not in the dataset", done.unknown),
    ]
    print_table(("in the export", "images"), [row for row in rows if row[1]])
    say(
        f"\n{into} has {done.checked:,} checked images, and {done.model_labelled:,} model-labelled."
    )
    if done.unsure:
        say("The export does not say which images were opened. If all were, add --all-checked.")
    say_command("Next", "detcli", "train", *done.train_options)
