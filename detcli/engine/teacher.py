"""Distillation: what a student takes from a teacher.

The teacher labels the unlabelled images, and on all images its features are a hint that the
student's neck learns to match. It sees each image once, before training.
"""

import time
from dataclasses import replace
from pathlib import Path

from detcli.config import Config
from detcli.console import log, progress
from detcli.data.augment import build_augmentations
from detcli.data.classes import lacking_classes, match_classes
from detcli.data.repeats import new_images
from detcli.data.table import Dataset, Table
from detcli.engine.batches import Batches
from detcli.engine.feature_cache import FeatureCache, map_of, traceable
from detcli.engine.schedule import time_share
from detcli.engine.stored import Stored, open_stored
from detcli.errors import UserError
from detcli.files import cache_folder
from detcli.inference.journal import as_table, detect_files
from detcli.inference.sources import image_files
from detcli.models.detector import Detector
from detcli.models.losses.hint import STRIDE


def open_teacher(config: Config, classes: list[str]) -> Stored | None:
    """The run's teacher, set to the run's device. One that takes text gets the `classes`."""
    if config.train.teacher is None:
        if config.data.unlabelled is not None:
            raise UserError("--unlabelled needs a --teacher to label the images.")
        return None
    if config.model.hub is not None:
        raise UserError("A model of the hub can be a teacher, but not a student.")
    if not traceable(build_augmentations(config.data.augment)):
        raise UserError("--teacher needs augmentations that set `traces_pieces`, as detcli's do.")
    teacher = open_stored(config.train.teacher)
    teacher.require_torch()
    card = teacher.labelling(teacher.card.finding(classes) if teacher.takes_text else teacher.card)
    card.config.train.device, card.config.train.precision = (
        config.train.device,
        config.train.precision,
    )
    return replace(teacher, card=card)


def cache_hints(teacher: Stored, config: Config, batches: Batches, folder: Path) -> FeatureCache:
    """The teacher's features, of as many training images as memory and time allow."""
    until = time.monotonic() + time_share(config.train)
    detector, images = teacher.predictor().detector, batches.images
    assert isinstance(detector, Detector)
    preprocessing, rows = teacher.card.preprocessing, range(len(images.table))
    if teacher.card.hub is None:  # ours take any size, and the images have no more to show
        preprocessing = preprocessing.at(images.size)
    maps = (
        map_of(lambda batch: detector.hints(batch.to(detector.device)), preprocessing, images[row])
        for row in progress(rows, desc="Asking the teacher")
        if row == 0 or time.monotonic() < until
    )
    cache = FeatureCache(maps, STRIDE, folder, config.data.features_gb * 1e9)
    log.info(f"{teacher.name} teaches its features on {len(cache.maps):,} images.")
    return cache


def taught_images(teacher: Stored, config: Config, dataset: Dataset) -> Table:
    """The images of `data.unlabelled`, with the teacher's boxes in the dataset's classes.

    A box between half the teacher's threshold and the threshold is neither object nor background.
    """
    card = teacher.card
    places = match_classes(card.classes, dataset.classes)
    if lacking := lacking_classes(places, *dataset.splits.values()):
        raise UserError(
            f"The teacher lacks the classes {', '.join(lacking[:10])}, so on unlabelled images it "
            "would teach them as background. Fine-tune it first, or use data.rename."
        )
    # A validation image that is trained on would make every score read too high.
    files = new_images(given := image_files(str(config.data.unlabelled)), dataset)
    if not files:
        raise UserError(f"{config.data.unlabelled}: holds only images that the dataset has too.")
    if copies := len(given) - len(files):
        log.info(f"note: unlabelled images that the dataset has too ({copies:,}) are left out.")
    # Kept in the cache, so that a resumed run has the very same boxes.
    journal = cache_folder() / "taught" / f"{teacher.fingerprint(card)}.jsonl"
    journal.parent.mkdir(parents=True, exist_ok=True)
    threshold, skip = card.calibration.threshold, config.data.skip_bad_images
    on_error = (lambda error: log.warning(f"note: left out: {error}")) if skip else None
    entries = detect_files(files, teacher.predictor, threshold / 2, journal, on_error)
    table, scores = as_table(entries, card.classes)
    table = replace(table, crowd=scores < threshold).with_classes(dataset.classes, places)
    log.info(f"The teacher found {(~table.crowd).sum():,} objects in {len(table):,} more images.")
    return table
