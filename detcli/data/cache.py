"""Decoded images, kept in memory as far as a budget allows."""

import os
import shutil
import time
from pathlib import Path

import numpy as np

from detcli.console import log, progress
from detcli.data.bands import Rule
from detcli.data.images import ImageError, fitted_size, read_image, resize
from detcli.data.pixels import CORRUPT
from detcli.data.store import ArrayStore
from detcli.data.table import Problems, Table
from detcli.data.tiles import tiled
from detcli.parallel import in_threads, usable_cores


class ImageCache:
    """A table's images with their longer side at `size`. Those past the budget stay on disk."""

    def __init__(self, table: Table, size: int, rule: Rule = "stretch") -> None:
        self.table, self.size, self.rule = table, size, rule
        self.kept: dict[object, np.ndarray] = {}
        self._store: ArrayStore | None = None
        self._on_disk: dict[int, int] = {}  # each spilt row's place in the store

    def fill(self, budget: float, problems: Problems) -> float:
        """Decode as many images as fit in `budget` bytes, and check that the others are whole.

        Corrupt ones go into `problems`, and their files become "". Returns the bytes left.
        """
        sizes, files = self.table.sizes, self.table.files
        used = np.cumsum(3 * self.size**2 * sizes.min(1) / sizes.max(1).clip(1))
        # Keeping a small part would only delay the start.
        fits = (used <= budget) & (used[-1] <= 4 * budget)

        def decode(row: int) -> np.ndarray:
            return read_image(files[row], self.size if fits[row] else 64, self.rule)[0]

        rows = np.flatnonzero((fits | ~self.table.sealed) & (files != ""))
        decoded = in_threads(ImageError.returned(decode), rows)
        for pixels, row in zip(progress(decoded, desc="Reading images", total=len(rows)), rows):
            if isinstance(pixels, ImageError):
                problems.add(CORRUPT, files[row], pixels.cause)
                files[row] = ""
            elif fits[row]:
                self.kept[files[row]] = pixels
        return budget - used[fits].max(initial=0)

    def spill(self, folder: Path, seconds: float) -> None:
        """Decode the images that memory does not hold onto the disk, as far as half of its free
        space and the time allow. Else each crop or tile would decode its whole image."""
        until, room = time.monotonic() + seconds, shutil.disk_usage(folder).free / 2
        groups, self._store = self._groups(), ArrayStore(folder)
        decoded = in_threads(self._decoded, groups, held=usable_cores())
        for images, rows in zip(
            progress(decoded, desc="Caching images", total=len(groups)), groups
        ):
            for row, pixels in zip(rows.tolist(), images):
                self._on_disk[row] = len(self._store)
                self._store.append(pixels)
            if self._store.nbytes > room or time.monotonic() > until:
                break
        if rest := sum(map(len, groups)) - len(self._store):
            log.warning(f"note: no time or disk to cache {rest:,} images, so they are slow.")

    def in_memory(self, row: int) -> np.ndarray | None:
        """Pixels (H, W, 3) uint8 RGB, if they are kept. Callers must not change them."""
        return self.kept.get(self._file(row))

    def __getitem__(self, row: int) -> np.ndarray:
        """Pixels, from memory or else from disk."""
        if self._store is not None and row in self._on_disk:
            return self._store[self._on_disk[row]]
        pixels = self.in_memory(row)
        return self._decoded(np.array([row]))[0] if pixels is None else pixels

    def _groups(self) -> list[np.ndarray]:
        """The rows that are not in memory, by file."""
        return [np.array([row]) for row in range(len(self.table)) if self.in_memory(row) is None]

    def _decoded(self, rows: np.ndarray) -> list[np.ndarray]:
        """The pixels of rows that share a file."""
        return [read_image(self._file(rows[0]), self.size, self.rule)[0]]

    def _file(self, row: int) -> str:
        return os.fsdecode(self.table.paths[row])


class TileCache(ImageCache):
    """The same for a table of each image and its tiles. The images are known to be whole."""

    def __init__(self, table: Table, size: int, tile: int, rule: Rule = "stretch") -> None:
        table, self.windows = tiled(table, tile)
        super().__init__(table, size, rule)

    def _groups(self) -> list[np.ndarray]:
        files = self.table.files
        return np.split(np.arange(len(files)), np.flatnonzero(files[1:] != files[:-1]) + 1)

    def _decoded(self, rows: np.ndarray) -> list[np.ndarray]:
        pixels = read_image(self._file(rows[0]), rule=self.rule)[0]
        return [
            resize(pixels[y1:y2, x1:x2], fitted_size((x2 - x1, y2 - y1), self.size))
            for x1, y1, x2, y2 in self.windows[rows].tolist()
        ]
