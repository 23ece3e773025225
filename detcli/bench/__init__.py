"""Timing NMS beside other implementations, and tuning it on a model."""
