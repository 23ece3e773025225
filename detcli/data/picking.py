"""Choosing the next photos to label: at random, and never one picture twice.

`scripts/bench_picking.py` sets this against choosing by uncertainty and diversity.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from detcli.console import progress
from detcli.data.likeness import CLOSE, Labelled, same_picture
from detcli.data.repeats import LOOK, NEAR_LOOK, NEIGHBOURS, look
from detcli.data.split import original_name
from detcli.data.tree import digest_of
from detcli.parallel import in_threads


def shuffled(files: Sequence[str], seed: int = 0) -> list[str]:
    """The files in a random order, which is the same each time."""
    return [files[row] for row in np.random.default_rng(seed).permutation(len(files))]


def distinct(files: Sequence[str], labelled: Sequence[str]) -> Iterator[str]:
    """Those of `files` that are no copy or variant of a `labelled` image, or of an earlier one.

    A file is opened only shortly before its turn, so a few from a large folder cost little.
    """
    seen = _Seen(len(labelled) + len(files))
    looks = progress(in_threads(look, labelled), desc="Comparing images", total=len(labelled))
    for own, file in zip(looks, labelled):
        seen.add(file, own)
    for own, file in zip(in_threads(look, files), files):
        if not seen.holds(file, own):
            seen.add(file, own)
            yield file


class _Seen:
    """Up to `room` images. A new one is compared with the few that look, or are named, like it."""

    def __init__(self, room: int) -> None:
        self.files: list[str] = []
        self.looks = np.zeros((room, LOOK), np.float32)
        self.variants = defaultdict[str | None, list[str]](list)

    def add(self, file: str, own: np.ndarray) -> None:
        self.looks[len(self.files)] = own
        self.files.append(file)
        if name := original_name(file):
            self.variants[name].append(file)

    def holds(self, file: str, own: np.ndarray) -> bool:
        distances = np.linalg.norm(self.looks[: len(self.files)] - own, axis=1)
        near = np.flatnonzero(distances < NEAR_LOOK)
        alike = [self.files[row] for row in near[np.argsort(distances[near])[:NEIGHBOURS]]]
        # With no labels to say where small objects are, all of the picture gets a close look.
        return any(
            digest_of(file) == digest_of(other)
            or same_picture(Labelled(file), Labelled(other), CLOSE)
            for other in alike + self.variants[original_name(file)][:NEIGHBOURS]
        )
