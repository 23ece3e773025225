"""From a config's `data` section to the tables that training and scoring use."""

import hashlib
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from detcli.config import DataConfig
from detcli.console import log
from detcli.data.augment import horizontal_flip
from detcli.data.bands import Rule
from detcli.data.cache import ImageCache, TileCache
from detcli.data.checks import (
    USUAL,
    announce,
    check_labels,
    readable_images,
    small_box_advice,
)
from detcli.data.classes import check_renames, rename_classes
from detcli.data.images import ImageError, read_image
from detcli.data.mirror import Mirrored, mirrored_classes
from detcli.data.pixels import CORRUPT, MISSING
from detcli.data.read import read_dataset
from detcli.data.repeats import leaked
from detcli.data.split import FEWEST_TO_SPLIT, choose_val, image_keys, in_record, recorded
from detcli.data.table import SPLITS, Dataset, Problems, Table, join_tables
from detcli.data.tree import split_named
from detcli.errors import UserError

FEW_TO_SCORE = 20  # images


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
    unseen: Collection[str] = (),
    trained_on: bytes | None = None,
) -> Splits:
    """Choose val where the data has none, and leave its leaks out of train.

    `held_out` repeats a resumed run's split. `unseen` are the images that a parent or a teacher
    held out, and `trained_on` is its `training_record`: without one, it may have trained on any
    other. `pseudo_labels` are only ever trained on.
    """
    skip, problems = config.skip_bad_images, dataset.problems
    pool = [readable_images(table, problems, skip) for table in run_pool(dataset)]
    if held_out is not None:
        masks = recorded(pool, held_out)
    else:
        masks = _val_masks(config, pool, dataset.unsplit, unseen, trained_on)
    train, val = pool[0].select_images(~masks[0]), _joined(pool, masks)
    leaks = np.zeros(len(train), bool) if config.keep_leaks else leaked(train, val)
    if leaks.mean() > 0.5 and held_out is None and len(pool) == 2 and len(val) >= FEWEST_TO_SPLIT:
        log.warning("note: most of train is in val too, so only a share of val is kept for it.")
        (masks[1],) = _val_masks(config, pool[1:], (), (), trained_on)
        leaks = leaked(train, val := _joined(pool, masks))
    if leaks.all():
        log.warning("note: train and val are the same few images, so the score will read too high.")
    elif leaks.any():
        for file in train.files[leaks]:
            problems.add("leaks", file, "is in val too, or a near copy is; left out of training")
        train = train.select_images(~leaks)
    keys = None
    if masks[0].any() or not masks[-1].all() or len(dataset.unsplit) >= FEWEST_TO_SPLIT:
        keys = np.array(image_keys(pool))[np.concatenate(masks)].tolist()
        log.info(f"Holding out {len(val):,} images for val.")
        if len(val) < FEW_TO_SCORE:
            log.info("note: so few give a rough score. `detcli cross-validate` scores on them all.")
    for split, table in (("train", train), ("val", val)):
        if not (table.visible & ~table.ignored).any():
            raise UserError(f"{config.name}: no labels found in {split}. See `detcli data check`.")
    note_model_labels(val)
    if train.background or dataset.unlabelled.total():
        background, unlabelled = train.background, dataset.unlabelled.total()
        log.info(f"Images without boxes: {background:,} background, {unlabelled:,} unlabelled.")
    return Splits(join_tables([train, pseudo_labels]) if pseudo_labels else train, val, keys)


def _val_masks(
    config: DataConfig,
    pool: list[Table],
    unsplit_files: Collection[str],
    unseen: Collection[str],
    trained_on: bytes | None,
) -> list[np.ndarray]:
    """For each table of the pool, a mask (N,) of the images that validate."""
    whole = join_tables(pool)
    given = np.arange(len(whole)) >= len(pool[0])
    # Of several datasets, one that has no val split gives a share of its images to val.
    unsplit = ~given & np.array([len(pool) == 1 or file in unsplit_files for file in whole.files])
    kept = np.concatenate(recorded(pool, unseen)) & unsplit if unseen else np.zeros_like(given)
    if kept.all():  # some must train
        kept[:] = False
    trained = unsplit & ~kept if kept.any() else np.zeros_like(given)
    if trained_on is not None and not config.keep_leaks:
        trained = in_record(whole, trained_on)
    val = choose_val(whole, given | kept, unsplit, trained, config.val_share)
    if not val.any() and given.any():
        log.warning("note: the earlier model was trained on val, so the score will read too high.")
        val = given
    elif not val.any() and trained.any():
        raise UserError(
            f"{config.name}: the earlier model was trained on these images, or on their scenes, so "
            "none can validate. Add images that it has not seen with another --data, or allow a "
            "score that reads too high with --set data.keep_leaks=true."
        )
    elif not val.any():
        raise UserError("Training needs a class in two different images, to validate on one.")
    elif seen := (given & trained).sum():
        log.warning(f"note: the earlier model was trained on {seen:,} images of val: left out.")
    return np.split(val, [len(pool[0])])[: len(pool)]


