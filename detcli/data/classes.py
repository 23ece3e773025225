"""Matching classes by name, between a dataset and a model."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

import numpy as np

from detcli.console import command_line
from detcli.data.table import Table
from detcli.errors import UserError, suggest

_VOC_TO_COCO = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}


def match_classes(names: Sequence[str], known: Sequence[str]) -> list[int]:
    """Each name's place in `known`, or -1. Case, spacing and VOC's spellings do not matter."""
    exact = {name: place for place, name in enumerate(known)}
    loose = {plain_name(name): place for name, place in exact.items() if name not in names}
    return [exact.get(name, loose.get(plain_name(name), -1)) for name in names]


def rename_classes(table: Table, rename: Mapping[str, str | None]) -> Table:
    """Apply `data.rename`: several classes may become one, and None leaves a class out."""
    if not rename:
        return table
    names = [rename.get(name, name) for name in table.classes]
    classes = list(dict.fromkeys(name for name in names if name is not None))
    return table.with_classes(classes, [-1 if n is None else classes.index(n) for n in names])


def check_renames(classes: Sequence[str], rename: Mapping[str, str | None]) -> None:
    """Refuse a `data.rename` that names a class the dataset does not have."""
    for name in rename.keys() - set(classes):
        raise UserError(f"data.rename: the data has no class '{name}'. {suggest(name, classes)}")


def model_to_table(model_classes: Sequence[str], table: Table) -> list[int]:
    """Each model class's place in the table, or -1. A labelled class must be in the model."""
    places = match_classes(model_classes, table.classes)
    if lacking := lacking_classes(places, table):
        option = command_line("--set", f"data.rename.{lacking[0]}=NAME")
        raise UserError(
            f"The model lacks {len(lacking)} labelled classes: {', '.join(lacking[:10])}. Map one "
            f"with {option}, or leave it out with null as the NAME. "
            f"The model knows: {', '.join(model_classes[:20])}."
        )
    return places


def lacking_classes(places: Sequence[int], *tables: Table) -> list[str]:
    """The classes that have boxes in tables of one dataset, and are at none of the `places`."""
    counts, found = np.sum([table.class_counts() for table in tables], 0), set(places)
    return [name for i, name in enumerate(tables[0].classes) if counts[i] and i not in found]


def plain_name(name: str) -> str:
    """What is left of a class name without case, spacing, a stray last mark or VOC's spelling."""
    name = re.sub(r"[\s_-]|[.,;]$", "", unicodedata.normalize("NFKC", name).casefold())
    return _VOC_TO_COCO.get(name, name)
