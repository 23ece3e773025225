"""Compiled NMS. Boxes are (N, 4) `xyxy`; an empty `labels` means that there is one class.

Boxes are binned by class and centre, so a kept box only looks at the cells that an overlapping
box can lie in. IoU is computed in the boxes' own precision, step for step as torchvision does.
"""

import heapq
import math

import numpy as np
from numba import njit

FEW = 192  # up to here, comparing every pair is faster than sorting with NumPy and binning
PER_CELL = 6
# Without `error_model`, each division would test for zero, and no loop could use SIMD.
kernel = njit(cache=True, nogil=True, error_model="numpy")
inlined = njit(inline="always", error_model="numpy")
Grid = tuple[float, float, float, float, int, int, int, int, float, float]


@kernel
def sort_keys(scores: np.ndarray) -> np.ndarray:
    """int64 keys that sort by falling float32 score, with each index in the low 32 bits."""
    keys, invalid = np.empty(len(scores), np.int64), False
    bits = (scores + np.float32(0)).view(np.int32)  # adding 0 turns -0.0 into 0.0
    for i in range(len(scores)):
        invalid |= scores[i] != scores[i]
        rising = np.int64(bits[i] ^ ((bits[i] >> 31) & 0x7FFFFFFF))
        keys[i] = (~rising << 32) | i
    if invalid:
        raise ValueError("a score is NaN")
    return keys


@inlined
def _iou(columns: np.ndarray, a: int, b: int) -> float:
    """IoU of two slots of `columns` (5, N): x1, y1, x2, y2 and area."""
    zero = columns.dtype.type(0)
    width = min(columns[2, a], columns[2, b]) - max(columns[0, a], columns[0, b])
    height = min(columns[3, a], columns[3, b]) - max(columns[1, a], columns[1, b])
    overlap = max(width, zero) * max(height, zero)
    return overlap / (columns[4, a] + columns[4, b] - overlap)


@inlined
def _store(columns: np.ndarray, slot: int, boxes: np.ndarray, i: int) -> None:
    area = (boxes[i, 2] - boxes[i, 0]) * (boxes[i, 3] - boxes[i, 1])
    if not math.isfinite(area):
        raise ValueError("a box is not finite")
    for side in range(4):
        columns[side, slot] = boxes[i, side]
    columns[4, slot] = area


@inlined
def _rounded_down(threshold: float, columns: np.ndarray) -> float:
    """The threshold in the boxes' precision, such that `>` gives the same answers."""
    limit = columns.dtype.type(threshold)
    return np.nextafter(limit, columns.dtype.type(-1)) if limit > threshold else limit


@inlined
def _suppress(
    columns: np.ndarray,
    classes: np.ndarray,
    gone: np.ndarray,
    a: int,
    first: int,
    last: int,
    limit: float,
) -> None:
    """Mark the slots from `first` to `last` that slot `a` suppresses.

    Slot `a` is read once and the indices are unsigned, which lets the compiler use SIMD.
    """
    x1, y1, x2, y2, area = columns[0, a], columns[1, a], columns[2, a], columns[3, a], columns[4, a]
    zero, label = columns.dtype.type(0), classes[a]
    for b in range(np.uint64(first), np.uint64(last)):
        width = min(x2, columns[2, b]) - max(x1, columns[0, b])
        height = min(y2, columns[3, b]) - max(y1, columns[1, b])
        overlap = max(width, zero) * max(height, zero)
        gone[b] |= (overlap / (area + columns[4, b] - overlap) > limit) & (classes[b] == label)


