"""Non-maximum suppression, for arrays and tensors. Boxes are (N, 4) `xyxy`."""

import sys
from typing import Any, Literal

import numpy as np

from detcli.config import NmsConfig
from detcli.ops import nms_kernels as kernels

_NO_LABELS = np.empty(0, np.int64)
_FLOAT32, _FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


def nms(boxes: Any, scores: Any, iou: float = 0.6, labels: Any = None) -> Any:
    """The indices of the boxes to keep, best score first, as an array or a tensor like `boxes`.

    A box goes when its IoU with a kept one is strictly above `iou`; on equal scores the lower
    index stays. With `labels` (N,), only boxes of one class suppress each other.
    """
    is_array = type(boxes) is np.ndarray
    if not is_array and getattr(boxes, "is_cuda", False):
        from detcli.ops.nms_gpu import nms_on_gpu

        return nms_on_gpu(boxes, scores, iou, labels)
    corners, values, classes = _arrays(boxes, scores, labels, iou)
    if len(values) <= kernels.FEW:
        keep = kernels.hard_few(corners, values, classes, float(iou))
    else:
        keep = kernels.hard(corners, _ranking(values), classes, float(iou))
    return keep if is_array else _like(keep, boxes)


def soft_nms(
    boxes: Any,
    scores: Any,
    iou: float = 0.3,
    labels: Any = None,
    *,
    method: Literal["linear", "gaussian"] = "linear",
    sigma: float = 0.5,
    min_score: float = 0.001,
) -> tuple[Any, Any]:
    """Lower the scores of overlapping boxes. Returns the indices left and their new scores.

    `linear` multiplies by 1 - IoU where the IoU is above `iou`; `gaussian` multiplies by
    exp(-IoU^2 / sigma) at any overlap. Boxes that fall below `min_score` go.
    """
    if method not in ("linear", "gaussian") or not sigma > 0:
        raise ValueError("method must be 'linear' or 'gaussian', and sigma positive")
    corners, values, classes = _arrays(boxes, scores, labels, iou)
    if not (values >= 0).all():
        raise ValueError("Soft-NMS needs scores that are not negative")
    decay = (0.0, float(sigma)) if method == "gaussian" else (float(iou), 0.0)
    keep, new = kernels.soft(corners, values.astype(np.float64), classes, *decay, float(min_score))
    return _like(keep, boxes), _like(new.astype(values.dtype), boxes)


def suppress(boxes: Any, scores: Any, labels: Any, config: NmsConfig, min_score: float) -> Any:
    """Apply a config's `nms` section. Returns at most `max_detections` indices and their scores."""
    labels = None if config.agnostic else labels
    if config.is_soft:
        method: Any = config.type.removeprefix("soft_")
        keep, new = soft_nms(
            boxes,
            scores,
            config.iou,
            labels,
            method=method,
            sigma=config.sigma,
            min_score=min_score,
        )
        return keep[: config.max_detections], new[: config.max_detections]
    if config.type == "hard":
        keep = nms(boxes, scores, config.iou, labels)
    else:
        keep = _like(_ranking(_array(scores)), boxes)
    keep = keep[: config.max_detections]
    return keep, scores[keep]


def select(
    boxes: np.ndarray, scores: np.ndarray, config: NmsConfig, min_score: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The final boxes, scores and labels, from P boxes and their scores (P, C)."""
    rows, labels = np.nonzero(scores >= min_score)
    best = np.sort(_ranking(scores[rows, labels])[: config.candidates])
    rows, labels = rows[best], labels[best]
    keep, new = suppress(boxes[rows], scores[rows, labels], labels, config, min_score)
    return boxes[rows[keep]], new, labels[keep]


def _array(values: Any) -> np.ndarray:
    if not hasattr(values, "detach"):
        return np.asarray(values)
    try:
        return values.numpy(force=True)
    except TypeError:  # NumPy has no bfloat16
        return values.float().numpy(force=True)


def _floats(values: Any) -> np.ndarray:
    """Contiguous float32, or float64 for anything that float32 would round."""
    array = values if type(values) is np.ndarray else _array(values)
    if array.dtype is not _FLOAT32:
        array = array.astype(_FLOAT32 if array.dtype == np.float16 else _FLOAT64, copy=False)
    return np.ascontiguousarray(array)


def _arrays(boxes: Any, scores: Any, labels: Any, iou: float) -> tuple[np.ndarray, ...]:
    boxes, scores = _floats(boxes), _floats(scores)
    shape = scores.shape
    if len(shape) != 1 or boxes.shape != (shape[0], 4):
        if boxes.size or scores.size:
            raise ValueError(f"expected boxes (N, 4) and scores (N,), got {boxes.shape}, {shape}")
        boxes, scores = boxes.reshape(0, 4), scores.reshape(0)
    if not 0 <= iou <= 1:
        raise ValueError(f"iou must lie between 0 and 1, got {iou}")
    if labels is None:
        return boxes, scores, _NO_LABELS
    labels = np.ascontiguousarray(
        labels if type(labels) is np.ndarray else _array(labels), np.int64
    )
    if labels.shape != scores.shape:
        raise ValueError(f"expected labels {scores.shape}, got {labels.shape}")
    return boxes, scores, labels


def _ranking(scores: np.ndarray) -> np.ndarray:
    """Indices by falling score, the lower index first among equals."""
    if scores.dtype != _FLOAT32:
        if np.isnan(scores).any():
            raise ValueError("a score is NaN")
        return np.argsort(-scores, kind="stable")
    # NumPy sorts plain integers with SIMD, several times faster than its stable argsort.
    keys = kernels.sort_keys(scores)
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys


def _like(array: np.ndarray, boxes: Any) -> Any:
    """The array as a tensor on the device of `boxes`, if that is a tensor."""
    if not hasattr(boxes, "detach"):
        return array
    tensor = sys.modules["torch"].from_numpy(array)
    return tensor if boxes.is_cpu else tensor.to(boxes.device)
