"""Losses: scoring the pairs that an assigner made."""

from detcli.models.losses import boxes, classes
