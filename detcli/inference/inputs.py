"""What `predict` takes: files, folders, globs, arrays, Pillow images, videos and cameras."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detcli.data.images import SUFFIXES, from_pillow
from detcli.data.tree import suffix_of, walk
from detcli.errors import UserError
from detcli.inference import video
from detcli.inference.video import Video

Source = str | np.ndarray | Video


def expand(sources: Any) -> list[Source]:
    """One entry per image or video. An image is a file's path, or (H, W, 3) uint8 RGB pixels."""
    if isinstance(sources, Video):
        return [sources]
    if isinstance(sources, int):
        return [Video(sources)]
    if isinstance(sources, str | os.PathLike):
        return _files(os.path.expanduser(sources))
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


def image_files(sources: Any) -> list[str]:
    """The absolute paths of the images in files, folders and globs, each once."""
    found = expand(sources)
    if other := [source for source in found if not isinstance(source, str)]:
        name = other[0] if isinstance(other[0], Video) else "An image in memory"
        raise UserError(f"{name}: only image files can be labelled.")
    return list(dict.fromkeys(Path(os.path.abspath(str(file))).as_posix() for file in found))


def _files(source: str) -> list[Source]:
    """A folder gives its images alone; a video has to be named, or matched by a glob."""
    if os.path.isfile(source):
        return [Video(source) if suffix_of(source) in video.SUFFIXES else source]
    matches = [source] if os.path.isdir(source) else sorted(glob.glob(source, recursive=True))
    if not matches and source.isdecimal() and len(source) < 3:
        return [Video(int(source))]
    if not matches:
        raise UserError(f"{source}: no such file or folder.")
    files = (file for path in matches for file in (walk(path) if os.path.isdir(path) else [path]))
    found: list[Source] = list(dict.fromkeys(f for f in files if suffix_of(f) in SUFFIXES))
    found += [Video(path) for path in matches if suffix_of(path) in video.SUFFIXES]
    if found:
        return found
    raise UserError(f"{source}: holds no images ({', '.join(sorted(SUFFIXES))}).")
