"""From an image to the network's input."""

import msgspec
import numpy as np

from detcli.data.augment import PAD


class Preprocessing(msgspec.Struct, frozen=True):
    """Resize the longer side to `size`, then pad the right and the bottom to a `multiple`.

    An image's padding depends on that image alone, so batching never changes a result. The
    network takes uint8 RGB and normalises it itself.
    """

    size: int
    multiple: int = 32

    def canvas(self, width: int, height: int) -> tuple[int, int]:
        """The padded (width, height) of a resized image."""
        return width + -width % self.multiple, height + -height % self.multiple

    def stack(self, images: list[np.ndarray]) -> np.ndarray:
        """(B, H, W, 3) uint8 from resized images that share a canvas."""
        width, height = self.canvas(images[0].shape[1], images[0].shape[0])
        batch = np.full((len(images), height, width, 3), PAD, np.uint8)
        for slot, pixels in zip(batch, images):
            slot[: pixels.shape[0], : pixels.shape[1]] = pixels
        return batch
