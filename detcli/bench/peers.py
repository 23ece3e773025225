"""Other implementations of NMS. Each takes the boxes in its own form, made before it is timed."""

import importlib.util
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
from numpy import ndarray as Array

from detcli.config import NmsConfig
from detcli.ops.boxes import iou, to_xywh
from detcli.ops.suppress import nms, soft_nms

MIN_SCORE = 0.001
Timed = Callable[[], Any]  # returns the kept indices
Peer = Callable[[Array, Array, Array | None, NmsConfig], Timed]


def implementations(config: NmsConfig) -> dict[str, Peer]:
    """Ours, then the one to agree with, then the other peers that are installed."""
    if config.type != "hard":
        return {"detcli": _ours, "reference": _reference}
    optional = {"powerboxes": _powerboxes, "lsnms": _lsnms}
    installed = {name: peer for name, peer in optional.items() if importlib.util.find_spec(name)}
    usual = {"detcli": _ours, "torchvision": _torchvision, "reference": _reference}
    return {**usual, "opencv": _opencv, **installed}


def reference_nms(
    boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray | None, config: NmsConfig
) -> tuple[list[int], list[float]]:
    """NMS as the textbook gives it: keep the best, lower its neighbours' scores, and repeat."""
    left, scores, kept = np.arange(len(scores)), scores.astype(np.float64), []
    while len(left := left[scores[left] >= MIN_SCORE]):
        kept.append(best := left[scores[left].argmax()])
        left = left[left != best]
        overlap = iou(boxes[best], boxes[left]).astype(np.float64)
        if labels is not None:
            overlap *= labels[left] == labels[best]
        if config.type == "soft_gaussian":
            scores[left] *= np.exp(-(overlap**2) / config.sigma)
        else:
            decay = 0 if config.type == "hard" else 1 - overlap
            scores[left] *= np.where(overlap > config.iou, decay, 1)
    return kept, scores[kept].tolist()


def _ours(boxes: Array, scores: Array, labels: Array | None, config: NmsConfig) -> Timed:
    threshold, method = config.iou, config.type.removeprefix("soft_")
    if method == "hard":
        return lambda: nms(boxes, scores, threshold, labels)
    options: dict[str, Any] = {"method": method, "sigma": config.sigma, "min_score": MIN_SCORE}
    return lambda: soft_nms(boxes, scores, threshold, labels, **options)[0]


def _reference(boxes: Array, scores: Array, labels: Array | None, config: NmsConfig) -> Timed:
    return lambda: reference_nms(boxes, scores, labels, config)[0]


def _torchvision(boxes: Array, scores: Array, labels: Array | None, config: NmsConfig) -> Timed:
    import torch
    from torchvision import ops

    corners, values = torch.from_numpy(boxes), torch.from_numpy(scores)
    if labels is None:
        return lambda: ops.nms(corners, values, config.iou)
    classes = torch.from_numpy(labels)
    return lambda: ops.batched_nms(corners, values, classes, config.iou)


def _opencv(boxes: Array, scores: Array, labels: Array | None, config: NmsConfig) -> Timed:
    dnn: Any = cv2.dnn
    xywh = to_xywh(boxes.astype(np.float64))
    if labels is None:
        return lambda: dnn.NMSBoxes(xywh, scores, 0, config.iou)
    classes = labels.astype(np.int32)
    return lambda: dnn.NMSBoxesBatched(xywh, scores, classes, 0, config.iou)


def _powerboxes(boxes: Array, scores: Array, labels: Array | None, config: NmsConfig) -> Timed:
    import powerboxes

    # It has no classes, so they are set side by side. The faster of its two methods runs.
    apart = boxes.astype(np.float64)
    if labels is not None:
        apart += labels[:, None] * (np.ptp(apart) + 1)
    values = scores.astype(np.float64)
    functions = [powerboxes.rtree_nms, powerboxes.nms][: 1 + (len(boxes) <= 10_000)]
    calls = [partial(function, apart, values, config.iou, 0.0) for function in functions]
    return min(calls, key=lambda call: min(timeit.repeat(call, number=1, repeat=3)))


def _lsnms(boxes: Array, scores: Array, labels: Array | None, config: NmsConfig) -> Timed:
    import lsnms

    corners, values = boxes.astype(np.float64), scores.astype(np.float64)
    return lambda: lsnms.nms(corners, values, config.iou, 0.0, class_ids=labels)
