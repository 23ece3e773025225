"""The two networks that a fold trains, and their opinion of an image."""

import math
import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from detcli.audit.critic import Critic
from detcli.audit.evidence import Opinion, most_detections
from detcli.audit.features import Maps, MapStore
from detcli.audit.locator import Locator
from detcli.data.augment import Sample
from detcli.data.table import Table

RATE, WARM_UP = 0.005, 0.05
# The work of one training, unless a time limit sets it.
LOCATOR_BATCH, LOCATOR_EPOCHS, LOCATOR_PIXELS = 2, 10, 5.4e8
CRITIC_BATCH, CRITIC_STEPS = 48, 1800
FEWEST_STEPS = 150
LONGEST = 4  # times that work, if the limit allows
Classify = Callable[[Maps, np.ndarray], np.ndarray]  # (K, 4) shares of the image to (K, C)


class Judge(nn.Module):
    """For the images of a `table`, whose maps are like `example`."""

    def __init__(self, table: Table, example: Maps) -> None:
        super().__init__()
        self.table, self.size = table, np.array(example.pixels.shape[1::-1])
        self.locator, self.critic = Locator(example), Critic()
        self.eval()

    def learn(
        self, store: MapStore, rows: np.ndarray, seconds: float, seed: int
    ) -> Iterator[float]:
        """Train on these images. Yields the share of the whole that each step was."""
        table, rng = self.table, np.random.default_rng(seed)
        objects = table.with_classes(["object"], [0] * len(table.classes))
        boxes, order = taught_boxes(table, rows), _shuffled(rows, rng)

        def locator_loss() -> Tensor:
            drawn = [next(order) for _ in range(LOCATOR_BATCH)]
            maps = [store[row] for row in drawn]
            samples = [Sample.of(objects, row, own.pixels) for row, own in zip(drawn, maps)]
            return self.locator.loss(maps, samples, rng)

        def critic_loss() -> Tensor:
            drawn = rng.choice(boxes, CRITIC_BATCH)
            image = table.image[drawn]
            labels = table.clipped[drawn] * np.tile(self.size / table.sizes[image], 2)
            return self.critic.loss([store.pixels(row) for row in image], labels, rng)

        images = min(LOCATOR_EPOCHS * len(rows), LOCATOR_PIXELS / self.size.prod())
        longer = 1 if math.isinf(seconds) else LONGEST
        for network, loss, steps, share in (
            (self.locator, locator_loss, int(images / LOCATOR_BATCH), 0.7),
            (self.critic, critic_loss, min(4 * len(boxes), CRITIC_STEPS), 0.3),
        ):
            for done in fit(network, loss, longer * max(steps, FEWEST_STEPS), share * seconds):
                yield share * done

    def opinion(self, row: int, maps: Maps, classify: Classify) -> Opinion:
        """Of one image."""
        table, size = self.table, np.tile(self.table.sizes[row], 2)
        scale = np.tile(self.size, 2) / size

        def inspect(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            better, evidence = self.critic.inspect(maps.pixels, boxes * scale)
            return better / scale, evidence

        boxes, scores = self.locator.locate(maps, most_detections(table, row))
        boxes, _ = inspect(boxes / scale)
        shares = (np.vstack([boxes, table.clipped[table.rows(row)]]) / size).clip(0, 1)
        classes = classify(maps, shares)
        return Opinion(row, boxes, scores, classes[: len(boxes)], classes[len(boxes) :], inspect)

    def seconds_per_image(self, maps: Maps) -> float:
        """About what judging will take, timed before training. Each label and each detection is
        inspected several times."""
        crops = 8 * len(self.table.label) // len(self.table) + 50
        boxes, times = np.tile([0.0, 0, 40, 40], (crops, 1)), []
        for _ in range(2):  # the first pass is slow
            begun = time.monotonic()
            self.locator.locate(maps, 1)
            self.critic.inspect(maps.pixels, boxes)
            times.append(time.monotonic() - begun)
        return 1.5 * min(times)


def taught_boxes(table: Table, rows: np.ndarray) -> np.ndarray:
    """The rows of the boxes to learn from, in the images `rows`."""
    return np.flatnonzero(np.isin(table.image, rows) & table.visible & ~table.ignored)


def fit(
    network: nn.Module, loss: Callable[[], Tensor], steps: int, seconds: float
) -> Iterator[float]:
    """Minimise `loss`, which draws its own batch, until the first of both limits is reached.
    Yields the share of the whole that each step was."""
    optimiser = torch.optim.AdamW(
        network.train().parameters(), betas=(0.9, 0.99), weight_decay=0.05, fused=True
    )
    begun, done = time.monotonic(), 0.0
    for step in range(1, steps + 1):
        optimiser.param_groups[0]["lr"] = RATE * min((done + 1 / steps) / WARM_UP, 1, 2 - 2 * done)
        optimiser.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        optimiser.step()
        spent = (time.monotonic() - begun) / max(seconds, 1e-3)
        before, done = done, min(max(step / steps, spent), 1)
        yield done - before
        if done == 1:
            break
    network.eval()


def _shuffled(rows: np.ndarray, rng: np.random.Generator) -> Iterator[int]:
    while True:
        yield from rng.permutation(rows).tolist()
