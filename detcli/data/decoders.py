"""Opening each kind of image file with the library that reads all of it.

Libraries are imported when a file needs them, so that JPEGs alone start quickly.
"""

import struct
from abc import ABC, abstractmethod
from functools import cache
from typing import BinaryIO

import cv2
import numpy as np
from PIL import ExifTags, Image

from detcli.data.bands import Rule, bands_to_rgb, pillow_to_rgb

KINDS = "JPEG, PNG, WebP, BMP, TIFF, GIF, PPM, HEIC, AVIF, JPEG 2000"
# Naming the formats keeps Pillow from handing a disguised PostScript file to Ghostscript.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "PPM")
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
JPEG2000_STARTS = (b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51")


class Decoder(ABC):
    """An image whose header has been read."""

    size: tuple[int, int]  # width and height, before it is turned
    orientation = 1  # the EXIF value that makes it upright
    pages = 1
    plain = False  # whether 8-bit RGB holds all of it

    @abstractmethod
    def decode(self, rule: Rule, least: tuple[int, int] | None) -> tuple[np.ndarray, int]:
        """(H, W, 3) uint8 RGB, and the orientation that is still to be applied.

        The pixels may be reduced to no less than the size `least`, where that is quicker.
        """


def open_decoder(file: BinaryIO, page: int) -> Decoder:
    """The decoder for the file's content, whatever its name."""
    start = file.read(8)
    file.seek(0)
    if start.startswith(TIFF_STARTS):
        return _Tiff(file, page)
    if start.startswith(JPEG2000_STARTS):
        return _Jpeg2000(file)
    return _Pillow(file, _heif_formats() if start[4:] == b"ftyp" else FORMATS)


class _Pillow(Decoder):
    def __init__(self, file: BinaryIO, formats: tuple[str, ...]) -> None:
        self.file = file
        self.image = image = Image.open(file, formats=formats)
        self.size = image.size
        # Asked of a PNG without the chunk, `getexif` would decode the whole image to look for one.
        # libheif turns a HEIC itself, and its plugin then resets the EXIF value.
        if image.info.get("exif"):
            self.orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        # Of 16-bit colour, Pillow keeps only the upper 8 bits.
        layout = image.tile[0].args if image.format in ("PNG", "PPM") and image.tile else None
        self.deep_png = layout in ("RGB;16B", "RGBA;16B", "LA;16B")
        self.deep_ppm = image.mode == "RGB" and isinstance(layout, tuple) and layout[-1] > 255
        self.plain = image.mode in ("1", "L", "P", "RGB", "CMYK") and not self.deep_png

    def decode(self, rule: Rule, least: tuple[int, int] | None) -> tuple[np.ndarray, int]:
        if rule == "full-range" or not (self.deep_png or self.deep_ppm):
            if least:
                self.image.draft(None, least)
            return pillow_to_rgb(self.image, rule), self.orientation
        self.file.seek(0)
        if self.deep_png:
            from imagecodecs import png_decode

            bands = png_decode(self.file.read())
        else:
            bgr = cv2.imdecode(np.frombuffer(self.file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
            if bgr is None:
                raise ValueError("cut short")
            bands = bgr[..., ::-1]
        return bands_to_rgb(bands, rule, bands.shape[2] != 3, doubted=False), self.orientation


class _Tiff(Decoder):
    def __init__(self, file: BinaryIO, page: int) -> None:
        from detcli.data.tiff import TiffPage

        self.file = file
        self.tiff = tiff = TiffPage(file, page)
        self.size, self.orientation, self.pages = tiff.size, tiff.orientation, tiff.count
        shallow = tiff.page.bitspersample <= 8 and tiff.page.samplesperpixel in (1, 3)
        self.plain = shallow and tiff.count == 1

    def decode(self, rule: Rule, least: tuple[int, int] | None) -> tuple[np.ndarray, int]:
        tiff = self.tiff
        if rule == "full-range" or tiff.needs_pillow:
            image = Image.open(self.file, formats=["TIFF"])
            image.seek(tiff.place)
            return pillow_to_rgb(image, rule), 1  # Pillow turns a TIFF itself
        return bands_to_rgb(tiff.bands(), rule, tiff.has_alpha), self.orientation


class _Jpeg2000(Decoder):
    """Pillow would cut colour to 8 bits, and refuses even the header of more than four bands."""

    def __init__(self, file: BinaryIO) -> None:
        self.file, start = file, file.read(4096)
        if start.startswith(JPEG2000_STARTS[0]):
            self.size = struct.unpack_from(">II", start, start.index(b"ihdr") + 4)[::-1]
        else:  # a bare codestream, which starts with the SIZ marker
            right, bottom, left, top = struct.unpack_from(">IIII", start, 8)
            self.size = (right - left, bottom - top)

    def decode(self, rule: Rule, least: tuple[int, int] | None) -> tuple[np.ndarray, int]:
        from imagecodecs import jpeg2k_decode

        self.file.seek(0)
        bands = np.atleast_3d(jpeg2k_decode(self.file.read(), planar=False))
        return bands_to_rgb(bands, rule, alpha=bands.shape[2] in (2, 4)), 1


@cache
def _heif_formats() -> tuple[str, ...]:
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    return ("AVIF", "HEIF")
