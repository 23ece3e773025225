"""Distillation: a teacher's pseudo-labels on unlabelled images, and its features on all images."""

from dataclasses import replace
from pathlib import Path

from detcli.config import Config
from detcli.console import log
from detcli.data.augment import traceable
from detcli.data.cache import ImageCache
from detcli.data.classes import lacking_classes, match_classes
from detcli.data.repeats import new_images
from detcli.data.table import Dataset, Table
from detcli.engine.feature_cache import FeatureCache
from detcli.errors import UserError
from detcli.files import cache_folder
from detcli.inference.inputs import image_files
from detcli.inference.journal import as_table, detect_files
from detcli.inference.predictor import Predictor
from detcli.models.detector import Detector
from detcli.models.losses.distillation import STRIDE
from detcli.runtimes import in_torch
from detcli.sources import open_model


class Teacher:
    """The config's teacher, on the run's device. One that takes text gets the `classes`."""

    def __init__(self, config: Config, classes: list[str]) -> None:
        if config.train.teacher is None:
            raise UserError("--unlabelled needs a --teacher to label the images.")
        if config.model.hub is not None:
            raise UserError("A model of the hub can be a teacher, but not a student.")
        if not traceable(config.data.augment):
            raise UserError("--teacher needs augmentations that set `traces_pieces`.")
        hardware = {"train.device": config.train.device, "train.precision": config.train.precision}
        model = open_model(config.train.teacher).configured(hardware).for_labelling()
        self.config, self.model = config, model.finding(classes) if model.takes_text else model
        self.predictor: Predictor = in_torch(self.model)

    def features(self, images: ImageCache, folder: Path, seconds: float) -> FeatureCache:
        """Its feature maps of as many training images as `data.features_gb` and the time allow."""
        detector, preprocessing = self.predictor.detector, self.model.card.preprocessing
        assert isinstance(detector, Detector)
        if self.model.is_native:  # it takes any size, and the images have no more to show
            preprocessing = preprocessing.at(images.size)
        cache = FeatureCache(folder, STRIDE).fill(
            lambda batch: detector.feature_map(batch.to(detector.device)),
            preprocessing,
            images,
            gigabytes=self.config.data.features_gb,
            seconds=seconds,
        )
        log.info(f"Distilling the features of {self.model.name} on {len(cache.maps):,} images.")
        return cache

    def pseudo_labels(self, dataset: Dataset) -> Table:
        """The images of `data.unlabelled`, with the teacher's boxes in the dataset's classes.

        A box that scores between half the teacher's threshold and the threshold is ignored.
        """
        card, data = self.model.card, self.config.data
        places = match_classes(card.classes, dataset.classes)
        if lacking := lacking_classes(places, *dataset.splits.values()):
            raise UserError(
                f"The teacher lacks the classes {', '.join(lacking[:10])}, so its pseudo-labels "
                "would make them background. Fine-tune it first, or use data.rename."
            )
        # A validation image that is trained on would make every score read too high.
        files = new_images(given := image_files(str(data.unlabelled)), dataset)
        if not files:
            raise UserError(f"{data.unlabelled}: holds only images that the dataset has too.")
        if copies := len(given) - len(files):
            log.info(f"note: unlabelled images that the dataset has too ({copies:,}) are left out.")
        # Kept in the cache, so that a resumed run has the very same boxes.
        journal = cache_folder() / "taught" / f"{self.model.fingerprint()}.jsonl"
        journal.parent.mkdir(parents=True, exist_ok=True)
        threshold, skip = card.calibration.threshold, data.skip_bad_images
        on_error = (lambda error: log.warning(f"note: left out: {error}")) if skip else None
        entries = detect_files(files, lambda: self.predictor, threshold / 2, journal, on_error)
        table, scores = as_table(entries, card.classes)
        table = replace(table, crowd=scores < threshold).with_classes(dataset.classes, places)
        log.info(f"Pseudo-labels: {(~table.crowd).sum():,} boxes on {len(table):,} more images.")
        return table
