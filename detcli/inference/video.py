"""The frames of a video file or a camera."""

import itertools
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from detcli.data.images import ImageError

SUFFIXES = frozenset((".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv"))
USUAL_RATE = 30.0  # frames a second, where a source does not say

# A playlist that is named like a video must not make FFmpeg open other files or hosts.
_OPTIONS = "format_whitelist;mov,avi,matroska,mpeg,mpegvideo,mpegts,asf,m4v"
_VARIABLE = "OPENCV_FFMPEG_CAPTURE_OPTIONS"  # OpenCV's only way to pass them on
_environment = threading.Lock()


class Frame(NamedTuple):
    """One upright picture of a video."""

    pixels: np.ndarray  # (H, W, 3) uint8 RGB
    number: int  # from 0
    seconds: float
    rate: float  # the video's frames a second


@dataclass(frozen=True)
class Video:
    """A file's path, or a camera's index."""

    source: str | int

    def __str__(self) -> str:
        return self.source if isinstance(self.source, str) else f"camera-{self.source}"

    @property
    def live(self) -> bool:
        """Whether it is a camera."""
        return isinstance(self.source, int)

    def length(self) -> int:
        """The frames that a file says it has, or 0."""
        return 0 if self.live else max(int(self._open().get(cv2.CAP_PROP_FRAME_COUNT)), 0)

    def frames(self) -> Iterator[Frame]:
        """Each frame in turn. Raises `ImageError` if there is none, or the file is cut short."""
        capture, begun, seconds = self._open(), time.monotonic(), 0.0
        try:
            rate, promised = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
            rate = rate if 0 < rate <= 1000 else USUAL_RATE
            for number in itertools.count():
                if (pixels := capture.read()[1]) is None:
                    break
                stamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                seconds = round(time.monotonic() - begun if self.live else stamp, 3)
                yield Frame(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), number, seconds, rate)
        finally:
            capture.release()
        if not number:
            raise ImageError(str(self), "no such camera" if self.live else "not a readable video")
        # A count is often worked out from the duration, so frames and time must both fall short.
        if not self.live and max(number, seconds * rate) < promised - rate:
            raise ImageError(
                str(self), f"cut short: {number:,} of {promised:,.0f} frames were read"
            )

    def _open(self) -> cv2.VideoCapture:
        if isinstance(self.source, int):
            return cv2.VideoCapture(self.source)
        with _environment:
            before, os.environ[_VARIABLE] = os.environ.get(_VARIABLE), _OPTIONS
            try:  # as an absolute path, a name such as `tcp:x.mp4` is no address
                capture = cv2.VideoCapture(os.path.abspath(self.source), cv2.CAP_FFMPEG)
            finally:
                del os.environ[_VARIABLE]
                if before is not None:
                    os.environ[_VARIABLE] = before
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)  # not the default in OpenCV 4.11
        return capture
