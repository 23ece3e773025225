"""Datasets: reading, checking, splitting, augmenting and writing them."""
