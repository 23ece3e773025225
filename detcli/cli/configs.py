"""`detcli configs`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from detcli.cli.output import print_table, say
from detcli.errors import UserError, suggest


def configs(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="The config to copy out.")] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Where to copy it. Default: NAME.yaml.")
    ] = None,
) -> None:
    """List the bundled configs, or copy one out to edit.

    Example: detcli configs yolox --out mine.yaml
    """
    from detcli.config import bundled_configs
    from detcli.files import read_text, write_file

    texts = {name: read_text(path) for name, path in bundled_configs().items()}
    if name is None:
        rows = [(name, text.partition("\n")[0].lstrip("# ")) for name, text in texts.items()]
        return print_table(("name", "what it is"), rows, left=2)
    if name not in texts:
        raise UserError(f"No bundled config '{name}'. {suggest(name, texts)}")
    out = out or Path(f"{name}.yaml")
    write_file(out, texts[name])
    say(f"Wrote {out}. Edit it, then: detcli train {out} --data PATH")
