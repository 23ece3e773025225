"""Running a detector on images, whatever runs the network. Nothing here imports torch."""
