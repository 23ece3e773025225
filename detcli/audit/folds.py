"""Judging by cross-validation: each image by small networks that learnt from other scenes only.

Frozen features are computed once. On them each fold trains a `Locator` and a `Critic`, and a
`Classifier` is solved.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from detcli.audit.classifier import Classifier, describe, examples
from detcli.audit.critic import Critic
from detcli.audit.evidence import Opinion, most_detections
from detcli.audit.features import Extractor, Maps, working_size
from detcli.audit.locator import Locator
from detcli.audit.training import fit
from detcli.console import log, progress
from detcli.data.augment import Sample
from detcli.data.images import ImageError
from detcli.data.split import _scenes as scenes
from detcli.data.store import ArrayStore
from detcli.data.table import Table
from detcli.errors import UserError
from detcli.runtimes.device import one_per_core, prepare

FOLDS = 12  # of the classifier; the networks, which cost more, each serve several of them
TAUGHT = 1000  # images to learn from, at most
FEW = 200  # images, under which half of them would be too few to learn from
FEWEST_TOKENS = 50
# A fold's work, unless the time limit sets it.
LOCATOR_BATCH, LOCATOR_EPOCHS, LOCATOR_PIXELS = 2, 10, 5.4e8
CRITIC_BATCH, CRITIC_STEPS = 48, 1800
FEWEST_STEPS = 150
LONGEST = 4  # times that work, if the time allows


class Folds:
    """Judges the `wanted` (N,) images of a table, until `time.monotonic()` reaches `until`.

    The features of the images that it learns from are kept in a nameless file in `scratch`.
    """

    def __init__(
        self, table: Table, wanted: np.ndarray, scratch: Path, device: torch.device, until: float
    ) -> None:
        prepare(device)
        self.device, self.until, self.rng = device, until, np.random.default_rng(0)
        self.extract, self.store = Extractor(working_size(table), device), ArrayStore(scratch)
        self.table, self.wanted = table, wanted
        self.places: dict[int, int] = {}  # in the store, by row
        rows = self.rng.permutation(len(table))
        rows = np.concatenate([rows[:TAUGHT], rows[TAUGHT:][wanted[rows[TAUGHT:]]]])
        self.rows = rows[: self._affordable(rows)]
        self.fold = self._deal()

    def opinions(self) -> Iterator[Opinion]:
        """Learn, and then judge the images in a random order."""
        rest, pace = self._keep_features()
        taught = np.isin(self.table.image, list(self.places))
        boxes = np.flatnonzero(taught & self.table.visible & ~self.table.ignored)
        networks = 2 if len(self.places) >= FEW else 4
        if len(np.unique(self.fold[self.table.image[boxes]] % networks)) < 2:
            raise UserError(
                "Too few different images with labels to judge one by the others. Give more "
                "images or more --minutes, or a --model that was trained on other images."
            )
        classifier = self._classifier(boxes)
        left = self._left()
        seconds = 0.75 * (left - min(pace * len(rest), left / 2))
        trained = self._train(networks, boxes, seconds)

        def judge(row: int, maps: Maps) -> Opinion:
            return self._opinion(row, maps, *trained[self.fold[row] % networks], classifier)

        kept = ((row, self._maps(row)) for row in self.places if self.wanted[row])
        total = len(rest) + int(self.wanted[list(self.places)].sum())
        with progress(desc="Judging", total=total) as bar:
            for images in (kept, self._features(rest)):
                for row, maps in images:
                    if self._left() < 0:
                        return
                    yield judge(row, maps)
                    bar.update()

    def _left(self) -> float:
        return self.until - time.monotonic()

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
        empty = np.bincount(scene, np.diff(self.table.starts)[chosen]) == 0
        order = np.lexsort((self.rng.random(len(empty)), empty))
        fold = np.zeros(len(self.table), int)
        fold[chosen] = np.argsort(order)[scene] % FOLDS
        return fold

    def _features(self, rows: Sequence[int] | np.ndarray) -> Iterator[tuple[int, Maps]]:
        files = self.table.files[rows].tolist()
        for maps, row in zip(self._map(ImageError.returned(self.extract), files), rows):
            if isinstance(maps, ImageError):
                log.warning(f"note: not judged: {maps}")
            else:
                yield int(row), maps

    def _map(self, work: Callable, items: Sequence) -> Iterator:
        return one_per_core(work, items) if self.device.type == "cpu" else map(work, items)

    def _keep_features(self) -> tuple[np.ndarray, float]:
        """Store the first images' features. Returns the rows to judge later, and the seconds that
        an image takes."""
        rows, begun, allowed = self.rows[:TAUGHT], time.monotonic(), 0.6 * self._left()
        done = len(rows)
        for row, maps in progress(self._features(rows), desc="Computing features", total=done):
            self.places[row] = len(self.store)
            for array in maps:
                self.store.append(array)
            if time.monotonic() - begun > allowed:
                done = rows.tolist().index(row) + 1
                break
        rest = self.rows[done:]
        return rest[self.wanted[rest]], (time.monotonic() - begun) / done

    def _maps(self, row: int) -> Maps:
        return Maps(*(self.store[self.places[row] + n] for n in range(len(Maps._fields))))

    def _classifier(self, boxes: np.ndarray) -> Classifier | None:
        table = self.table
        if np.count_nonzero(table.class_counts()) < 2:
            return None
        boxes = boxes[examples(table.label[boxes], self.rng)]
        image = table.image[boxes]
        shares = table.clipped[boxes] / np.tile(table.sizes[image], 2)
        features = [describe(self._maps(row), shares[image == row]) for row in np.unique(image)]
        known = np.vstack(features), table.label[boxes], self.fold[image]
        return Classifier(*known, FOLDS, table.class_counts() > 0)

    def _train(self, count: int, boxes: np.ndarray, seconds: float) -> list[tuple[Locator, Critic]]:
        """So many pairs of networks. Pair k learns from no fold f with f % count == k."""
        table, rows = self.table, np.array(list(self.places))
        objects = table.with_classes(["object"], [0] * len(table.classes))
        example = self._maps(rows[0])
        scales = np.tile(self.extract.size / table.sizes, 2)
        pixels = {row: self._maps(row).pixels for row in rows}
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            pairs = [(Locator(example), Critic()) for _ in range(count)]
        threads = torch.get_num_threads()
        at_once = threads if self.device.type == "cpu" and threads <= count else 1
        seconds /= math.ceil(count / at_once)
        longer = 1 if math.isinf(seconds) else LONGEST
        bar = progress(desc="Training", total=count, bar_format="{l_bar}{bar}| {elapsed}")

        def train(number: int) -> None:
            (locator, critic), rng = pairs[number], np.random.default_rng(number)
            own_rows = rows[self.fold[rows] % count != number]
            own_boxes = boxes[self.fold[table.image[boxes]] % count != number]
            order = _shuffled(own_rows, rng)

            def locator_loss() -> torch.Tensor:
                drawn = [next(order) for _ in range(LOCATOR_BATCH)]
                samples = [Sample.of(objects, row, pixels[row]) for row in drawn]
                return locator.loss([self._maps(row) for row in drawn], samples, rng)

            def critic_loss() -> torch.Tensor:
                drawn = rng.choice(own_boxes, CRITIC_BATCH)
                image = table.image[drawn]
                labels = table.clipped[drawn] * scales[image]
                return critic.loss([pixels[row] for row in image], labels, rng)

            seen = min(
                LOCATOR_EPOCHS * len(own_rows), LOCATOR_PIXELS / math.prod(self.extract.size)
            )
            for network, loss, steps, share in (
                (locator, locator_loss, int(seen / LOCATOR_BATCH), 0.7),
                (critic, critic_loss, min(4 * len(own_boxes), CRITIC_STEPS), 0.3),
            ):
                network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
                for done in fit(network, loss, longer * max(steps, FEWEST_STEPS), share * seconds):
                    bar.update(share * done)

        with bar:
            list(self._map(train, range(count)))
        return pairs

    def _opinion(
        self, row: int, maps: Maps, locator: Locator, critic: Critic, classifier: Classifier | None
    ) -> Opinion:
        table, size = self.table, np.tile(self.table.sizes[row], 2)
        scale = np.tile(self.extract.size, 2) / size

        def inspect(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            better, evidence = critic.inspect(maps.pixels, boxes * scale)
            return better / scale, evidence

        boxes, scores = locator.locate(maps, most_detections(table, row))
        boxes, _ = inspect(boxes / scale)
        shares = (np.vstack([boxes, table.clipped[table.rows(row)]]) / size).clip(0, 1)
        if classifier is None:
            classes = np.tile(np.where(table.class_counts(), 0, -np.inf), (len(shares), 1))
        else:
            classes = classifier.log_probabilities(describe(maps, shares), self.fold[row])
        return Opinion(row, boxes, scores, classes[: len(boxes)], classes[len(boxes) :], inspect)


def _shuffled(rows: np.ndarray, rng: np.random.Generator) -> Iterator[int]:
    while True:
        yield from rng.permutation(rows).tolist()
