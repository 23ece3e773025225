"""Assigners: which priors learn which object."""

from detcli.models.assigners import (
    best_anchor,
    center_sampling,
    gaussian,
    hungarian,
    max_iou,
    simota,
    task_aligned,
)
