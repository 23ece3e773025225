"""The ways in which a results file may number a table's images or classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from detcli.data.formats.coco import places_of
from detcli.data.table import Id
from detcli.data.tree import name_of, stem_of
from detcli.errors import UserError

COUNTS = {
    "index": "the place in the data's own list",
    "rank": "the place by rising id",
    "alphabet": "the place by name",
}


@dataclass(frozen=True)
class Numbering:
    """A results file's K distinct `keys`, and the `ids` and `names` that the table has for them.

    A *reading* says what the keys are: `id`, `stem` or one of `COUNTS`, with an optional shift as
    in `id+1`; or a list of one key for each class.
    """

    what: Literal["image", "category"]
    keys: list[Id]
    ids: list[Id]
    names: Sequence[str]

    @property
    def option(self) -> str:
        """The option that names the reading."""
        return f"--{self.what}-ids"

    def likely(self) -> dict[str, np.ndarray]:
        """The distinct readings that tools use, with their `places`. The literal one is first."""
        readings = ["id", "stem"] if self.what == "image" else ["id"]
        if not set(self.keys) & set(self.ids) and set(self.keys) <= self._by_name.keys():
            readings.reverse()  # text is a name first: "0001" is not the id 1 of another image
        readings += ["id+1", "id-1", *(base + shift for base in COUNTS for shift in ("", "+1"))]
        own, known = (sorted(i for i in ids if isinstance(i, int)) for ids in (self.keys, self.ids))
        if own and known:
            readings.append(f"id{own[0] - known[0]:+}")
        if self.what == "category" and len(own) == len(self.ids) > 1:
            readings.append(",".join(map(str, own)))
        distinct: dict[bytes, tuple[str, np.ndarray]] = {}
        for reading in readings:
            places = self.places(reading)
            distinct.setdefault(places.tobytes(), (reading, places))
        return dict(distinct.values())

    def places(self, reading: str) -> np.ndarray:
        """(K,) each key's image or class under a reading, or -1."""
        known, shift = self._known(reading)

        def place(key: Id) -> int:
            if not shift and key in known:
                return known[key]
            if isinstance(key, int) or (key.isdecimal() and len(key) < 20):
                return known.get(int(key) - shift, -1)
            return self._by_name.get(key, -1)

        return np.array([place(key) for key in self.keys], np.int64)

    def describe(self, reading: str) -> str:
        """The reading in words, with its option."""
        base, shift = _parse(reading)
        meanings = COUNTS | {"id": "the data's id", "stem": "the file's name"}
        words = meanings.get(base, "another id for each class in turn")
        if base in COUNTS:
            words += f", counted from {shift}"
        elif shift:
            words += f" {'plus' if shift > 0 else 'minus'} {abs(shift)}"
        return f"{words} ({self.option} {reading})"

    def _known(self, reading: str) -> tuple[dict[Id, int], int]:
        """The places by unshifted key, and the shift."""
        base, shift = _parse(reading)
        if base == "id":
            return places_of(self.ids), shift
        if base == "stem" and self.what == "image":
            stems = places_of(list(self._by_name))  # the number 12 finds 000012.jpg
            rows = list(self._by_name.values())
            return {key: rows[place] for key, place in stems.items()}, shift
        if base in COUNTS:
            order = list(range(len(self.ids)))
            if base == "rank":
                order.sort(key=lambda place: (isinstance(self.ids[place], str), self.ids[place]))
            elif base == "alphabet":
                order.sort(key=self.names.__getitem__)
            return dict(enumerate(order)), shift
        listed: list[Id] = [key.strip() for key in reading.split(",")]
        if self.what == "category" and len(set(listed)) == len(listed) == len(self.ids) > 1:
            return places_of(listed), 0
        other = "stem" if self.what == "image" else f"one id for each of {len(self.ids)} classes"
        raise UserError(
            f"{self.option} {reading}: expected id, index, rank or alphabet, with or without a "
            f"shift as in id+1; or {other}."
        )

    @cached_property
    def _by_name(self) -> dict[Id, int]:
        """The images by path, file name and stem, where that names only one."""
        rows: dict[Id, int] = {}
        for row, name in enumerate(self.names if self.what == "image" else ()):
            for key in dict.fromkeys((name, name_of(name), stem_of(name))):
                rows[key] = -1 if key in rows else row
        return {key: row for key, row in rows.items() if row >= 0}


def _parse(reading: str) -> tuple[str, int]:
    parts = re.fullmatch(r"([a-z]+)([+-][0-9]{1,20})?", reading)
    return (parts[1], int(parts[2] or 0)) if parts else ("", 0)
