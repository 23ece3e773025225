"""Scoring detections against a table, without torch."""
