"""`detcli info`."""

from typing import Annotated

from typer import Argument, Option

from detcli.cli import options
from detcli.cli.output import print_json, print_table, say
from detcli.errors import UserError


def info(
    config: Annotated[
        str, Argument(metavar="CONFIG", help="A YAML file, or a bundled config's name.")
    ],
    classes: Annotated[
        int, Option(metavar="N", min=1, max=100_000, help="The number of classes.")
    ] = 80,
    size: options.Size = None,
    settings: options.Settings = None,
    json: options.Json = False,
) -> None:
    """Show a config's parts, parameters, FLOPs and candidates per level.

    Example: detcli info retinanet --size 640
    """
    import msgspec

    from detcli.api.options import as_overrides
    from detcli.config import load_config, refuse_unused

    refuse_unused(settings or (), ("model", "data.size"))
    loaded = load_config(config, as_overrides(settings or (), size=size))
    if loaded.model.hub is not None:
        raise UserError(
            f"{config} is the hub's {loaded.model.hub}, and has none of detcli's parts."
        )

    from detcli.models.summary import summarise

    found = summarise(
        loaded.model, classes, 416 if loaded.data.size == "auto" else loaded.data.size
    )
    if json:
        return print_json(msgspec.to_builtins(found))
    parts = msgspec.to_builtins(found.model)
    losses = parts["loss"]
    parts |= {"class loss": losses["class"], "box loss": losses["box"], "sole_head": parts["head"]}
    if parts["context"]["name"] is not None:  # its parameters count as the backbone's
        parts["backbone"]["context"] = parts["context"]["name"]
    parts["refiner"] = {"type": "sides"}
    rows = []
    for name in (*found.parameters, "assigner", "class loss", "box loss", "nms"):
        (_, kind), *rest = parts[name].items()
        count = f"{found.parameters[name]:,}" if name in found.parameters else ""
        rows.append(
            (
                name.replace("sole_", "one-to-one "),
                kind,
                ", ".join(f"{k} {v}" for k, v in rest),
                count,
            )
        )
    print_table(("part", "type", "options", "parameters"), rows, left=3)
    levels = ", ".join(
        f"{count:,} at stride {stride}" for stride, count in found.candidates.items()
    )
    say(f"\nAt {found.size} x {found.size} px, with {classes} classes:")
    say(f"  {sum(found.parameters.values()):,} parameters, of which {found.trained:,} train")
    say(f"  {found.flops / 1e9:.2f} GFLOPs")
    say(f"  {sum(found.candidates.values()):,} candidates: {levels}")
