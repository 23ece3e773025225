"""The box around a mask that was painted in Label Studio.

The mask is RGBA, row by row, packed into bits: 32 for the number of values, 5 for a value's width,
and 4 for each of four widths of a length. Each run then has a bit that says whether it repeats one
value, 2 that pick a width, its length, and its value or values. Widths and lengths are less 1.
"""

from collections.abc import Iterator

from detcli.data.formats.shapes import Box, bounding_box


def brush_box(rle: bytes, width: int) -> Box | None:
    """The `xyxy` pixels that hold paint, or None. Raises `ValueError` if `rle` is cut short."""
    xs: list[int] = []
    ys: list[int] = []
    for start, stop in _painted(rle):
        first, last = start // 4, stop // 4 - 1  # the pixels whose alpha lies in the run
        if first <= last:
            (top, left), (bottom, right) = divmod(first, width), divmod(last, width)
            xs += (left, right + 1) if top == bottom else (0, width)
            ys += (top, bottom + 1)
    return bounding_box(xs, ys) if xs else None


def _painted(rle: bytes) -> Iterator[tuple[int, int]]:
    """The start and stop of each run of values above 0."""
    bits, at = f"{int.from_bytes(rle, 'big'):0{8 * len(rle)}b}", 0

    def take(count: int) -> int:
        nonlocal at
        at += count
        return int(bits[at - count : at], 2)

    total, word = take(32), take(5) + 1
    widths, start = [take(4) + 1 for _ in range(4)], 0
    while start < total:
        repeats = take(1)
        length = take(widths[take(2)]) + 1
        for step in [length] if repeats else [1] * length:
            if take(word):
                yield start, start + step
            start += step
