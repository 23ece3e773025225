"""Detections on a table's images, as columns and as a COCO results file."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import msgspec
import numpy as np

from detcli.data.formats.coco import JsonId, box_column, column, look_up, places_of
from detcli.data.table import Id, Table
from detcli.data.tree import name_of, stem_of
from detcli.errors import UserError
from detcli.files import PathLike, read_json, write_json


@dataclass(frozen=True)
class Results:
    """D detections, in file order."""

    image: np.ndarray  # (D,) int64 row in the table
    label: np.ndarray  # (D,) int64 index into the table's classes
    xywh: np.ndarray  # (D, 4) float64 pixels of the upright image
    score: np.ndarray  # (D,) float64

    def __len__(self) -> int:
        return len(self.score)

    def select(self, keep: np.ndarray) -> "Results":
        """The detections that a mask or an index array picks."""
        return Results(*(getattr(self, field.name)[keep] for field in fields(self)))

    @staticmethod
    def join(parts: Sequence["Results"]) -> "Results":
        """All the parts' detections, one part after another."""
        none = Results(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, 4)), np.empty(0))
        names = [field.name for field in fields(none)]
        return Results(*(np.concatenate([getattr(p, n) for p in (none, *parts)]) for n in names))


class Row(msgspec.Struct, gc=False):
    """One entry of a COCO results file."""

    image_id: JsonId
    category_id: JsonId
    bbox: tuple[float, float, float, float]
    score: float


def read_results(path: PathLike, table: Table) -> Results:
    """Read a COCO results file. An image may be given by its id, its file name or its stem."""
    rows: list[Row] = read_json(path, list[Row])
    by_name: dict[Id, int] = {}
    for row, name in enumerate(table.names):
        for key in {name, name_of(name), stem_of(name)}:
            by_name[key] = -1 if key in by_name else row
    by_name = {key: row for key, row in by_name.items() if row >= 0}
    places = {}
    for what, ids in (("image", table.ids.tolist()), ("category", table.category_ids)):
        known = places_of(ids)
        if what == "image":  # text is a name first: "0001" is not the id 1 of another image
            known = known | by_name | {value: row for row, value in enumerate(ids)}
        try:
            places[what] = look_up(rows, f"{what}_id", known)
        except KeyError as error:
            raise UserError(
                f"{path}: a result has the unknown {what}_id {error}. The data's {what} ids are "
                f"{', '.join(map(repr, ids[:6]))}{', ...' * (len(ids) > 6)}. "
                "Is it an index in place of an id, or from another split?"
            ) from None
    results = Results(places["image"], places["category"], box_column(rows), column(rows, "score"))
    sound = np.isfinite(results.xywh.sum(1) + results.score) & (results.xywh[:, 2:].min(1) >= 0)
    if not sound.all():
        raise UserError(
            f"{path}: result number {np.argmin(sound) + 1} holds NaN, an infinity or a negative "
            "size. A bbox is [left, top, width, height]."
        )
    return results


def to_rows(results: Results, table: Table) -> list[Row]:
    """The detections with the user's own ids."""
    categories = [table.category_ids[label] for label in results.label.tolist()]
    ids = table.ids[results.image].tolist()
    return list(map(Row, ids, categories, results.xywh.tolist(), results.score.tolist()))


def write_results(path: PathLike, results: Results, table: Table) -> None:
    """Write a COCO results file."""
    write_json(path, to_rows(results, table))
