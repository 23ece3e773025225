"""Bringing labels into the one box convention: pixels of the upright image as it lies on disk."""

from dataclasses import replace
from operator import attrgetter

import numpy as np

from detcli.console import progress
from detcli.data.formats.builder import Labels
from detcli.data.images import TURNS, ImageError, read_header
from detcli.data.table import Problems, Table
from detcli.errors import UserError
from detcli.parallel import in_processes

MISSING, CORRUPT = "missing images", "corrupt images"


def to_pixels(labels: Labels, problems: Problems) -> Table:
    """Read each image's header and fit the boxes to it. An unreadable image's file becomes ""."""
    table = labels.table
    stored, xywh, area = table.sizes, table.xywh.copy(), table.area.copy()
    regions = table.region_xywh.copy()
    if not (sane := (np.abs(xywh) < 1e12).all(1)).all():
        row = table.image[np.argmin(sane)]
        raise UserError(f"{table.sources[row]}: a box of '{table.names[row]}' is not finite.")
    for box in np.flatnonzero((xywh[:, 2:] < 0).any(1)):
        row = table.image[box]
        problems.add("swapped corners", table.sources[row], f"{table.names[row]}: put in order")
        xywh[box, :2] += np.minimum(xywh[box, 2:], 0)
        xywh[box, 2:], area[box] = np.abs(xywh[box, 2:]), np.nan
    table, orientations = _with_headers(table, problems)
    files, sizes = table.files, table.sizes
    if labels.normalised:
        xywh *= np.tile(sizes[table.image], 2)
        regions *= np.tile(sizes[table.region_image], 2)
    for row in np.flatnonzero((stored > 0).all(1) & (stored != sizes).any(1)).tolist():
        rows, size = table.rows(row), stored[row]
        ignored = regions[slice(*np.searchsorted(table.region_image, (row, row + 1)))]
        found = "the labels say {}x{}, the image is {}x{}".format(*size, *sizes[row])
        if orientations[row] >= 5 and not _same_shape(size, sizes[row]):
            _turn(xywh[rows], size, orientations[row])
            _turn(ignored, size, orientations[row])
            size = size[::-1]
            problems.add(
                "rotated labels", files[row], "made on the unrotated photo; turned with it"
            )
        if (size == sizes[row]).all():
            continue
        beyond = (xywh[rows, :2] + xywh[rows, 2:] > sizes[row] + 1).any()
        fits_stored = (xywh[rows, :2] + xywh[rows, 2:] <= size + 1).all()
        if (
            fits_stored
            and (_same_shape(size, sizes[row]) or beyond)
            and set(size) != set(sizes[row])
        ):
            scale = sizes[row] / size
            xywh[rows] *= np.tile(scale, 2)
            ignored *= np.tile(scale, 2)
            area[rows] *= scale.prod()
            problems.add("resized images", files[row], f"{found}; boxes scaled with it")
        else:
            problems.add("wrong stored size", files[row], f"{found}; boxes left as they are")
    area = np.where(np.isnan(area), xywh[:, 2] * xywh[:, 3], area)
    return replace(table, xywh=xywh, area=area, region_xywh=regions)


def _with_headers(table: Table, problems: Problems) -> tuple[Table, np.ndarray]:
    """The table with what its files say, and their orientations (N,). Without a readable file,
    an image keeps its stored size."""
    fields = ("width", "height", "orientation", "mark", "sealed", "pages")
    values = attrgetter(*fields)
    files, found = table.files.copy(), np.zeros((len(table), len(fields)), np.int64)
    found[:, :2] = table.sizes
    rows = np.flatnonzero(files != "")
    for name, source in zip(table.names[files == ""], table.sources[files == ""]):
        problems.add(MISSING, name, f"not found; named by {source}")
    headers = in_processes(ImageError.returned(read_header), files[rows].tolist())
    for header, row in zip(
        progress(headers, desc="Opening images", total=len(rows)), rows.tolist()
    ):
        if isinstance(header, ImageError):
            problems.add(CORRUPT, files[row], header.cause)
            files[row] = ""
        else:
            found[row] = values(header)
    columns = dict(zip(fields, found.T))
    for row in np.flatnonzero(columns["pages"] > 1).tolist():
        message = f"has {columns['pages'][row]} pages; the labels are taken to be of the first"
        problems.add("further pages", files[row], message)
    table = replace(table, files=files, sizes=found[:, :2].copy(), marks=columns["mark"])
    return replace(table, sealed=columns["sealed"] > 0), columns["orientation"]


def _same_shape(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether two (width, height) differ only by scale and rounding."""
    return bool(abs(a[0] * b[1] - a[1] * b[0]) <= max(a.max(), b.max()))


def _turn(xywh: np.ndarray, size: np.ndarray, orientation: int) -> None:
    """Turn boxes in place by an EXIF orientation that swaps the axes of an image of `size`."""
    xywh[:] = xywh[:, [1, 0, 3, 2]]
    for axis, mirrored in enumerate(TURNS[orientation][1:]):
        if mirrored:
            xywh[:, axis] = size[1 - axis] - xywh[:, axis] - xywh[:, axis + 2]
