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
        """Whole images need no cache on disk: their own files are one."""

    def in_memory(self, row: int) -> np.ndarray | None:
        """Pixels (H, W, 3) uint8 RGB, if they are kept. Callers must not change them."""
        return self.kept.get(self._file(row))

    def __getitem__(self, row: int) -> np.ndarray:
        """Pixels, from memory or else from disk."""
        pixels = self.in_memory(row)
        return read_image(self._file(row), self.size, self.rule)[0] if pixels is None else pixels

    def _file(self, row: int) -> str:
        return os.fsdecode(self.table.paths[row])


class TileCache(ImageCache):
    """The same for a table of each image and its tiles. The images are known to be whole."""

    def __init__(self, table: Table, size: int, tile: int, rule: Rule = "stretch") -> None:
        table, self.windows = tiled(table, tile)
        super().__init__(table, size, rule)
        self.store: ArrayStore | None = None

    def spill(self, folder: Path, seconds: float) -> None:
        """Cut each image once, onto the disk: else each tile would decode its whole image."""
        until, room = time.monotonic() + seconds, shutil.disk_usage(folder).free / 2
        files, self.store = self.table.files, ArrayStore(folder)
        images = np.split(np.arange(len(files)), np.flatnonzero(files[1:] != files[:-1]) + 1)
        cut = in_threads(self._crops, images, held=usable_cores())
        for crops in progress(cut, desc="Cutting tiles", total=len(images)):
            for crop in crops:
                self.store.append(crop)
            if self.store.nbytes > room or time.monotonic() > until:
                break
        if rest := len(files) - len(self.store):
            log.warning(f"note: no time or disk to cut {rest:,} tiles ahead, so they are slow.")

    def __getitem__(self, row: int) -> np.ndarray:
        if self.store is not None and row < len(self.store):
            return self.store[row]
        return self._crops(np.array([row]))[0]

    def _crops(self, rows: np.ndarray) -> list[np.ndarray]:
        """The windows of one file."""
        pixels = read_image(self._file(rows[0]), rule=self.rule)[0]
        return [
            resize(pixels[y1:y2, x1:x2], fitted_size((x2 - x1, y2 - y1), self.size))
            for x1, y1, x2, y2 in self.windows[rows].tolist()
        ]
