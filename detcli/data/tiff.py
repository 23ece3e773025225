"""TIFF files: their pages, and the bands that Pillow would lose or refuse."""

import logging
import os
from functools import lru_cache
from typing import BinaryIO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

MOST_BANDS = 32  # of a file that holds one row on each page
COLOURS: dict[int, int] = {PHOTOMETRIC.MINISWHITE: 1, PHOTOMETRIC.MINISBLACK: 1, PHOTOMETRIC.RGB: 3}

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised


class TiffPage:
    """One page of an open file. Thumbnails, pyramid overviews and masks are not pages."""

    def __init__(self, file: BinaryIO, number: int) -> None:
        self.tiff = tifffile.TiffFile(file)
        first = self.tiff.pages.first
        # Given (height, width, bands) and no more, tifffile writes a page for each row.
        described = self.tiff.shaped_metadata
        shape: list[int] = described[0]["shape"] if described else []
        self.by_rows = len(shape) == 3 and first.ndim == 2 and 1 < shape[2] <= MOST_BANDS < shape[0]
        places = [0]
        if self.tiff.pages.is_multipage and not self.by_rows:
            state = os.fstat(file.fileno())
            places = _real_pages(file.name, (state.st_ino, state.st_size, state.st_mtime_ns))
        self.count = len(places)
        self.place = places[min(number, self.count - 1)]  # among all the images of the file
        self.page = page = self.tiff.pages[self.place].aspage()
        height, width = shape[:2] if self.by_rows else (page.imagelength, page.imagewidth)
        self.size = int(width), int(height)
        self.orientation = int(page.tags.valueof("Orientation", 1))

    @property
    def needs_pillow(self) -> bool:
        """Whether the values are not plain brightness: a palette, CMYK, premultiplied alpha..."""
        page = self.page
        premultiplied = page.bitspersample == 8 and EXTRASAMPLE.ASSOCALPHA in page.extrasamples
        return page.photometric not in COLOURS or page.bitspersample < 8 or premultiplied

    @property
    def has_alpha(self) -> bool:
        """Whether one band follows the colours, and the file does not call it data."""
        page = self.page
        one_more = page.samplesperpixel == COLOURS.get(page.photometric, 0) + 1
        return one_more and EXTRASAMPLE.UNSPECIFIED not in page.extrasamples

    def bands(self) -> np.ndarray:
        """(H, W, B) values, not turned. Those that a GeoTIFF declares as no data are NaN."""
        if self.by_rows:
            return self.tiff.asarray()
        page = self.page
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (planes, H, W, samples)
        bands = planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, 2)
        missing = None
        if "GDAL_NODATA" in page.tags and bands.dtype != np.uint8:
            missing = bands == page.nodata
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            bands[..., 0] = -bands[..., 0] if bands.dtype.kind == "f" else ~bands[..., 0]
        if missing is None or not missing.any():
            return bands
        return np.where(missing, np.float32("nan"), bands)


@lru_cache(maxsize=8)
def _real_pages(path: str, version: object) -> list[int]:
    """Cached by the file's `version`, as reading each page of a stack would list them all again."""
    with tifffile.TiffFile(path) as tiff:
        pages = (page.aspage() for page in tiff.pages)
        return [n for n, page in enumerate(pages) if not (page.is_reduced or page.is_mask)] or [0]
