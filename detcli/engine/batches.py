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
from torch.utils.data import DataLoader, Dataset

from detcli.data.augment import Context, Sample, build_augmentations, placed, scaled
from detcli.data.cache import ImageCache
from detcli.data.crops import Crops, Windows, cropped
from detcli.data.table import Table
from detcli.engine.feature_cache import FeatureCache
from detcli.engine.group import Group
from detcli.engine.schedule import size_factor
from detcli.inference.card import Card
from detcli.interrupts import leave_job_signals
from detcli.models.batch import Batch
from detcli.parallel import in_threads

SHARED_MEMORY = "/dev/shm"


class Order(NamedTuple):
    """What makes one batch."""

    epoch: int
    rows: list[int]
    size: tuple[int, int]  # the width and height of its letterbox
    progress: float
    scale: float  # of the training size
    centres: dict[int, np.ndarray]  # of each row's crop, in pixels at the training size


class Batches(Dataset[Batch]):
    """Augmented batches of images of similar shape, so that little of each is padding."""

    def __init__(
        self,
        images: ImageCache,
        card: Card,
        size: int,
        group: Group,
        tokens: FeatureCache | None = None,
        teacher: FeatureCache | None = None,
    ) -> None:
        config, table = card.config.data, images.table
        self.images, self.preprocessing, self.group = images, card.preprocessing, group
        self.seed, self.start_size = card.config.train.seed, config.start_size
        self.augmentations, self.caches = build_augmentations(config.augment), (tokens, teacher)
        self.shapes = np.ceil(table.sizes * images.size / table.sizes.max(1, keepdims=True) - 0.5)
        self.crops = Crops(table, images.size, int(config.crop)) if config.crop else None
        self.weights = repeat_factors(table, config.balance)
        self.ready = self._ready()
        self.per_step = size * group.size
        self.steps = -(-len(table) // self.per_step)  # per epoch
        # Worked out here, so that loader processes share these arrays and do not each make them.
        _ = table.clipped, table.paths, table.ignored, table.starts

    def _ready(self) -> np.ndarray:
        """The rows that may be drawn. Where tokens are cached, those that have them by now."""
        tokens = self.caches[0]
        return np.arange(len(self.shapes)) if tokens is None else np.array(sorted(tokens.places))

    def epoch_draws(self, epoch: int) -> tuple[np.ndarray, Windows]:
        """The rows (steps, B) and the windows on them. A row comes as often as its weight asks."""
        rng = np.random.default_rng((self.seed, epoch))
        # Even steps along the summed weights: with equal weights, no image is left out.
        shuffled, draws = rng.permutation(self.ready), self.steps * self.per_step
        ends = np.cumsum(self.weights[shuffled])
        rows = shuffled[np.searchsorted(ends, (np.arange(draws) + rng.random()) * ends[-1] / draws)]
        # The jitter mixes neighbouring shapes, so that the same images do not always meet.
        aspect = np.log(self.shapes[rows].clip(1)) @ [1, -1] + rng.uniform(0, 0.1, len(rows))
        centres, sides = self._windows(rows, rng)
        steps = rng.permutation(np.lexsort((aspect, sides)).reshape(self.steps, -1))
        return rows[steps], Windows(centres[steps], sides[steps])

    def _windows(self, rows: np.ndarray, rng: np.random.Generator) -> Windows:
        if self.crops is None:
            return Windows(self.shapes[rows] / 2, np.full(len(rows), self.images.size))
        return self.crops.draw(rows, rng)

    def orders(self, step: int, progress: Callable[[int], float]) -> Iterator[Order]:
        """This rank's share of each step from `step` onwards, without end."""
        epoch, position = divmod(step, self.steps)
        while True:
            draws, windows = self.epoch_draws(epoch)
            for index in range(position, self.steps):
                rows, centres = draws[index], windows.centres[index]
                done = progress(epoch * self.steps + index)
                scale = size_factor(self.start_size, done)
                # Batch norm needs more than one cell on the coarsest map.
                shape = np.minimum(self.shapes[rows].max(0), windows.sides[index].max())
                sides = (shape * scale).clip(64).round().astype(int).tolist()
                size = self.preprocessing.letterbox_size(*sides)
                own = rows[self.group.rank :: self.group.size].tolist()
                yield Order(epoch, own, size, done, scale, dict(zip(rows, centres)))
            epoch, position = epoch + 1, 0

    def load(self, orders: Iterator[Order], workers: int, pin: bool) -> Iterator[Batch]:
        """The batches for `orders`."""
        self.ready = self._ready()  # more tokens may have been cached since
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
        rows = [int(self.ready[0])] * (self.per_step // self.group.size)
        size = self.preprocessing.letterbox_size(side, side)
        largest = self[Order(0, rows, size, 1.0, 1.0, {rows[0]: np.zeros(2)})]
        tensors = (largest.images, largest.tokens, largest.teacher)
        each = sum(tensor.nbytes for tensor in tensors if tensor is not None)
        on_the_way = 2 * (workers + 1) * self.group.local_size
        return 2 * on_the_way * each < shutil.disk_usage(SHARED_MEMORY).free

    def __getitem__(self, order: Order) -> Batch:
        samples = [self.augmented(row, order) for row in order.rows]
        rng = np.random.default_rng((self.seed, order.epoch, order.rows[0], 2))
        tokens, teacher = (c.warped(samples, order.epoch, rng) if c else None for c in self.caches)
        return replace(Batch.of(samples), tokens=tokens, teacher=teacher)

    def augmented(self, row: int, order: Order) -> Sample:
        """One image after all augmentations, letterboxed to the order's size."""
        rng = np.random.default_rng((self.seed, order.epoch, row, 1))

        def other() -> Sample:
            row = int(self.ready[rng.integers(len(self.ready))])
            return self._sample(row, self._windows(np.array([row]), rng).centres[0], order)

        sample = self._sample(row, order.centres[row], order)
        context = Context(rng, order.size, order.progress, other, order.epoch)
        for augment in self.augmentations:
            sample = augment(sample, context)
        return placed(sample, order.size)

    def _sample(self, row: int, centre: np.ndarray, order: Order) -> Sample:
        """One image, or its crop, at the order's share of the training size."""
        sample = Sample.of(self.images.table, row, self.images[row])
        if self.crops is not None:
            sample = cropped(sample, centre, np.divide(order.size, order.scale))
        return scaled(sample, order.scale, order.scale)


def repeat_factors(table: Table, most: float) -> np.ndarray:
    """(N,) weights: the root of how much rarer an image's rarest class is than the commonest
    (after Gupta et al., "LVIS"), up to `most`."""
    images_of, weights, learnt = table.images_per_class(), np.ones(len(table)), ~table.ignored
    rarity = images_of.max() / images_of[table.label[learnt]]
    np.maximum.at(weights, table.image[learnt], np.sqrt(rarity))
    return weights.clip(max=most)
