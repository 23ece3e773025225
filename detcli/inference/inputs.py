"""What `predict` takes: files, folders, globs, images in memory, videos, streams and cameras."""

import glob
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from detcli.console import log, plural
from detcli.data.bands import Rule
from detcli.data.images import SUFFIXES, ImageError, from_array, from_pillow, read_header
from detcli.data.table import Problems
from detcli.data.tree import note_unreadable, suffix_of, walk
from detcli.errors import UserError
from detcli.inference import video
from detcli.inference.addresses import is_url, without_secrets
from detcli.inference.video import Video


class Page(NamedTuple):
    """One page of a file. Only a TIFF can have more than page 0."""

    file: str
    number: int


Still = str | Page | bytes | np.ndarray  # a path, a page, a file's content or uint8 RGB pixels
Source = Still | Video


def expand(sources: Any, rule: Rule = "stretch") -> list[Source]:
    """One entry per image, page or video."""
    if isinstance(sources, Video | Page):
        return [sources]
    if isinstance(sources, int):
        return [Video(sources)]
    if isinstance(sources, str) and is_url(sources):
        return [Video.at(sources)]
    if isinstance(sources, bytes | bytearray | memoryview):
        return [bytes(sources)]
    if hasattr(sources, "read"):
        if isinstance(content := sources.read(), str):
            raise UserError('An image file must be opened as bytes, with the mode "rb".')
        return [bytes(content)]
    if isinstance(sources, str | os.PathLike):
        return _files(os.path.expanduser(sources))
    if isinstance(sources, Image.Image):
        return [from_pillow(sources, rule)]
    if isinstance(sources, np.ndarray) and sources.ndim != 4:
        return [from_array(sources, rule)]
    if not isinstance(sources, Iterable) or hasattr(sources, "detach"):
        raise UserError(
            f"Expected paths, bytes, arrays or Pillow images, not {type(sources).__name__}."
        )
    return [image for source in sources for image in expand(source, rule)]


def is_generator(sources: Any) -> bool:
    """Whether `sources` may be endless or live. An open file is one image, not its lines."""
    sized = hasattr(sources, "__len__") or hasattr(sources, "read")
    return isinstance(sources, Iterable) and not sized


@contextmanager
def as_file(source: str | Page | bytes) -> Iterator[Page]:
    """A page to read. Bytes lie in a scratch file meanwhile, so they are read just as files are."""
    if not isinstance(source, bytes):
        yield source if isinstance(source, Page) else Page(source, 0)
        return
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "image")
        file.write_bytes(source)
        try:
            if read_header(file).pages > 1:
                log.warning("note: of a TIFF that is given as bytes, only the first page is read.")
            yield Page(str(file), 0)
        except ImageError as error:
            raise ImageError("The image's bytes", error.cause) from None


def image_files(sources: Any) -> list[str]:
    """The absolute paths of the images in files, folders and globs, each once."""
    files = []
    for source in expand(sources):
        if not isinstance(source, str | Page):
            name = source if isinstance(source, Video) else "An image in memory"
            raise UserError(f"{name}: only image files can be labelled.")
        file, page = source if isinstance(source, Page) else (source, 0)
        if page == 1:
            log.warning(f"note: {file}: only its first page is labelled.")
        files.append(Path(os.path.abspath(file)).as_posix())
    return list(dict.fromkeys(files))


def _files(source: str) -> list[Source]:
    """A folder gives its images alone; a video has to be named, or matched by a glob."""
    if os.path.isfile(source):
        return [Video(source)] if suffix_of(source) in video.SUFFIXES else _pages(source)
    matches = [source] if os.path.isdir(source) else sorted(glob.glob(source, recursive=True))
    if not matches and source.isdecimal() and len(source) < 3:
        return [Video(int(source))]
    if not matches:
        mistyped_url = ":" in source.rpartition("@")[0]
        name = without_secrets(source) if mistyped_url else source
        raise UserError(f"{name}: no such file or folder.")
    listed = (file for path in matches for file in (walk(path) if os.path.isdir(path) else [path]))
    files, problems = list(dict.fromkeys(listed)), Problems()
    note_unreadable(files, problems)
    for problem in problems:
        log.warning(f"note: {problem.file}: {problem.message}.")
    found = [page for file in files if suffix_of(file) in SUFFIXES for page in _pages(file)]
    found += [Video(path) for path in matches if suffix_of(path) in video.SUFFIXES]
    named = set(matches)
    if passed := [f for f in files if suffix_of(f) in video.SUFFIXES and f not in named]:
        log.warning(
            f"note: {source}: a folder gives only its images, and not its "
            f"{plural(len(passed), 'video')}. Name one, such as {passed[0]}, or use a glob."
        )
    if found:
        return found
    raise UserError(f"{source}: holds no images ({', '.join(sorted(SUFFIXES))}).")


def _pages(file: str) -> list[Source]:
    """A damaged file is named when it comes to be read."""
    if suffix_of(file) in (".tif", ".tiff"):
        with suppress(ImageError):
            if (count := read_header(file).pages) > 1:
                return [Page(file, number) for number in range(count)]
    return [file]
