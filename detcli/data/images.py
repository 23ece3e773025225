"""Images as a viewer shows them: upright, 8-bit RGB, whatever the file holds."""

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
from detcli.errors import UserError
from detcli.files import PathLike
from detcli.parallel import Result

# Naming the formats keeps Pillow from handing a disguised PostScript file to Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM")
SUFFIXES = frozenset(
    (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm", ".pgm")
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


def read_header(path: PathLike) -> Header:
    """All that the checks before a run need, from one visit to the file."""
    with _opened(path) as (image, file):
        shape = _upright_shape(image)
        file.seek(0)
        start = zlib.crc32(file.read(4096))
        length = file.seek(-8, os.SEEK_END)
        return Header(*shape, length % 2**31 << 32 | start, file.read(8).endswith(END_MARKERS))


def read_image(path: PathLike, size: int | None = None) -> tuple[np.ndarray, tuple[int, int]]:
    """Pixels (H, W, 3) uint8 RGB, and the upright image's own (width, height).

    With `size`, the longer side is resized to it, and a large JPEG is decoded at reduced size.
    """
    with _opened(path) as (image, _):
        width, height, orientation = _upright_shape(image)
        if size is not None:
            image.draft(None, fitted_size(image.size, size))
        pixels = _upright(_rgb(image), 1 if image.format == "TIFF" else orientation)
    if size is not None:
        pixels = resize(pixels, fitted_size((width, height), size))
    return pixels, (width, height)


def from_pillow(image: Image.Image) -> np.ndarray:
    """Pixels (H, W, 3) uint8 RGB of an open image, upright."""
    pixels = _rgb(image)
    return _upright(pixels, image.getexif().get(ExifTags.Base.Orientation, 1))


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
def _opened(path: PathLike) -> Iterator[tuple[Image.Image, BinaryIO]]:
    too_large = f"larger than the limit of {limits.IMAGE_PIXELS:,} pixels"
    try:
        with open(path, "rb") as file, Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise ImageError(path, too_large)
            yield image, file
    except Image.DecompressionBombError:
        raise ImageError(path, too_large) from None
    except UnidentifiedImageError:
        raise ImageError(path, f"not an image of a known kind ({', '.join(FORMATS)})") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or f"corrupt image ({error})"
        raise ImageError(path, cause) from None


def _upright_shape(image: Image.Image) -> tuple[int, int, int]:
    """The upright width and height, and the EXIF orientation."""
    orientation = 1
    # Asked of a PNG without the chunk, `getexif` would decode the whole image to look for one.
    if "exif" in image.info or image.format == "TIFF":
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    # Pillow turns a TIFF itself, size included.
    swapped = image.format != "TIFF" and orientation in (5, 6, 7, 8)
    width, height = image.size[::-1] if swapped else image.size
    return width, height, orientation if orientation in TURNS else 1


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swap, mirror_x, mirror_y = TURNS.get(orientation, (False, False, False))
    if swap:
        pixels = cv2.transpose(pixels)
    if mirror_x:
        pixels = cv2.flip(pixels, 1)
    return cv2.flip(pixels, 0) if mirror_y else pixels


def _rgb(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):  # `convert` would clip these at 255
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535.0 if image.mode != "F" else 1.0
        image = Image.fromarray(
            (values.clip(0) * (255 / max(white, values.max()))).round().astype(np.uint8)
        )
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(paper, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
