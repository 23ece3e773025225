"""Feature distillation: a linear projection of the student's map should match the teacher's."""

import torch
from torch import Tensor
from torch.nn import functional as F

STRIDE = 8  # of the teacher's maps in a batch
WEIGHT = 20.0
RIDGE = 1e-3


def distillation_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """The share of the teacher's variance that a ridge regression on the student leaves open.

    `student` is (B, C, h, w), and `teacher` (B, H, W, D) with zeros where it is not known. The
    projection is solved for in each step, so the widths may differ and it has no weights to save.
    """
    wanted = F.interpolate(teacher.permute(0, 3, 1, 2), student.shape[2:], mode="nearest-exact")
    ours, theirs = (maps.permute(0, 2, 3, 1).flatten(0, 2) for maps in (student.float(), wanted))
    known = theirs.ne(0).any(1, keepdim=True).float()
    count = known.sum().clamp(min=1)
    ours, theirs = ((rows - (rows * known).sum(0) / count) * known for rows in (ours, theirs))
    with torch.no_grad():
        gram = ours.T @ ours
        gram.diagonal().add_(RIDGE * gram.diagonal().mean() + 1e-6)
        best = torch.linalg.solve_ex(gram, ours.T @ theirs).result
    left = (ours @ best - theirs).square().sum()
    return WEIGHT * left / theirs.square().sum().clamp(min=1e-6)
