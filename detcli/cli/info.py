"""`detcli info`."""

from typer import Argument, Context, Option

from detcli.cli import options
from detcli.cli.output import print_json, print_table, say


def info(
    context: Context,
    config: str = Argument(..., metavar="CONFIG", help="A YAML file, or a bundled config's name."),
    classes: int = Option(80, metavar="N", min=1, max=100000, help="The number of classes."),
    size: options.Size = None,
    overrides: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Show a config's parts, parameters, FLOPs and candidates per level.

    Example: detcli info retinanet --size 640
    """
    from detcli.api.configs import describe

    found = describe(**options.given(context))
    if json:
        return print_json(found)
    counts = {name: f"{count:,}" for name, count in found.parameters.items()}
    rows = [
        (
            name,
            kind,
            ", ".join(f"{key} {value}" for key, value in rest.items()),
            counts.get(name, ""),
        )
        for name, kind, rest in found.parts()
    ]
    print_table(("part", "type", "options", "parameters"), rows, left=3)
    levels = ", ".join(
        f"{count:,} at stride {stride}" for stride, count in found.candidates.items()
    )
    say(f"\nAt {found.size} x {found.size} px, with {classes} classes:")
    say(f"  {sum(found.parameters.values()):,} parameters, of which {found.trained:,} train")
    say(f"  {found.flops / 1e9:.2f} GFLOPs")
    say(f"  {sum(found.candidates.values()):,} candidates: {levels}")
