"""Judging by cross-validation: each image by small models that learnt from other scenes only."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from detcli.audit.classifier import Classifier, describe, examples
from detcli.audit.evidence import Opinion
from detcli.audit.features import Extractor, Maps, MapStore, working_size
from detcli.audit.judge import Judge, taught_boxes
from detcli.console import log, progress
from detcli.data.images import ImageError
from detcli.data.split import scenes
from detcli.data.table import Table
from detcli.errors import UserError
from detcli.runtimes.device import one_per_core, prepare

FOLDS = 12  # of the classifier. Of k judges, which cost more, fold f gets number f % k.
TAUGHT = 1000  # images to learn from, at most
FEW = 200  # images, under which half of them would be too few to learn from
FEWEST_TOKENS = 50


class Folds:
    """Judges the `wanted` (N,) images of a table, until `time.monotonic()` reaches `until`.

    The features of the images that it learns from are kept in a nameless file in `scratch`.
    """

    def __init__(
        self, table: Table, wanted: np.ndarray, scratch: Path, device: torch.device, until: float
    ) -> None:
        prepare(device)
        self.table, self.wanted, self.device, self.until = table, wanted, device, until
        self.extract, self.store = Extractor(working_size(table), device), MapStore(scratch)
        self.rng = np.random.default_rng(0)
        rows = self._shuffled()
        self.rows = rows[: self._affordable(rows)]
        self.fold = self._deal()

    def opinions(self) -> Iterator[Opinion]:
        """Learn, and then judge the images in a random order."""
        rest, feature_seconds = self._store_features()
        taught = np.array(self.store.rows, int)
        kept, boxes = taught[self.wanted[taught]].tolist(), taught_boxes(self.table, taught)
        count = 2 if len(taught) >= FEW else 4
        if len(np.unique(self.fold[self.table.image[boxes]] % count)) < 2:
            raise UserError(
                "Too few different images with labels to judge one by the others. Give more "
                "images or more --minutes, or a --model that was trained on other images."
            )
        classify, example = self._classifier(boxes), self.store[taught[0]]
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            judges = [Judge(self.table, example) for _ in range(count)]
        for judge in judges:
            judge.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        total, seconds = len(kept) + len(rest), self._left()
        if math.isfinite(seconds):
            later = total * judges[0].seconds_per_image(example) + len(rest) * feature_seconds
            seconds = 0.85 * max(self._left() - later, 0.3 * self._left())
        self._train(judges, taught, seconds)
        images = chain(((row, self.store[row]) for row in kept), self._features(rest))
        for row, maps in progress(images, desc="Judging", total=total):
            if self._left() < 0:
                break
            fold = self.fold[row]
            yield judges[fold % count].opinion(row, maps, partial(classify, fold))

    def _left(self) -> float:
        return self.until - time.monotonic()

    def _shuffled(self) -> np.ndarray:
        """The rows to learn from, at least half of them with labels, and then those to judge."""
        table, rows = self.table, self.rng.permutation(len(self.table))
        is_empty = np.diff(table.starts)[rows] == 0
        delay = np.where(is_empty, max(is_empty.sum() / (~is_empty).sum(), 1), 1)
        rows = rows[np.argsort(np.arange(1, len(rows) + 1) * delay, kind="stable")]
        return np.concatenate([rows[:TAUGHT], rows[TAUGHT:][self.wanted[rows[TAUGHT:]]]])

    def _affordable(self, rows: np.ndarray) -> int:
        """Lower the tokens until features take half the time left. Returns how many images fit."""
        if math.isinf(self.until):
            return len(rows)
        probes = rows[: torch.get_num_threads()]
        list(self._features(probes))  # the first pass is slow
        while True:
            begun = time.monotonic()
            list(self._features(probes))
            count = 0.5 * self._left() * len(probes) / (time.monotonic() - begun)
            if count >= len(rows) or self.extract.tokens <= FEWEST_TOKENS:
                return max(int(count), 1)
            fitting = int(0.9 * self.extract.tokens * count / len(rows))
            self.extract.tokens = max(fitting, FEWEST_TOKENS)

    def _deal(self) -> np.ndarray:
        """(N,) each image's fold. Copies and neighbouring frames share one."""
        chosen = np.isin(np.arange(len(self.table)), self.rows)
        scene = scenes(self.table.select_images(chosen))
        # Scenes without labels come last, so that the others are spread evenly.
        is_empty = np.bincount(scene, np.diff(self.table.starts)[chosen]) == 0
        order = np.lexsort((self.rng.random(len(is_empty)), is_empty))
        fold = np.zeros(len(self.table), int)
        fold[chosen] = np.argsort(order)[scene] % FOLDS
        return fold

    def _features(self, rows: np.ndarray) -> Iterator[tuple[int, Maps]]:
        files = self.table.files[rows].tolist()
        for maps, row in zip(self._map(ImageError.returned(self.extract), files), rows.tolist()):
            if isinstance(maps, ImageError):
                log.warning(f"note: not judged: {maps}")
            else:
                yield row, maps

    def _map(self, work: Callable, items: Sequence) -> Iterator:
        return one_per_core(work, items) if self.device.type == "cpu" else map(work, items)

    def _store_features(self) -> tuple[np.ndarray, float]:
        """Of the first images. Returns the other rows to judge, and the seconds of one image."""
        rows, begun, allowed = self.rows[:TAUGHT], time.monotonic(), 0.6 * self._left()
        done = len(rows)
        for row, maps in progress(self._features(rows), desc="Computing features", total=done):
            self.store.add(row, maps)
            if time.monotonic() - begun > allowed:
                done = rows.tolist().index(row) + 1
                break
        rest = self.rows[done:]
        return rest[self.wanted[rest]], (time.monotonic() - begun) / done

    def _classifier(self, boxes: np.ndarray) -> Callable[[int, Maps, np.ndarray], np.ndarray]:
        """Maps a fold, an image and boxes (K, 4) as shares of it to log-probabilities (K, C)."""
        table, used = self.table, self.table.class_counts() > 0
        if used.sum() < 2:
            return lambda fold, maps, shares: np.tile(np.where(used, 0, -np.inf), (len(shares), 1))
        boxes = boxes[examples(table.label[boxes], self.rng)]
        image = table.image[boxes]
        shares = table.clipped[boxes] / np.tile(table.sizes[image], 2)
        features = [describe(self.store[row], shares[image == row]) for row in np.unique(image)]
        fitted = Classifier(np.vstack(features), table.label[boxes], self.fold[image], FOLDS, used)
        return lambda fold, maps, shares: fitted.log_probabilities(describe(maps, shares), fold)

    def _train(self, judges: list[Judge], taught: np.ndarray, seconds: float) -> None:
        count, threads = len(judges), torch.get_num_threads()
        at_once = threads if self.device.type == "cpu" and threads <= count else 1
        seconds /= math.ceil(count / at_once)

        def train(number: int) -> None:
            rows = taught[self.fold[taught] % count != number]
            for done in judges[number].learn(self.store, rows, seconds, number):
                bar.update(done)

        with progress(desc="Training", total=count, bar_format="{l_bar}{bar}| {elapsed}") as bar:
            list(self._map(train, range(count)))
