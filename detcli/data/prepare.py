"""From a config's `data` section to the tables that training and scoring use."""

import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from detcli.config import DataConfig
from detcli.console import log
from detcli.data.cache import ImageCache, TileCache
from detcli.data.checks import (
    announce,
    check_labels,
    readable_images,
    small_box_advice,
)
from detcli.data.classes import check_renames, rename_classes
from detcli.data.pixels import CORRUPT, MISSING
from detcli.data.read import read_dataset
from detcli.data.split import hold_out, image_keys, recorded
from detcli.data.table import SPLITS, Dataset, Problems, Table, join_tables
from detcli.data.tree import split_named
from detcli.errors import UserError


class Splits(NamedTuple):
    """A run's tables. `held_out` names the images of `val`, if they were chosen here."""

    train: Table
    val: Table
    held_out: list[str] | None


class TrainingData(NamedTuple):
    """A run's tables with their images."""

    train: ImageCache
    val: ImageCache

    def digest(self) -> str:
        """Changes when the images' names, the labels or the split do."""
        digest = hashlib.blake2b(digest_size=8)
        for table in (self.train.table, self.val.table):
            digest.update(repr((table.classes, table.names.tolist())).encode(errors="replace"))
            for column in (table.image, table.label, table.xywh, table.ignored):
                digest.update(np.ascontiguousarray(column).data)
        return digest.hexdigest()


def checked_labels(config: DataConfig) -> Dataset:
    """The train and val splits, after the quick checks."""
    dataset = read_labels(config, ("train", "val"))
    check_labels(dataset)
    return dataset


def split_data(
    config: DataConfig,
    dataset: Dataset,
    held_out: Sequence[str] | None = None,
    pseudo_labels: Table | None = None,
) -> Splits:
    """`held_out` repeats an earlier run's split. `pseudo_labels` are only ever trained on."""
    skip, problems = config.skip_bad_images, dataset.problems
    whole = _unsplit(dataset)
    if whole is None:
        train, val = (readable_images(dataset.splits[s], problems, skip) for s in ("train", "val"))
        keys = None
    else:
        whole = readable_images(whole, problems, skip)
        mask = hold_out(whole, config.val_share) if held_out is None else recorded(whole, held_out)
        train, val = whole.select_images(~mask), whole.select_images(mask)
        keys = np.array(image_keys(whole))[mask].tolist()
        log.info(
            f"The data has no separate train and val: holding out {len(val):,} images for val."
        )
    for split, table in (("train", train), ("val", val)):
        if not (table.visible & ~table.ignored).any():
            raise UserError(f"{config.path}: no labels found in {split}. See `detcli data check`.")
    return Splits(
        train if pseudo_labels is None else join_tables([train, pseudo_labels]), val, keys
    )


def load_images(config: DataConfig, splits: Splits, problems: Problems) -> TrainingData:
    """Decode and cache the images at the config's size, and tell what is wrong with the data."""
    caches, size = [], int(config.size)
    budget = 0 if config.tile else config.cache_gb * 1e9
    for table in (splits.train, splits.val):
        caches.append(cache := ImageCache(table, size))
        budget = cache.fill(budget, problems)
        cache.table = readable_images(table, problems, config.skip_bad_images)
    train, val = caches
    announce(problems)
    if config.tile:
        train = TileCache(train.table, size, config.tile)
    elif advice := small_box_advice(train.table, size):
        log.warning(f"note: {advice}.")
    return TrainingData(train, val)


def scoring_table(
    config: DataConfig,
    split: str | None,
    held_out: Sequence[str] | None,
    with_images: bool,
    inherited: Collection[str] = (),
    dataset: Dataset | None = None,
) -> Table:
    """One split to score on: by default `val`, or the only one there is.

    `held_out` names the validation images that a training run chose from this dataset, and
    `inherited` the classes that it renamed, which another dataset need not have.
    """
    wanted = split_named(split or "val")
    if wanted is None:
        raise UserError(f"Unknown split '{split}'. Choose from: {', '.join(SPLITS)}.")
    dataset = dataset or read_labels(config, SPLITS if held_out else (wanted,), inherited)
    whole = _unsplit(dataset) if held_out and wanted != "test" else None
    if held_out and whole is not None and (mask := recorded(whole, held_out)).any():
        table = whole.select_images(mask if wanted == "val" else ~mask)
        log.info(f"Scoring the {len(table):,} images that the run used as {wanted}.")
        if gone := len(held_out) - mask.sum():
            log.warning(f"note: {gone:,} of the run's val images are gone, or have changed.")
    elif wanted in dataset.splits:
        table = dataset.splits[wanted]
    elif split is None and len(dataset.splits) == 1:
        (table,) = dataset.splits.values()
        log.info(f"The data has no val split: scoring all its {len(table):,} images.")
    else:
        have = ", ".join(dict.fromkeys([*dataset.splits, *["val"] * bool(held_out)]))
        raise UserError(f"{config.path} has no {wanted} split. Choose one with --split: {have}.")
    problems = dataset.problems
    if with_images:
        ImageCache(table, 64).fill(0, problems)
        table = readable_images(table, problems, config.skip_bad_images)
    elif ((table.sizes.min(1)[table.image] <= 0) & ~table.xywh.any(1)).any():
        readable_images(table, problems, skip=False)  # its boxes are shares of an unknown size
    else:
        problems = Problems(p for p in problems if p.kind not in (MISSING, CORRUPT))
    announce(problems)
    return table


def read_labels(
    config: DataConfig, splits: Sequence[str], inherited: Collection[str] = ()
) -> Dataset:
    """Those `splits` of the config's data, with its classes renamed."""
    dataset = read_dataset(config.path, config.images, splits)
    check_renames([*dataset.classes, *inherited], config.rename)
    dataset.splits = {
        s: rename_classes(table, config.rename) for s, table in dataset.splits.items()
    }
    return dataset


def _unsplit(dataset: Dataset) -> Table | None:
    """The table to hold validation images out of, or None if there are both train and val."""
    if "train" in dataset.splits and "val" in dataset.splits:
        return None
    return next(iter(dataset.splits.values()))
