"""Box conversions and IoU on arrays. Boxes are (N, 4) `xyxy` pixels unless named `xywh`."""

import numpy as np


def to_xyxy(xywh: np.ndarray) -> np.ndarray:
    """Left, top, width and height to corners."""
    return np.concatenate([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]], axis=1)


def to_xywh(boxes: np.ndarray) -> np.ndarray:
    """Corners to left, top, width and height."""
    return np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], axis=1)


def box_area(boxes: np.ndarray) -> np.ndarray:
    """Areas (...,) of boxes (..., 4)."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def clip_boxes(boxes: np.ndarray, sizes: np.ndarray | tuple[int, int]) -> np.ndarray:
    """Clip to images of `sizes`: one (width, height), or (N, 2)."""
    return np.clip(boxes, 0, np.tile(sizes, 2).astype(boxes.dtype))


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """IoU of boxes (..., 4) that broadcast against each other; 0 where both are empty."""
    sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    overlap = sides.clip(0).prod(-1)
    return overlap / np.maximum(box_area(a) + box_area(b) - overlap, 1e-30)
