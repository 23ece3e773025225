"""Decoded images, kept in memory as far as a budget allows."""

import os

import numpy as np

from detcli.console import progress
from detcli.data.images import ImageError, read_image, verify_image
from detcli.data.pixels import CORRUPT
from detcli.data.table import Problems, Table
from detcli.parallel import in_processes, in_threads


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
        # Keeping a small part would only delay the start.
        fits = (used <= budget) & (used[-1] <= 4 * budget)
        for chosen, work, mapper in ((fits, self._keep, in_threads), (~fits, _check, in_processes)):
            rows = np.flatnonzero(chosen & (files != ""))
            causes = progress(
                mapper(work, files[rows].tolist()), desc="Reading images", total=len(rows)
            )
            for cause, row in zip(causes, rows):
                if cause:
                    problems.add(CORRUPT, files[row], cause)
                    files[row] = ""
        return budget - used[fits].max(initial=0)

    def __getitem__(self, row: int) -> np.ndarray:
        """Pixels (H, W, 3) uint8 RGB. Callers must not change them."""
        pixels = self.kept.get(file := os.fsdecode(self.table.paths[row]))
        return read_image(file, self.size)[0] if pixels is None else pixels

    def _keep(self, file: str) -> str | None:
        try:
            self.kept[file] = read_image(file, self.size)[0]
        except ImageError as error:
            return error.cause
        return None


def _check(file: str) -> str | None:
    try:
        verify_image(file)
    except ImageError as error:
        return error.cause
    return None
