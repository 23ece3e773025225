"""Which pictures the report embeds. The page loads the others from the dataset's own files."""

from typing import Any

import numpy as np

from detcli.data.bands import Rule
from detcli.metrics.analysis import Kind
from detcli.report.cases import Cases
from detcli.report.crops import SIDE, Crop, cut_crops

WORST, WHOLE_SIDE = 12, 480
FIRST_PAGE = 30  # cases, as in cases.js
TRUE_POSITIVES = 6  # of each class
# These bound the time: a JPEG takes about 6 ms a megapixel to decode, and a crop 1 ms to cut.
MOST_CROPS, MOST_PIXELS, LEAST_PIXELS = 1000, 200e6, 0.3e6
SLOWER = 4  # other formats, beside JPEG
CROP_BYTES = 60  # of JSON around each crop


def embedded_pictures(cases: Cases, rule: Rule, most_bytes: int) -> dict[str, Any]:
    """The `whole` worst images by their place in the list, and `crops` by their box's row."""
    table = cases.table
    worst = cases.images[(cases.mistakes > 0) & (table.files[cases.images] != "")][:WORST]
    rows = _by_priority(cases)
    rows = rows[table.files[cases.image[rows]] != ""]
    rows = rows[np.isin(cases.image[rows], _decodable(cases, worst, rows))][:MOST_CROPS]
    own, target = cases.xyxy[rows], cases.xyxy[cases.target[rows]]
    around = np.hstack([np.minimum(own, target)[:, :2], np.maximum(own, target)[:, 2:]])
    crops = cut_crops(
        table,
        np.concatenate([worst, cases.image[rows]]),
        np.vstack([np.pad(table.sizes[worst], ((0, 0), (2, 0))), around]),
        rule=rule,
        side=np.repeat([WHOLE_SIDE, SIDE], [len(worst), len(rows)]),
        most_bytes=most_bytes - CROP_BYTES * (len(worst) + len(rows)),
    )
    places = np.searchsorted(np.sort(cases.images), worst)
    return {"whole": _keyed(places, crops), "crops": _keyed(rows, crops[len(worst) :])}


def _by_priority(cases: Cases) -> np.ndarray:
    """The cases that deserve a crop: the first page of all errors, then that of each kind, and
    then the cases of each class and kind in turn."""
    rows = cases.at_threshold()
    kind, right = cases.kind[rows], cases.kind[rows] == Kind.TRUE_POSITIVE
    turn = _ranks(cases.label[rows] * (kind.max(initial=0) + 1) + kind)
    priority = np.select(
        [
            right,
            _ranks(right) < FIRST_PAGE,
            _ranks(kind) < FIRST_PAGE,
            cases.suspect[rows] & (_ranks(cases.suspect[rows]) < FIRST_PAGE),
        ],
        [turn + FIRST_PAGE, -2, -1, -1],
        turn,
    )
    order = np.argsort(priority, kind="stable")
    return rows[order][(~right | (turn < TRUE_POSITIVES))[order]]


def _decodable(cases: Cases, worst: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The images that there is time to decode: the `worst`, and those of the first `rows`."""
    images = np.array(list(dict.fromkeys([*worst.tolist(), *cases.image[rows].tolist()])), np.int64)
    pixels = np.maximum(cases.table.sizes[images].prod(1), LEAST_PIXELS)
    jpeg = [file.lower().endswith((".jpg", ".jpeg")) for file in cases.table.files[images]]
    work = np.cumsum(np.where(jpeg, pixels, SLOWER * pixels))
    return images[(work <= MOST_PIXELS) | np.isin(images, worst)]


def _ranks(groups: np.ndarray) -> np.ndarray:
    """Each item's place among the items of its group."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _keyed(keys: np.ndarray, crops: list[Crop | None]) -> dict[int, Crop]:
    return {key: crop for key, crop in zip(keys.tolist(), crops) if crop}
