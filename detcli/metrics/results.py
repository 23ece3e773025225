"""Detections on a table's images, as columns and as a COCO results file."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import msgspec
import numpy as np

from detcli.data.formats.coco import JsonId
from detcli.data.table import Table
from detcli.files import PathLike, write_json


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


def to_rows(results: Results, table: Table) -> list[Row]:
    """The detections with the user's own ids."""
    categories = [table.category_ids[label] for label in results.label.tolist()]
    ids = table.ids[results.image].tolist()
    return list(map(Row, ids, categories, results.xywh.tolist(), results.score.tolist()))


def write_results(path: PathLike, results: Results, table: Table) -> None:
    """Write a COCO results file."""
    write_json(path, to_rows(results, table))
