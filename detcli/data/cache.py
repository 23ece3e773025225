"""Decoded images, kept in memory as far as a budget allows."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

import numpy as np

from detcli.console import progress
from detcli.data.images import ImageError, read_image, verify_image
from detcli.data.pixels import CORRUPT
from detcli.data.table import Problems, Table

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on all cores, in order, holding only a few results at a time."""
    pending, threads = iter(items), min(usable_cores(), 16)
    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(islice(pending, 16 * threads)):
            yield from pool.map(function, chunk)


class ImageCache:
    """A table's images with their longer side at `size`. Those past the budget stay on disk."""

    def __init__(self, table: Table, size: int) -> None:
        self.table, self.size = table, size
        self.kept: dict[str, np.ndarray] = {}

    def fill(self, budget: float, problems: Problems) -> float:
        """Decode as many images as fit in `budget` bytes, and check that the others are whole.

        Corrupt ones go into `problems`, and their files become "". Returns the bytes left.
        """
        sizes, files = self.table.sizes, self.table.files
        used = np.cumsum(3 * self.size**2 * sizes.min(1) / sizes.max(1).clip(1))
        fits = used <= budget

        def load(row: int) -> None:
            try:
                if files[row] and fits[row]:
                    self.kept[files[row]] = read_image(files[row], self.size)[0]
                elif files[row]:
                    verify_image(files[row])
            except ImageError as error:
                problems.add(CORRUPT, files[row], error.cause)
                files[row] = ""

        rows = range(len(files))
        for _ in progress(in_threads(load, rows), desc="Reading images", total=len(rows)):
            pass
        return budget - used[fits].max(initial=0)

    def __getitem__(self, row: int) -> np.ndarray:
        """Pixels (H, W, 3) uint8 RGB. Callers must not change them."""
        pixels = self.kept.get(file := self.table.files[row])
        return read_image(file, self.size)[0] if pixels is None else pixels