@kernel
def hard_few(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, iou: float) -> np.ndarray:
    """Hard NMS for a handful of boxes."""
    count = len(boxes)
    columns = np.empty((5, count), boxes.dtype)
    order, classes = np.empty(count, np.int64), np.zeros(count, np.int64)
    gone = np.zeros(count, np.int32)
    for i in range(count):
        score, rank = scores[i], np.int32(0)
        if score != score:
            raise ValueError("a score is NaN")
        for j in range(np.uint64(count)):  # counting has no branches to mispredict
            rank = np.int32(rank + (scores[j] > score))
        slot = rank + gone[rank]  # here `gone` counts the equal scores placed so far
        gone[rank] += 1
        order[slot] = i
        _store(columns, slot, boxes, i)
        if len(labels):
            classes[slot] = labels[i]
    gone[:] = 0
    limit, kept = _rounded_down(iou, columns), 0
    for a in range(count):
        if not gone[a]:
            order[kept] = order[a]
            kept += 1
            _suppress(
                columns, classes, gone, a, max(count - (count - a + 6) // 8 * 8, 0), count, limit
            )
    return order[:kept]


@kernel
def _bin(
    boxes: np.ndarray, labels: np.ndarray
) -> tuple[Grid, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Lay the boxes out cell by cell. Returns the grid, each cell's first slot, each box's slot,
    and by slot the columns (5, N) and classes."""
    count = len(boxes)
    left = top = np.inf
    right = bottom = -np.inf
    widest = tallest = 0.0
    for i in range(count):
        x, y = np.float64(boxes[i, 0]) + boxes[i, 2], np.float64(boxes[i, 1]) + boxes[i, 3]
        left, right, top, bottom = min(left, x), max(right, x), min(top, y), max(bottom, y)
        widest = max(widest, boxes[i, 2] - boxes[i, 0])
        tallest = max(tallest, boxes[i, 3] - boxes[i, 1])
    lowest = highest = labels[0] if len(labels) else 0
    for label in labels:
        lowest, highest = min(lowest, label), max(highest, label)
    planes = int(min(np.float64(highest) - np.float64(lowest) + 1, max(count, 1)))
    # Cells are narrow, as a row of them is one run of slots, while each further row costs a loop.
    rows = max(int(math.sqrt(count / planes / PER_CELL) / 2), 1)
    across = max(count // (planes * rows * 2), 1)
    grid = (left, top, across / max(right - left, 1e-9), rows / max(bottom - top, 1e-9))
    layout = (*grid, across, rows, planes, lowest, widest, tallest)
    starts, slots = np.zeros(planes * rows * across + 1, np.int32), np.empty(count, np.int32)
    for i in range(count):
        x, y = np.float64(boxes[i, 0]) + boxes[i, 2], np.float64(boxes[i, 1]) + boxes[i, 3]
        plane = _plane(labels[i] - lowest, planes) if len(labels) else 0
        row = plane * rows + _cell(y, top, grid[3], rows)
        slots[i] = row * across + _cell(x, left, grid[2], across)
        starts[slots[i]] += 1
    for cell in range(1, len(starts)):
        starts[cell] += starts[cell - 1]
    # Eight spare slots let every run be read in whole SIMD steps.
    columns, classes = np.zeros((5, count + 8), boxes.dtype), np.zeros(count + 8, np.int64)
    for i in range(count):
        starts[slots[i]] -= 1
        slots[i] = starts[slots[i]]
        _store(columns, slots[i], boxes, i)
        if len(labels):
            classes[slots[i]] = labels[i]
    return layout, starts, slots, columns, classes


@inlined
def _plane(number: int, planes: int) -> int:
    return number if 0 <= number < planes else number % planes


@inlined
def _cell(position: float, origin: float, scale: float, cells: int) -> int:
    place = (position - origin) * scale
    return int(min(place, cells - 1)) if place > 0 else 0


@inlined
def _reach(
    grid: Grid, columns: np.ndarray, label: int, a: int, iou: float
) -> tuple[int, int, int, int]:
    """The first and last row and column of cells in which a box can overlap slot `a` by > `iou`.

    An IoU above t needs centres closer than w (1 - t) / 2t along each axis, where w is either
    box's side. Positions here are doubled centres; the margins cover rounding.
    """
    left, top, x_scale, y_scale, across, rows, planes, lowest, widest, tallest = grid
    x, y = np.float64(columns[0, a]) + columns[2, a], np.float64(columns[1, a]) + columns[3, a]
    width, height = columns[2, a] - columns[0, a], columns[3, a] - columns[1, a]
    factor = (1.001 - iou) / max(iou, 1e-30)
    dx = min(width * factor, width + widest) * 1.001
    dy = min(height * factor, height + tallest) * 1.001
    base = _plane(label - lowest, planes) * rows
    return (
        base + _cell(y - dy, top, y_scale, rows),
        base + _cell(y + dy, top, y_scale, rows),
        _cell(x - dx, left, x_scale, across),
        _cell(x + dx, left, x_scale, across),
    )


@kernel
def hard(boxes: np.ndarray, order: np.ndarray, labels: np.ndarray, iou: float) -> np.ndarray:
    """Hard NMS over boxes taken in `order`, which is overwritten with the kept indices."""
    grid, starts, slots, columns, classes = _bin(boxes, labels)
    gone = np.zeros(len(classes), np.int32)
    limit, kept, across = _rounded_down(iou, columns), 0, grid[4]
    for i in order:
        a = slots[i]
        if gone[a]:
            continue
        order[kept] = i
        kept += 1
        top, bottom, left, right = _reach(grid, columns, classes[a], a, iou)
        for row in range(top, bottom + 1):
            first, last = starts[row * across + left], starts[row * across + right + 1]
            _suppress(columns, classes, gone, a, first, first + (last - first + 7) // 8 * 8, limit)
    return order[:kept]


@kernel
def soft(
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    iou: float,
    sigma: float,
    floor: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Soft-NMS: Gaussian if `sigma` is positive, else linear. Returns indices and new scores."""
    grid, starts, slots, columns, classes = _bin(boxes, labels)
    current = np.zeros(len(classes))
    for i in range(len(boxes)):
        current[slots[i]] = scores[i]
    # Scores only fall, so an entry that has gone stale is put back when it comes to the top.
    heap = [(-scores[i], i) for i in range(len(boxes)) if scores[i] >= floor]
    heapq.heapify(heap)
    keep, new, kept, across = np.empty(len(boxes), np.int64), np.empty(len(boxes)), 0, grid[4]
    while heap:
        negated, i = heapq.heappop(heap)
        a = slots[i]
        if current[a] < -negated:
            if current[a] >= floor:
                heapq.heappush(heap, (-current[a], i))
            continue
        keep[kept], new[kept] = i, current[a]
        kept += 1
        current[a] = -1.0
        top, bottom, left, right = _reach(grid, columns, classes[a], a, iou)
        for row in range(top, bottom + 1):
            for b in range(starts[row * across + left], starts[row * across + right + 1]):
                if current[b] >= floor and classes[b] == classes[a]:
                    overlap = np.float64(_iou(columns, a, b))
                    if overlap > iou:
                        current[b] *= math.exp(-(overlap**2) / sigma) if sigma else 1 - overlap
    return keep[:kept], new[:kept]
