"""The `detcli` command, and how it ends on an error."""

import os
import sys
import warnings
from collections import Counter
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand

from detcli import __version__
from detcli.cli import data
from detcli.errors import RunError, UserError


class Command(TyperCommand):
    """A command that refuses a repeated option, where typer would keep only the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        for option, count in given.items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise UserError(f"{option.opts[0]} is given {count} times, and takes one value.")
        return super().parse_args(ctx, args)


def _group(summary: str) -> typer.Typer:
    # Plain help: rich's would double the time that it takes.
    return typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


app = _group(
    "Train, score and run object detectors.\n\nExample: detcli train yolo_af --data my_dataset"
)
COMMANDS = (
    "train evaluate predict label join export prune bench runs compare cross_validate nms_bench "
    "info configs"
)
for name in COMMANDS.split():  # each is a function in the module of its name
    function = getattr(import_module(f"detcli.cli.{name}"), name)
    app.command("eval" if name == "evaluate" else None, cls=Command)(function)
datasets = _group("Check and convert datasets.\n\nExample: detcli data check my_dataset")
for function in data.COMMANDS:
    datasets.command(cls=Command)(function)
app.add_typer(datasets, name="data")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"detcli {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, help="Show the version."
    ),
) -> None:
    pass


def main() -> None:
    """Run the command line. The user's mistakes exit with 2, other known failures with 1."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if not sys.warnoptions:
        warnings.simplefilter("ignore")
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a class name may not fit the terminal's encoding
    if int(os.environ.get("RANK", 0)) and "LOCAL_RANK" in os.environ:
        from detcli.console import log

        # Under torchrun, only rank 0 speaks.
        log.setLevel("ERROR")
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    try:
        app(prog_name="detcli")
    except (UserError, RunError, OSError) as error:
        from detcli.console import printable

        if message := printable(str(error)):
            print(message if isinstance(error, RunError) else f"error: {message}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)
