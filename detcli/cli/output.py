"""Printing results to standard output. Users' text is never read as markup."""

import json
from collections.abc import Iterable, Sequence
from typing import Any


def print_json(document: Any) -> None:
    """One JSON document, in ASCII so that any terminal and pipe carries it."""
    from msgspec import to_builtins

    print(json.dumps(to_builtins(document), allow_nan=False))


def say(text: str) -> None:
    """A line of text, above any progress bar."""
    from tqdm import tqdm

    from detcli.console import printable

    tqdm.write(printable(text))


def say_command(title: str, *words: object) -> None:
    """A line with a command, or a part of one, to paste."""
    from detcli.console import command_line

    say(f"{title}: {command_line(*words)}")


def figure(value: float | None) -> str:
    """A score, or n/a where it is undefined."""
    return "n/a" if value is None else f"{value:.3f}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> None:
    """A table whose first `left` columns are text, and the rest numbers."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from detcli.console import printable

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for number, title in enumerate(header):
        table.add_column(Text(title), justify="left" if number < left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console()
    Console(width=console.width if console.is_terminal else 200).print(table)
