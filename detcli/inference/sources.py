"""What `predict` takes: files, folders, globs, arrays and Pillow images."""

import glob
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from detcli.data.images import SUFFIXES, from_pillow
from detcli.data.tree import suffix_of, walk
from detcli.errors import UserError

Source = str | np.ndarray


def expand(sources: Any) -> list[Source]:
    """One entry per image: a file's path, or (H, W, 3) uint8 RGB pixels."""
    if isinstance(sources, str | os.PathLike):
        return list(_files(os.path.expanduser(sources)))
    if isinstance(sources, Image.Image):
        return [from_pillow(sources)]
    if isinstance(sources, np.ndarray) and sources.ndim != 4:
        channels = sources.shape[2:] in ((), (3,), (4,))
        if sources.dtype != np.uint8 or sources.ndim < 2 or not channels or not sources.size:
            raise UserError(
                f"An image array must be uint8 RGB of shape (height, width, 3), "
                f"not {sources.dtype} of shape {sources.shape}."
            )
        return [sources if sources.shape[2:] == (3,) else from_pillow(Image.fromarray(sources))]
    if not isinstance(sources, Iterable) or hasattr(sources, "detach"):
        raise UserError(f"Expected paths, arrays or Pillow images, not {type(sources).__name__}.")
    return [image for source in sources for image in expand(source)]


def _files(source: str) -> list[str]:
    if os.path.isfile(source):
        return [source]
    matches = [source] if os.path.isdir(source) else sorted(glob.glob(source, recursive=True))
    if not matches:
        raise UserError(f"{source}: no such file or folder.")
    files = (file for path in matches for file in (walk(path) if os.path.isdir(path) else [path]))
    if images := list(dict.fromkeys(file for file in files if suffix_of(file) in SUFFIXES)):
        return images
    raise UserError(f"{source}: holds no images ({', '.join(sorted(SUFFIXES))}).")
