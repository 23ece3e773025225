"""Overlap of tensors of `xyxy` boxes (..., 4) that broadcast against each other."""

import torch
from torch import Tensor


def area(boxes: Tensor) -> Tensor:
    """(...,) areas."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersection(a: Tensor, b: Tensor) -> Tensor:
    """(...,) shared areas."""
    width = torch.minimum(a[..., 2], b[..., 2]) - torch.maximum(a[..., 0], b[..., 0])
    height = torch.minimum(a[..., 3], b[..., 3]) - torch.maximum(a[..., 1], b[..., 1])
    return width.clamp(min=0) * height.clamp(min=0)


def iou(a: Tensor, b: Tensor) -> Tensor:
    """(...,) intersection over union."""
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared).clamp(min=1e-7)


def contains(boxes: Tensor, points: Tensor) -> Tensor:
    """(...,) whether each point (..., 2) lies inside its box."""
    x, y = points.unbind(-1)
    return (x > boxes[..., 0]) & (y > boxes[..., 1]) & (x < boxes[..., 2]) & (y < boxes[..., 3])


def centre_distance(a: Tensor, b: Tensor) -> Tensor:
    """(...,) L1 distance between boxes taken as centre, width and height."""
    near, far = (a - b).chunk(2, -1)
    return ((near + far).abs() / 2 + (far - near).abs()).sum(-1)
