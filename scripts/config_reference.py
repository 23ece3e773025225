"""Prints docs/config.md from the schema and the registries."""

import inspect
import json
import re
from collections.abc import Iterator

import msgspec

import detcli.data.augment
import detcli.models  # noqa: F401  (both register their parts)
from detcli import registry
from detcli.config import Config, Section

INTRODUCTION = """# Config reference

<!-- Made by: .venv/bin/python scripts/config_reference.py > docs/config.md -->

A config is YAML with the sections `model`, `data` and `train`; every key has a default. `--set`
changes one key (`--set train.lr=1e-3`) or a whole part (`--set 'model.neck={type: pan}'`). Changing
a part's `type` resets its options. An unknown or repeated key is an error. Relative paths start
from the working directory."""
KINDS = {
    "Necks (`model.neck`)": registry.NECKS,
    "Heads (`model.head`)": registry.HEADS,
    "Assigners (`model.assigner`)": registry.ASSIGNERS,
    "Class losses (`model.loss.class`)": registry.CLASS_LOSSES,
    "Box losses (`model.loss.box`)": registry.BOX_LOSSES,
    "Augmentations (`data.augment`)": registry.AUGMENTATIONS,
}


def shown(value: object) -> str:
    """A value as one would type it in YAML."""
    return json.dumps(value).replace('"', "")


def key_rows(section: Section, prefix: str) -> Iterator[str]:
    """A table row for each key under a section."""
    source = inspect.getsource(type(section))
    for field in msgspec.structs.fields(section):
        value, key = getattr(section, field.name), prefix + field.encode_name
        if isinstance(value, Section):
            yield from key_rows(value, f"{key}.")
        else:
            above, beside = re.search(
                rf"(?m)^(?:    # (.*)\n)?    {field.name}: .*?(?:  # (.*))?$", source
            ).groups()
            yield f"| `{key}` | `{shown(value)}` | {beside or above} |"


def reference() -> str:
    """The whole page."""
    lines = [INTRODUCTION, "", "## Keys", "", "| Key | Default | Meaning |", "|---|---|---|"]
    lines += key_rows(Config(), "")
    for title, kind in KINDS.items():
        lines += ["", f"## {title}", "", "| Name | Options | What it is |", "|---|---|---|"]
        for name, part in sorted(kind.parts.items()):
            options = [f"`{key}: {shown(value)}`" for key, (_, value) in kind.options(name).items()]
            text = " ".join((inspect.getdoc(part) or "").split()).replace("|", "\\|")
            lines.append(f"| `{name}` | {', '.join(options)} | {text} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference())
