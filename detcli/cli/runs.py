"""`detcli runs`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Argument

import detcli
from detcli.cli import options
from detcli.cli.output import figure, print_json, print_table, say

if TYPE_CHECKING:
    from detcli.api.runs import RunSummary

SHOWN = 6  # settings of a run


def runs(
    folder: str = Argument("runs", metavar="FOLDER", help="Where the runs lie."),
    json: options.Json = False,
) -> None:
    """List the runs, oldest first, with their scores and what differs between them.

    Example: detcli runs
    """
    from detcli.api.runs import unusual

    found = detcli.list_runs(folder)
    if json:
        return print_json(found)
    if not found:
        return say(f"No run under {folder}/. Make one: detcli train --data my_dataset")
    print_table(("run", "state", "data", "time", "AP", "AP50", "latency"), map(_row, found), left=3)
    if lines := [_line(run, own) for run, own in zip(found, unusual(found)) if own]:
        say("\n".join(["\nWhat differs:", *lines]))
    if problems := [f"  {run.problem}" for run in found if run.problem]:
        say("\n".join(["\nWhat is damaged:", *problems]))
    if len(found) > 1:
        say("\nEach AP is on the run's own val images. `detcli compare` scores on common ones.")


def _row(run: "RunSummary") -> tuple[str, ...]:
    from detcli.config import DataConfig
    from detcli.console import duration

    return (
        run.name,
        f"{run.folds} folds" if run.folds else run.state,
        DataConfig(path=run.data).name,
        "n/a" if run.seconds is None else duration(run.seconds),
        figure(run.ap),
        figure(run.ap50),
        "n/a" if run.latency_ms is None else f"{run.latency_ms:.1f} ms",
    )


def _line(run: "RunSummary", settings: dict[str, Any]) -> str:
    shown = [f"{key}={_short(value)}" for key, value in settings.items()]
    if len(shown) > SHOWN:
        shown[SHOWN:] = [f"and {len(shown) - SHOWN} more"]
    return f"  {run.name}: {', '.join(shown)}"


def _short(value: Any) -> str:
    """A setting as `--set` takes it, but a path by its end and a long list cut off."""
    if isinstance(value, str):
        return "/".join(Path(value).parts[-2:]) if Path(value).is_absolute() else value
    if isinstance(value, float):
        return f"{value:.3g}"
    text = "null" if value is None else str(value).lower().replace(" ", "")
    return text if len(text) <= 20 else f"{text[:17]}..."
