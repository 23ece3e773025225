"""Training batches. Each is a function of the seed and its place in the run, and of nothing else,
so a resumed run and any number of loader processes see the same ones."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from detcli.config import DataConfig
from detcli.data.augment import Context, Piece, Sample, build_augmentations, placed, scaled
from detcli.data.cache import ImageCache
from detcli.data.table import Table
from detcli.engine.feature_cache import FeatureCache
from detcli.engine.group import Group
from detcli.engine.interrupts import leave_job_signals
from detcli.engine.schedule import size_factor
from detcli.inference.preprocess import Preprocessing
from detcli.models.batch import Batch
from detcli.parallel import in_threads

SHARED_MEMORY = "/dev/shm"
DROPOUT_EPOCHS = 12  # over which it rises: a short run has no time to overfit


class Order(NamedTuple):
    """What makes one batch."""

    epoch: int
    rows: list[int]
    canvas: tuple[int, int]
    progress: float
    scale: float  # of the training size


class Batches(Dataset[Batch]):
    """Augmented batches of images of similar shape, so that little of each is padding."""

    def __init__(
        self,
        images: ImageCache,
        config: DataConfig,
        preprocessing: Preprocessing,
        size: int,
        seed: int,
        group: Group,
    ) -> None:
        self.images, self.preprocessing, self.seed, self.group = images, preprocessing, seed, group
        self.augmentations = build_augmentations(config.augment)
        table, self.start_size, self.dropout = images.table, config.start_size, config.token_dropout
        self.shapes = np.ceil(table.sizes * images.size / table.sizes.max(1, keepdims=True) - 0.5)
        self.weights = repeat_factors(table, config.balance)
        self.tokens: FeatureCache | None = None  # the frozen ViT's
        self.hints: FeatureCache | None = None  # a teacher's
        self.per_step = size * group.size
        self.steps = -(-len(table) // self.per_step)  # per epoch
        # Worked out here, so that loader processes share these arrays and do not each make them.
        _ = table.clipped, table.paths, table.ignored, table.starts

    def plan(self, epoch: int) -> np.ndarray:
        """(steps, images per step): an epoch's rows, each as often as its weight asks."""
        rng, count = np.random.default_rng((self.seed, epoch)), len(self.shapes)
        # Even steps along the summed weights: with equal weights, no image is left out.
        shuffled, draws = rng.permutation(count), self.steps * self.per_step
        ends = np.cumsum(self.weights[shuffled])
        rows = shuffled[np.searchsorted(ends, (np.arange(draws) + rng.random()) * ends[-1] / draws)]
        # The jitter mixes neighbouring shapes, so that the same images do not always meet.
        aspect = np.log(self.shapes[rows].clip(1)) @ [1, -1] + rng.uniform(0, 0.1, len(rows))
        return rng.permutation(rows[np.argsort(aspect)].reshape(self.steps, -1))

    def orders(
        self, epoch: int, position: int, progress: Callable[[int], float]
    ) -> Iterator[Order]:
        """This rank's share of each step from a place in the run onwards, without end."""
        while True:
            for index, rows in enumerate(self.plan(epoch)[position:], start=position):
                done = progress(epoch * self.steps + index)
                scale = size_factor(self.start_size, done)
                # Batch norm needs more than one cell on the coarsest map.
                width, height = (
                    (self.shapes[rows].max(0) * scale).clip(64).round().astype(int).tolist()
                )
                own = rows[self.group.rank :: self.group.size].tolist()
                canvas = self.preprocessing.canvas(width, height)
                yield Order(epoch, own, canvas, done, scale)
            epoch, position = epoch + 1, 0

    def load(self, orders: Iterator[Order], workers: int, pin: bool) -> Iterator[Batch]:
        """The batches for `orders`."""
        cv2.setNumThreads(1)  # its threads would only fight the model's
        if not workers:
            return map(self.__getitem__, orders)
        if not self._suits_processes(workers):
            batches = in_threads(self.__getitem__, orders, workers, held=2 * workers)
            return map(Batch.pin_memory, batches) if pin else batches
        loader = DataLoader(
            self,
            batch_size=None,
            sampler=orders,
            num_workers=workers,
            pin_memory=pin,
            worker_init_fn=leave_job_signals,
            multiprocessing_context="fork",
        )
        return iter(loader)

    def _suits_processes(self, workers: int) -> bool:
        """Only a forked process shares the caches; a spawned one would also run the user's script
        again. And batches travel through /dev/shm, of which a container may have only 64 MB."""
        if sys.platform != "linux" or not os.path.isdir(SHARED_MEMORY):
            return False
        side = self.images.size
        rows = [0] * (self.per_step // self.group.size)
        largest = self[Order(0, rows, self.preprocessing.canvas(side, side), 1.0, 1.0)]
        tensors = (largest.images, largest.tokens, largest.hints)
        each = sum(tensor.nbytes for tensor in tensors if tensor is not None)
        on_the_way = 2 * (workers + 1) * self.group.local_size
        return 2 * on_the_way * each < shutil.disk_usage(SHARED_MEMORY).free

    def __getitem__(self, order: Order) -> Batch:
        samples = [self.augmented(row, order) for row in order.rows]
        caches = (self.tokens, self.hints)
        tokens, hints = (cache.assemble(samples) if cache else None for cache in caches)
        if tokens is not None and self.dropout:
            # Cached tokens are the same in every epoch, so a head would learn the images by heart.
            share = self.dropout * min(order.epoch / DROPOUT_EPOCHS, 1)
            rng = np.random.default_rng((self.seed, order.epoch, order.rows[0], 2))
            kept = rng.random((len(tokens), 1, 1, tokens.shape[3])) >= share
            tokens *= torch.from_numpy(kept) / (1 - share)
        return replace(Batch.of(samples), tokens=tokens, hints=hints)

    def augmented(self, row: int, order: Order) -> Sample:
        """One image after all augmentations, on the order's canvas."""
        rng = np.random.default_rng((self.seed, order.epoch, row, 1))

        def other() -> Sample:
            return scaled(
                self.sample(int(rng.integers(len(self.shapes)))), order.scale, order.scale
            )

        sample = scaled(self.sample(row), order.scale, order.scale)
        context = Context(rng, order.canvas, order.progress, other, order.epoch)
        for augment in self.augmentations:
            sample = augment(sample, context)
        return placed(sample, order.canvas)

    def sample(self, row: int) -> Sample:
        """One image at the training size, with the boxes that lie in it."""
        table, pixels = self.images.table, self.images[row]
        rows = table.rows(row)
        scale = np.tile(pixels.shape[1::-1] / table.sizes[row], 2)
        boxes = (table.clipped[rows] * scale).astype(np.float32)
        keep = (boxes[:, 2:] - boxes[:, :2]).min(1) > 0.01
        labels, ignored = table.label[rows][keep], table.ignored[rows][keep]
        frame = np.array([(0, 0), pixels.shape[1::-1]])
        return Sample(pixels, boxes[keep], labels, ignored, (Piece(row, frame, frame),))


def repeat_factors(table: Table, most: float) -> np.ndarray:
    """(N,) weights: the root of how much rarer an image's rarest class is than the commonest
    (after Gupta et al., "LVIS"), up to `most`."""
    images_of, weights, taught = table.images_per_class(), np.ones(len(table)), ~table.ignored
    rarity = images_of.max() / images_of[table.label[taught]]
    np.maximum.at(weights, table.image[taught], np.sqrt(rarity))
    return weights.clip(max=most)
