"""Judging by a given model, and telling which images it has seen."""

from collections.abc import Iterator

import numpy as np
from scipy.special import log_softmax

from detcli import runtimes
from detcli.audit.evidence import LABELLED, MIN_SCORE, Opinion, most_detections
from detcli.console import log, progress
from detcli.data.cache import ImageCache
from detcli.data.classes import lacking_classes, match_classes
from detcli.data.read import read_dataset
from detcli.data.repeats import find_copies
from detcli.data.split import in_record, recorded
from detcli.data.table import Table
from detcli.errors import UserError
from detcli.metrics.results import Results
from detcli.ops import nms
from detcli.ops.boxes import iou, to_xyxy
from detcli.sources import HubModel, Model

CHUNK = 64  # images whose detections are held at once


def ready_for(model: Model, table: Table) -> Model:
    """The model, set up to find the table's objects."""
    if model.takes_text:
        model = model.finding(table.classes)
    if lacking := lacking_classes(match_classes(model.card.classes, table.classes), table):
        raise UserError(
            f"{model.name} cannot judge these labels, as it lacks the classes "
            f"{', '.join(lacking[:10])}. Leave out --model, and the audit trains its own."
        )
    return model.with_nms(max_detections=model.card.config.model.nms.room_for(table.most_boxes))


def seen_by(model: Model, table: Table, in_train: np.ndarray) -> np.ndarray:
    """A mask (N,) of the images that the model was trained on, and of their near copies.

    If that cannot be told, they are taken to be those `in_train` (N,).
    """
    seen = np.zeros(len(table), bool)
    if isinstance(model, HubModel):
        return seen
    if model.card.trained_on:
        seen = in_record(table, model.card.trained_on)
    # The record knows equal files only. Resized or recompressed copies show beside the originals.
    if (trained := _training_images(model)) is not None:
        return seen | (find_copies(table, trained) >= 0)
    if seen.any():
        return seen | (find_copies(table, table.select_images(seen)) >= 0)
    log.warning(
        f"note: cannot tell which images {model.name} was trained on, and takes them to be this "
        "data's train split."
    )
    return in_train


def opinions(model: Model, table: Table, wanted: np.ndarray) -> Iterator[Opinion]:
    """On the `wanted` (N,) images, in a random order."""
    predictor, images = runtimes.start(model, "auto"), ImageCache(table, 0)
    rows = np.random.default_rng(0).permutation(np.flatnonzero(wanted))
    for start in progress(range(0, len(rows), CHUNK), desc="Judging"):
        chunk = rows[start : start + CHUNK].tolist()
        results = predictor.results(images, chunk)
        for row in chunk:
            yield _opinion(table, row, results.select(results.image == row))


def _training_images(model: Model) -> Table | None:
    if not model.knows_data:
        return None
    data = model.card.config.data
    try:
        splits = read_dataset(data.path, data.images, ("train",), data.missing_labels).splits
    except UserError:
        return None
    table = next(iter(splits.values()))
    table = table.select_images(table.files != "")
    if model.card.trained_on:
        trained = in_record(table, model.card.trained_on)
    else:
        trained = ~recorded([table], model.card.held_out or ())[0]
    return table.select_images(trained) if trained.any() else None


def _opinion(table: Table, row: int, found: Results) -> Opinion:
    boxes = to_xyxy(found.xywh)

    def classes_at(places: np.ndarray) -> np.ndarray:
        """(K, C) from each class's best score on each box."""
        best = np.zeros((len(places), len(table.classes)))
        place, near = np.nonzero(iou(places[:, None], boxes) > LABELLED)
        np.maximum.at(best, (place, found.label[near]), found.score[near])
        return log_softmax(np.log(best + MIN_SCORE / 2), 1)

    def inspect(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return places, np.zeros((len(places), 0))

    keep = nms(boxes, found.score, LABELLED)[: most_detections(table, row)]
    keep = keep[found.score[keep] >= MIN_SCORE]
    classes = classes_at(boxes[keep]), classes_at(table.clipped[table.rows(row)])
    return Opinion(row, boxes[keep], found.score[keep], *classes, inspect)
