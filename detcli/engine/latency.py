"""A model's latency: from a decoded image to its boxes, one image at a time, on this machine."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detcli import runtimes
from detcli.config import Config, load_config
from detcli.data.bands import Rule
from detcli.data.images import ImageError, read_image
from detcli.data.table import Table
from detcli.engine.feature_cache import spaced
from detcli.inference.card import Card
from detcli.inference.predictor import Predictor
from detcli.inference.preprocess import Preprocessing
from detcli.models.build import build_detector
from detcli.sources import InMemory

IMAGES = 15
PEAKS_PER_OBJECT, FALSE_PEAKS = 1.5, 6  # what a trained head finds in an image
SECONDS = 1.0  # of predicting, after which no further image is timed


class Latency(NamedTuple):
    """The median time for an image, and the runtime that took it."""

    milliseconds: float
    runtime: str


def measure_latency(predictor: Predictor, table: Table) -> Latency:
    """Time a predictor on a few of a table's images."""
    times: list[float] = []
    for pixels in _images(table, predictor.card.preprocessing.rule):
        predictor.predict(pixels)  # a new shape is planned once
        begun = time.perf_counter()
        predictor.predict(pixels)
        times.append(time.perf_counter() - begun)
        if 2 * sum(times) > SECONDS:
            break
    return Latency(1000 * float(np.median(times)), getattr(predictor.detector, "runtime", "torch"))


def _images(table: Table, rule: Rule) -> Iterator[np.ndarray]:
    """Evenly spaced ones. Before training has checked them, some may be corrupt."""
    rows, errors = spaced(len(table), min(IMAGES / len(table), 1)), []
    for row in rows:
        try:
            yield read_image(table.files[row], rule=rule)[0]
        except ImageError as error:
            errors.append(error)
    if len(errors) == len(rows):
        raise errors[0]


def untrained_milliseconds(table: Table, config: Config) -> float:
    """What a planned model would take on a table's images."""
    # An untrained head finds nothing, so its refiner is made to take the boxes that it will.
    boxes = config.model.refiner.boxes
    if config.model.refiner.peaks:
        objects = np.median(np.diff(table.starts))
        boxes = min(boxes, round(PEAKS_PER_OBJECT * objects) + FALSE_PEAKS)
    config = load_config(None, {"model.refiner": {"min_score": 0, "boxes": boxes}}, config)
    card = Card(
        config=config,
        classes=table.classes,
        category_ids=table.category_ids,
        preprocessing=Preprocessing(int(config.data.size), tile=config.data.tile),
    )
    network = build_detector(config.model, len(table.classes))
    predictor = runtimes.for_timing(InMemory("untrained", card, network=network))
    return measure_latency(predictor, table).milliseconds
