"""The bridge to pycocotools, which hands it only input that it scores correctly."""

import contextlib
import io
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detcli.data.formats import coco
from detcli.data.table import Table
from detcli.metrics.results import Results, to_rows


def pycocotools_curves(table: Table, results: Results, max_dets: int) -> tuple[np.ndarray, ...]:
    """Precision (A, C, T, R) and recall (A, C, T, 3), laid out as in `Curves`.

    pycocotools gets fresh annotation ids from 1, and its arrays are read directly, because its
    summary gives -1 for any cap but 100.
    """
    plain = replace(
        table,
        ids=np.argsort(np.argsort(table.ids, kind="stable")),
        category_ids=list(range(len(table.classes))),
        crowd=table.ignored,
    )
    truth = coco.document(plain)
    detections = [
        {**msgspec.structs.asdict(row), "id": number, "area": row.bbox[2] * row.bbox[3]}
        for number, row in enumerate(to_rows(results, plain), start=1)
    ]
    with contextlib.redirect_stdout(io.StringIO()):
        # `loadRes` would refuse an empty list.
        scorer = COCOeval(_indexed(truth), _indexed({**truth, "annotations": detections}), "bbox")
        scorer.params.maxDets = [min(1, max_dets), min(10, max_dets), max_dets]
        scorer.evaluate()
        scorer.accumulate()
    precision = scorer.eval["precision"][..., -1].transpose(3, 2, 0, 1)
    recall = scorer.eval["recall"].transpose(2, 1, 0, 3)
    return tuple(np.where(values < 0, np.nan, values) for values in (precision, recall))


def _indexed(document: dict[str, Any]) -> COCO:
    index = COCO()
    index.dataset = document
    index.createIndex()
    return index