def note_model_labels(table: Table) -> None:
    """Say if a score on the table is partly one against a model's labels."""
    if count := table.model_labelled.sum():
        log.warning(
            f"note: {count:,} of the {len(table):,} images to score on are model-labelled, so the "
            "score measures agreement with that model, not the truth."
        )


def changed_by_flip(config: DataConfig, table: Table) -> list[Mirrored]:
    """The classes that a horizontal flip would change, if the config leaves the flip open."""

    def pixels_of(row: int) -> np.ndarray:
        try:
            return read_image(table.files[row], USUAL)[0]
        except ImageError:  # `load_images` names it, with all the others
            return np.zeros((USUAL, USUAL, 3), np.uint8)

    return mirrored_classes(table, pixels_of) if horizontal_flip(config.augment) == "auto" else []


def load_images(
    config: DataConfig, splits: Splits, problems: Problems, rule: Rule = "stretch"
) -> TrainingData:
    """Decode and cache the images at the config's size, and tell what is wrong with the data."""
    caches, size = [], int(config.size)
    budget = 0 if config.tile else config.cache_gb * 1e9
    for table in (splits.train, splits.val):
        caches.append(cache := ImageCache(table, size, rule))
        budget = cache.fill(budget, problems)
        cache.table = readable_images(table, problems, config.skip_bad_images)
    train, val = caches
    announce(problems)
    if config.tile:
        train = TileCache(train.table, size, config.tile, rule)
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
    pool = run_pool(dataset)
    masks = recorded(pool, held_out) if held_out and wanted != "test" else []
    if held_out and (found := sum(mask.sum() for mask in masks)):
        table = _joined(pool, masks) if wanted == "val" else pool[0].select_images(~masks[0])
        log.info(f"Scoring the {len(table):,} images that the run used as {wanted}.")
        if gone := len(held_out) - found:
            log.warning(f"note: {gone:,} of the run's val images are gone, or have changed.")
    elif wanted in dataset.splits:
        table = dataset.splits[wanted]
    elif split is None and len(dataset.splits) == 1:
        (table,) = dataset.splits.values()
        log.info(f"The data has no val split: scoring all its {len(table):,} images.")
    else:
        have = ", ".join(dict.fromkeys([*dataset.splits, *["val"] * bool(held_out)]))
        raise UserError(f"{config.name} has no {wanted} split. Choose one with --split: {have}.")
    problems = dataset.problems
    if with_images:
        ImageCache(table, 64).fill(0, problems)
        table = readable_images(table, problems, config.skip_bad_images)
    elif ((table.sizes.min(1)[table.image] <= 0) & ~table.xywh.any(1)).any():
        readable_images(table, problems, skip=False)  # its boxes are shares of an unknown size
    else:
        problems = Problems(p for p in problems if p.kind not in (MISSING, CORRUPT))
    announce(problems)
    note_model_labels(table)
    return table


def read_labels(
    config: DataConfig, splits: Sequence[str], inherited: Collection[str] = ()
) -> Dataset:
    """Those `splits` of the config's data, with its classes renamed."""
    dataset = read_dataset(config.path, config.images, splits, config.missing_labels)
    check_renames([*dataset.classes, *inherited], config.rename)
    dataset.splits = {
        s: rename_classes(table, config.rename) for s, table in dataset.splits.items()
    }
    return dataset


def run_pool(dataset: Dataset) -> list[Table]:
    """The tables that a run draws on: train and val, or else the first split alone."""
    if "train" in dataset.splits and "val" in dataset.splits:
        return [dataset.splits["train"], dataset.splits["val"]]
    return [next(iter(dataset.splits.values()))]


def _joined(pool: list[Table], masks: list[np.ndarray]) -> Table:
    """The images of the pool that the masks pick."""
    tables = [table.select_images(mask) for table, mask in zip(pool, masks)]
    return join_tables([table for table in tables if len(table)] or tables)
