"""`detcli configs`."""

from pathlib import Path

from typer import Argument, Option

from detcli.cli.output import print_table, say
from detcli.errors import UserError


def configs(
    name: str | None = Argument(None, metavar="[NAME]", help="The config to copy out."),
    out: Path | None = Option(None, metavar="FILE", help="Where to copy it. Default: NAME.yaml."),
) -> None:
    """List the bundled configs, or copy one out to edit.

    Example: detcli configs yolox --out mine.yaml
    """
    from detcli.api.configs import copy_config, list_configs

    if name is None and out is not None:
        raise UserError("--out needs the NAME of a config to copy.")
    if name is None:
        return print_table(("name", "what it is"), list_configs().items(), left=2)
    file = copy_config(name, out)
    say(f"Wrote {file}. Edit it, then: detcli train {file} --data PATH")
