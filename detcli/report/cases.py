"""The objects and detections that the report lists, as one table of boxes for its script."""

import json
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from detcli.data.table import Table
from detcli.metrics.analysis import FALSE_NEGATIVE, Analysis, Kind
from detcli.ops.boxes import to_xyxy

OBJECT = len(Kind)  # the kind of a labelled box that is to be found
LIST_BYTES, BOX_BYTES = 7_000_000, 32  # of JSON: for the whole list, and for one box in it
LOWEST_SCORE = 10  # in thousandths, as all scores here
SPARE_DETECTIONS = 30_000  # under the threshold; more would only take the room of crops


@dataclass(frozen=True)
class Cases:
    """B boxes, sorted by image: all objects of the listed images, and their detections that score
    `floor` or more. Scores are whole thousandths, rounded down, so that they compare exactly."""

    table: Table
    images: np.ndarray  # (n,) the rows of the listed images, those with most mistakes first
    mistakes: np.ndarray  # (n,) how many each has at the threshold
    threshold: int
    floor: int
    image: np.ndarray  # (B,) row in the table
    label: np.ndarray  # (B,)
    kind: np.ndarray  # (B,) a detection's Kind; OBJECT or IGNORED for an object
    score: np.ndarray  # (B,) 0 for an object
    xyxy: np.ndarray  # (B, 4) whole pixels
    target: np.ndarray  # (B,) the object that a detection matched or was aimed at; else itself
    confused: np.ndarray  # (B,) bool: counts for its target's class in the confusion matrix
    suspect: np.ndarray  # (B,) bool: a likely label mistake

    def at_threshold(self) -> np.ndarray:
        """The true positives and errors in the page's order: detections by falling score, and then
        false negatives by falling area."""
        kept = np.flatnonzero((self.score >= self.threshold) & (self.kind != Kind.IGNORED))
        kept = kept[self.kind[kept] != OBJECT]
        unfound = self.kind == OBJECT
        unfound[self.target[kept[self.kind[kept] == Kind.TRUE_POSITIVE]]] = False
        objects = np.flatnonzero(unfound)
        area = (self.xyxy[objects, 2:] - self.xyxy[objects, :2]).prod(1)
        by_score, by_area = (np.argsort(-key, kind="stable") for key in (self.score[kept], area))
        return np.concatenate([kept[by_score], objects[by_area]])

    def to_json(self) -> dict[str, Any]:
        """Columns, with images numbered by their place in the table's order."""
        table, rows = self.table, np.sort(self.images)
        addresses = [_address(file) for file in table.files[rows]]
        parts = [address.split("/")[:-1] for address in addresses if address]
        folder = "/".join(same[0] for same in takewhile(lambda p: len(set(p)) == 1, zip(*parts)))
        return {
            "classes": table.classes,
            "kinds": [*(kind.title for kind in Kind), FALSE_NEGATIVE],
            "threshold": self.threshold,
            "folder": folder,
            "images": {
                "name": table.names[rows].tolist(),
                "file": [address.removeprefix(folder) for address in addresses],
                "size": table.sizes[rows].tolist(),
                "boxes": np.bincount(self.image, minlength=len(table))[rows].tolist(),
            },
            "label": self.label.tolist(),
            "kind": self.kind.tolist(),
            "score": self.score.tolist(),
            "xyxy": self.xyxy.ravel().tolist(),
            "back": (np.arange(len(self.target)) - self.target).tolist(),  # rows to the target
            "confused": np.flatnonzero(self.confused).tolist(),
            "suspect": np.flatnonzero(self.suspect).tolist(),
        }


def list_cases(analysis: Analysis, threshold: float) -> Cases:
    """Every case at `threshold`, which has three decimals, and lower scores as far as they fit.

    If the cases alone do not fit, the images with the fewest mistakes are left out.
    """
    table, results = analysis.table, analysis.results
    score, cut = _thousandths(results.score), round(threshold * 1000)
    counted = analysis.kind != Kind.IGNORED
    mistakes = analysis.mistakes_per_image(threshold)
    images, room = _images_that_fit(table, results.image[counted & (score >= cut)], mistakes)
    listed = np.isin(np.arange(len(table)), images)
    counted &= listed[results.image]
    floor = _floor(score[counted], cut, min(room, SPARE_DETECTIONS))
    objects = np.flatnonzero(listed[table.image])
    found = np.flatnonzero(counted & (score >= floor))
    image = np.concatenate([table.image[objects], results.image[found]])
    order = np.argsort(image, kind="stable")

    def joined(of_objects: np.ndarray, of_detections: np.ndarray) -> np.ndarray:
        return np.concatenate([of_objects[objects], of_detections[found]])[order]

    def among(detections: np.ndarray) -> np.ndarray:
        return joined(np.zeros(len(table.label), bool), np.isin(np.arange(len(score)), detections))

    aimed_at = joined(np.arange(len(table.label)), analysis.target)
    place = np.zeros(len(table.label) + 1, np.int64)  # of each object; the last is for no object
    place[objects] = np.argsort(order)[: len(objects)]
    return Cases(
        table,
        images,
        mistakes[images],
        cut,
        floor,
        image=image[order],
        label=joined(table.label, results.label),
        kind=joined(np.where(table.ignored, Kind.IGNORED, OBJECT), analysis.kind),
        score=joined(np.zeros_like(table.label), score),
        xyxy=to_xyxy(joined(table.xywh, results.xywh)).clip(-1e6, 1e6).round().astype(np.int64),
        target=np.where(aimed_at < 0, np.arange(len(order)), place[aimed_at]),
        confused=among(analysis.confused(threshold)),
        suspect=among(analysis.suspects()),
    )


def _images_that_fit(
    table: Table, kept: np.ndarray, mistakes: np.ndarray
) -> tuple[np.ndarray, int]:
    """The worst images that fit with their objects and the detections in the rows `kept`, and the
    number of further boxes that there is room for."""
    boxes = np.diff(table.starts) + np.bincount(kept, minlength=len(table))
    # An address repeats the name, percent-encoded, under a folder that is stored once.
    text = np.array([3 * len(json.dumps(name)) + 40 for name in table.names], np.int64)
    order = np.argsort(-mistakes, kind="stable")
    cost = (BOX_BYTES * boxes + text)[order]
    fits = np.cumsum(cost) <= LIST_BYTES
    return order[fits], int(LIST_BYTES - cost[fits].sum()) // BOX_BYTES


def _floor(scores: np.ndarray, threshold: int, room: int) -> int:
    """The lowest score that adds at most `room` detections to those at the threshold."""
    lower = np.sort(scores[scores < threshold])[::-1]
    floor = int(lower[room]) + 1 if len(lower) > room else LOWEST_SCORE
    return min(max(floor, LOWEST_SCORE), threshold)


def _thousandths(scores: np.ndarray) -> np.ndarray:
    """Rounded down; but 0.29 gives 290, though in floats it is a little less."""
    return np.floor((scores.clip(-1e9, 1e9) * 1000).round(8)).astype(np.int64)


def _address(file: str) -> str:
    return Path(file).absolute().as_uri() if file else ""
