"""Images as models take them: upright, 8-bit RGB, whatever the file holds."""

import os
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from detcli import limits
from detcli.data.bands import Rule, bands_to_rgb, pillow_to_rgb
from detcli.data.decoders import KINDS, Decoder, open_decoder
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.parallel import Result

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"}
    | {".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".hif", ".avif"}
    | {".jp2", ".j2k", ".j2c", ".jpf", ".jpx"}
)
# Images that cannot be read, so that they can be named when they are passed over.
UNREADABLE_SUFFIXES = frozenset(
    {".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".raf", ".orf", ".rw2", ".pef", ".srw"}
    | {".raw", ".dcm", ".dicom", ".nii", ".svs", ".ndpi", ".czi", ".nd2", ".fits", ".ntf", ".ecw"}
    | {".jxl", ".jxr", ".exr", ".hdr", ".psd", ".xcf", ".tga", ".pcx", ".dds", ".qoi", ".svg"}
)
END_MARKERS = (b"\xff\xd9", b"IEND\xaeB`\x82")
# What each EXIF orientation asks for: swap the axes, then mirror x, then mirror y.
TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}

Image.MAX_IMAGE_PIXELS = limits.IMAGE_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # damaged EXIF, pixels are fine


class ImageError(UserError):
    """A file that cannot be read as an image."""

    def __init__(self, path: PathLike, cause: str) -> None:
        super().__init__(path, cause)  # both, so that it survives the way from another process
        self.cause = cause

    def __str__(self) -> str:
        return "{}: {}".format(*self.args)

    @staticmethod
    def returned(work: Callable[..., Result]) -> "Callable[..., Result | ImageError]":
        """`work`, returning this error in place of raising it, so that a `map` goes on."""
        return partial(_or_error, work)


def _or_error(work: Callable[..., Result], *arguments: object) -> Result | ImageError:
    try:
        return work(*arguments)
    except ImageError as error:
        return error


class Header(NamedTuple):
    """What an image's file shows without being decoded."""

    width: int  # of the upright image
    height: int
    orientation: int  # the EXIF value that makes it upright
    mark: int  # from the file's length and first bytes: copies share it, and few other files do
    sealed: bool  # whether it ends as a whole JPEG or PNG does; if not, only decoding can tell
    pages: int  # of a TIFF; the size is the first one's


def read_header(path: PathLike) -> Header:
    """All that the checks before a run need, from one visit to the file."""
    with _opened(path) as (image, file):
        file.seek(0)
        start = zlib.crc32(file.read(4096))
        length = file.seek(-8, os.SEEK_END)
        mark, sealed = length % 2**31 << 32 | start, file.read(8).endswith(END_MARKERS)
        orientation = image.orientation if image.orientation in TURNS else 1
        return Header(*_upright_size(image), orientation, mark, sealed, image.pages)


def read_image(
    path: PathLike, size: int | None = None, rule: Rule = "stretch", page: int = 0
) -> tuple[np.ndarray, tuple[int, int]]:
    """Pixels (H, W, 3) uint8 RGB, and the upright image's own (width, height).

    With `size`, the longer side is resized to it, and a large JPEG is decoded at reduced size.
    `rule` brings deep pixels to 8 bits. `page` counts from 0.
    """
    with _opened(path, page) as (image, _):
        pixels = _upright(*image.decode(rule, fitted_size(image.size, size) if size else None))
    own = _upright_size(image)
    return (pixels if size is None else resize(pixels, fitted_size(own, size))), own


def is_plain(path: PathLike) -> bool:
    """Whether `read_image` gives all that the file holds: no further bits, bands or pages."""
    with _opened(path) as (image, _):
        return image.plain


def from_pillow(image: Image.Image, rule: Rule = "stretch") -> np.ndarray:
    """Pixels (H, W, 3) uint8 RGB of an open image, upright."""
    pixels = pillow_to_rgb(image, rule, doubted=image.format == "TIFF")
    return _upright(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))


def from_array(array: np.ndarray, rule: Rule = "stretch") -> np.ndarray:
    """Pixels (H, W, 3) uint8 RGB of (H, W) or (H, W, bands) numbers of any depth."""
    bands_first = array.ndim == 3 and array.shape[2] > max(min(array.shape[:2]), 4)
    if array.ndim not in (2, 3) or bands_first or array.dtype.kind not in "buif" or not array.size:
        raise UserError(
            "An image array must hold numbers of shape (height, width) or (height, width, bands), "
            f"not {array.dtype} of shape {array.shape}."
        )
    return bands_to_rgb(np.atleast_3d(array), rule, alpha=array.shape[2:] == (4,))


def fitted_size(size: tuple[int, int], longer: int) -> tuple[int, int]:
    """(width, height) scaled so that the longer side is `longer`."""
    scale = longer / max(size)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def resize(pixels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to (width, height). Halving first avoids aliasing at a fraction of the usual cost."""
    while pixels.shape[1] >= 2 * size[0] and pixels.shape[0] >= 2 * size[1]:
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
    return pixels if pixels.shape[1::-1] == size else cv2.resize(pixels, size)


def encode_image(pixels: np.ndarray, suffix: str = ".jpg", quality: int = 90) -> bytes:
    """RGB pixels as the bytes of an image file."""
    options = [cv2.IMWRITE_JPEG_QUALITY, quality] if suffix == ".jpg" else []
    return cv2.imencode(suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1].tobytes()


@contextmanager
def _opened(path: PathLike, page: int = 0) -> Iterator[tuple[Decoder, BinaryIO]]:
    too_large = f"larger than the limit of {limits.IMAGE_PIXELS:,} pixels"
    try:
        with open(path, "rb") as file:
            image = open_decoder(file, page)
            if image.size[0] * image.size[1] > limits.IMAGE_PIXELS:
                raise ImageError(path, too_large)
            if min(image.size) < 1:
                raise ImageError(path, "corrupt image (it has no pixels)")
            if not 0 <= page < image.pages:
                raise ImageError(path, f"has no page {page + 1}, only {image.pages}")
            yield image, file
    except Image.DecompressionBombError:
        raise ImageError(path, too_large) from None
    except UnidentifiedImageError:
        raise ImageError(path, f"not an image of a known kind ({KINDS})") from None
    except ImageError:
        raise
    except Exception as error:  # on a damaged file, the libraries raise errors of every type
        cause = getattr(error, "strerror", None) or f"corrupt image ({str(error).strip()})"
        raise ImageError(path, cause) from None


def _upright_size(image: Decoder) -> tuple[int, int]:
    return image.size[::-1] if image.orientation in (5, 6, 7, 8) else image.size


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swap, mirror_x, mirror_y = TURNS.get(orientation, (False, False, False))
    if swap:
        pixels = cv2.transpose(pixels)
    if mirror_x:
        pixels = cv2.flip(pixels, 1)
    return cv2.flip(pixels, 0) if mirror_y else pixels
