"""The bridge to pycocotools, which hands it only input that it scores correctly.

pycocotools keeps about 2 kB for each detection. So it matches one class on a few images at a time,
and only the flags that its `accumulate` reads are kept.
"""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detcli.console import progress
from detcli.data.table import Table
from detcli.metrics.results import Results

CHUNK = 20_000  # boxes that pycocotools holds at once
Boxes = list[dict[str, Any]]


def pycocotools_curves(table: Table, results: Results, max_dets: int) -> tuple[np.ndarray, ...]:
    """Precision (A, C, T, R) and recall (A, C, T, 3), laid out as in `Curves`.

    pycocotools' arrays are read directly, because its summary gives -1 for any cap but 100.
    """
    precision = np.full((4, len(table.classes), 10, 101), np.nan)
    recall = np.full((4, len(table.classes), 10, 3), np.nan)
    for label in progress(np.unique(table.label[~table.ignored]), desc="Scoring"):
        with contextlib.redirect_stdout(io.StringIO()):
            curves = _evaluate(_chunks(table, results, label, max_dets), max_dets)
        precision[:, label] = curves["precision"][:, :, 0, :, -1].transpose(2, 0, 1)
        recall[:, label] = curves["recall"][:, 0].transpose(1, 0, 2)
    return tuple(np.where(values < 0, np.nan, values) for values in (precision, recall))


def _evaluate(chunks: Iterator[tuple[Boxes, Boxes]], max_dets: int) -> dict[str, Any]:
    """Match each chunk of one class, and accumulate them as if they had been matched together."""
    images, by_area = list[int](), list[Boxes]([] for _ in range(4))
    for objects, detections in chunks:
        own = sorted({box["image_id"] for box in objects + detections})
        scorer = COCOeval(_indexed(own, objects), _indexed(own, detections), "bbox")
        scorer.params.maxDets = [min(1, max_dets), min(10, max_dets), max_dets]
        scorer.evaluate()
        images += own
        for number, matched in enumerate(scorer.evalImgs):
            kept = {key: matched[key].astype(bool) for key in ("dtMatches", "dtIgnore", "gtIgnore")}
            by_area[number // len(own)].append(kept | {"dtScores": np.array(matched["dtScores"])})
    scorer.evalImgs = [matched for area in by_area for matched in area]
    scorer.params.imgIds = scorer._paramsEval.imgIds = images
    scorer.accumulate()
    return dict(scorer.eval)


def _chunks(
    table: Table, results: Results, label: int, max_dets: int
) -> Iterator[tuple[Boxes, Boxes]]:
    """One class's objects and detections, in runs of whole images by rising image id."""
    rank = np.argsort(np.argsort(table.ids, kind="stable"))
    objects, found = np.flatnonzero(table.label == label), np.flatnonzero(results.label == label)
    found = found[np.lexsort((-results.score[found], rank[results.image[found]]))]
    image = rank[results.image[found]]
    found = found[np.arange(len(found)) - np.searchsorted(image, image) < max_dets]
    object_image, found_image = rank[table.image[objects]], rank[results.image[found]]
    chunk_of = np.bincount(np.r_[object_image, found_image]).cumsum() // CHUNK
    object_chunk, found_chunk = chunk_of[object_image], chunk_of[found_image]
    for chunk in np.union1d(object_chunk, found_chunk):
        rows, part = objects[object_chunk == chunk], results.select(found[found_chunk == chunk])
        truth = {"area": table.area[rows], "iscrowd": table.ignored[rows]}
        scores = {"area": part.xywh[:, 2] * part.xywh[:, 3], "score": part.score}
        yield (
            _boxes(image_id=rank[table.image[rows]], bbox=table.xywh[rows], **truth),
            _boxes(image_id=rank[part.image], bbox=part.xywh, **scores),
        )


def _boxes(**columns: np.ndarray) -> Boxes:
    """Annotations with ids from 1: pycocotools takes a match with the id 0 for no match."""
    rows = zip(*(values.tolist() for values in columns.values()))
    return [dict(zip(columns, row), id=n, category_id=0) for n, row in enumerate(rows, start=1)]


def _indexed(images: list[int], boxes: Boxes) -> COCO:
    index = COCO()  # `loadRes` would refuse an empty list
    index.dataset = {
        "images": [{"id": image} for image in images],
        "categories": [{"id": 0}],
        "annotations": boxes,
    }
    index.createIndex()
    return index
