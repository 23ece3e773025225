"""Arrays on disk, for what is too large for memory and too slow to compute again."""

import tempfile
import weakref
from pathlib import Path

import numpy as np

from detcli.errors import RunError


class ArrayStore:
    """A list of arrays in a file without a name, which goes when the process does.

    Once all are appended, threads and forked processes can read them at the same time.
    """

    def __init__(self, folder: Path) -> None:
        self.folder, self.nbytes = folder, 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._entries: list[tuple[int, tuple[int, ...], np.dtype]] = []
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._entries)

    def append(self, array: np.ndarray) -> None:
        """Add an array at the end."""
        try:
            self._file.write(array.tobytes())
            self._file.flush()
        except OSError as error:
            raise RunError(f"Cannot keep a cache in {self.folder}: {error.strerror}.") from None
        self._entries.append((self.nbytes, array.shape, array.dtype))
        self.nbytes += array.nbytes

    def __getitem__(self, index: int) -> np.ndarray:
        """The array, mapped on its own: it counts as memory only while it is in use."""
        offset, shape, dtype = self._entries[index]
        return np.asarray(np.memmap(self._file, dtype, "c", offset, shape))
