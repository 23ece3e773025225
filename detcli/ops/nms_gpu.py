"""Hard NMS on the GPU, by torchvision."""

import torch
import torchvision


def nms_on_gpu(
    boxes: torch.Tensor, scores: torch.Tensor, iou: float, labels: torch.Tensor | None
) -> torch.Tensor:
    """Kept indices, best first, for `xyxy` boxes (N, 4), scores (N,) and labels (N,) or None."""
    if labels is None or not len(boxes):
        return torchvision.ops.nms(boxes.float(), scores.float(), iou)
    # Classes are set side by side, in float64 and from 0, where the shift rounds nothing away.
    wide = boxes.double() - boxes.min()
    wide += (labels * (wide.max() + 1))[:, None]
    return torchvision.ops.nms(wide, scores.double(), iou)
