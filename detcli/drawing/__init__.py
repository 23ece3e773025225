"""Drawing boxes, lines and names on images."""
