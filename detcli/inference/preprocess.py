"""From an image to the network's input."""

from typing import Any, Literal

import msgspec
import numpy as np
from PIL import Image

from detcli.data.augment import PAD
from detcli.data.bands import Rule
from detcli.data.images import fitted_size, read_image, resize
from detcli.errors import UserError


class Preprocessing(msgspec.Struct, frozen=True):
    """A letterbox: resize the longer side to `size`, and pad right and bottom to a `multiple`.

    An image's padding depends on that image alone, so batching never changes a result. The
    network takes uint8 RGB and normalises it itself. `shorter`, `square`, `pad` and `filter` are
    for hub models.
    """

    size: int
    multiple: int = 32
    tile: int = 0  # a larger image is also seen in tiles of this many of its own pixels
    rule: Rule = "stretch"  # how deep pixels become 8 bits
    shorter: int | None = None  # the most that the shorter side may become
    square: Literal["padded", "stretched"] | None = None
    pad: int = PAD
    filter: int | None = None  # Pillow's resampling filter, where a model was trained with it
    shape: tuple[int, int] | None = None  # the letterbox's (width, height), if an export fixed it

    def at(self, size: int) -> "Preprocessing":
        """The same, with the longer side at `size`."""
        if self.shape and size != self.size:
            raise UserError(
                f"This export has a fixed shape of {self.shape[0]}x{self.shape[1]}, so it runs at "
                f"no other size. Export again with --size {size}."
            )
        return msgspec.structs.replace(self, size=size, shorter=None)

    def fitted(self, width: int, height: int) -> tuple[int, int]:
        """The (width, height) that an image is resized to."""
        if self.square == "stretched":
            return self.size, self.size
        longer, shorter = max(width, height), min(width, height)
        most = self.size if self.shorter is None else self.shorter * longer // shorter
        if self.shape:
            most = min(most, self.shape[0] * longer // width, self.shape[1] * longer // height)
        return fitted_size((width, height), min(self.size, most))

    def resized(self, pixels: np.ndarray, size: tuple[int, int] | None = None) -> np.ndarray:
        """Pixels (H, W, 3) at `size`, which is by default their fitted one."""
        size = size or self.fitted(pixels.shape[1], pixels.shape[0])
        if self.filter is None or pixels.shape[1::-1] == size:
            return resize(pixels, size)
        return np.asarray(Image.fromarray(pixels).resize(size, self.filter))

    def read(self, file: str, page: int = 0) -> tuple[np.ndarray, tuple[int, int]]:
        """A file's resized pixels, and the upright image's own (width, height)."""
        if (self.shorter, self.filter) == (None, None) and self.square != "stretched":
            pixels, size = read_image(file, self.size, self.rule, page)  # a JPEG decodes faster
        else:
            pixels, size = read_image(file, None, self.rule, page)
        return self.resized(pixels, self.fitted(*size)), size

    def letterbox_size(self, width: Any, height: Any) -> tuple[Any, Any]:
        """The padded (width, height) of a resized image, or of arrays of them."""
        if self.shape:
            return self.shape
        if self.square:
            width = height = np.maximum(width, height)
        return width + -width % self.multiple, height + -height % self.multiple

    def letterbox(self, images: list[np.ndarray]) -> np.ndarray:
        """(B, H, W, 3) uint8 from resized images of one `letterbox_size`."""
        width, height = self.letterbox_size(images[0].shape[1], images[0].shape[0])
        batch = np.full((len(images), height, width, 3), self.pad, np.uint8)
        for slot, pixels in zip(batch, images):
            slot[: pixels.shape[0], : pixels.shape[1]] = pixels
        return batch
