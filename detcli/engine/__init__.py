"""Training any detector, on one device or many."""
