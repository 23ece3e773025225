"""Heads. A head only predicts: assigners and losses are parts of their own."""

from detcli.models.heads import centernet, coupled, decoupled, fcos, query, retina, roi, yolox
