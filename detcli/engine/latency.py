"""A model's latency: from a decoded image to its boxes, one image at a time, on this machine."""

import time
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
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
SECONDS = 1.0  # after which no further image is timed


class Latency(NamedTuple):
    """The median time for an image, and the runtime that took it."""

    milliseconds: float
    runtime: str


def measure_latency(predictor: Predictor, table: Table) -> Latency:
    """Time a predictor on a few of a table's images."""
    times, until = list[float](), time.perf_counter() + SECONDS
    for pixels in _images(table, predictor.card.preprocessing.rule):
        predictor.predict(pixels)  # a new shape is planned once
        begun = time.perf_counter()
        predictor.predict(pixels)
        times.append(1000 * (time.perf_counter() - begun))
        if time.perf_counter() > until:
            break
    return Latency(float(np.median(times)), getattr(predictor.detector, "runtime", "torch"))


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


class Untrained:
    """Gives the milliseconds that a planned model would take on a table's images."""

    def __init__(self, table: Table) -> None:
        self.table, self.built = table, dict[bytes, Predictor]()

    def __call__(self, config: Config) -> float:
        # An untrained head finds nothing, so its refiner is made to take the boxes that it will.
        boxes = config.model.refiner.boxes
        if config.model.refiner.peaks:
            objects = np.median(np.diff(self.table.starts))
            boxes = min(boxes, round(PEAKS_PER_OBJECT * objects) + FALSE_PEAKS)
        refiner = {"model.refiner.min_score": 0, "model.refiner.boxes": boxes}
        config = load_config(None, refiner, config)
        preprocessing = Preprocessing(int(config.data.size), tile=config.data.tile)
        ids = self.table.category_ids
        card = Card(
            config=config, classes=self.table.classes, category_ids=ids, preprocessing=preprocessing
        )
        key = msgspec.json.encode(config.model)  # one export serves every size
        if key not in self.built:
            network = build_detector(config.model, len(card.classes))
            self.built[key] = runtimes.for_timing(InMemory("untrained", card, network=network))
        return measure_latency(Predictor(self.built[key].detector, card), self.table).milliseconds
