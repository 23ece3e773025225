"""A video file, a network stream or a camera, as a source of frames.

PyAV is imported only once a video is opened: images need neither its time nor its codecs.
"""

import importlib.util
import itertools
import threading
import time
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import cv2
import numpy as np

from detcli.data.images import ImageError
from detcli.errors import UserError
from detcli.inference.addresses import without_secrets

SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv", ".ogv"}
    | {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".mxf", ".dv", ".dav"}
    | {".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg"}
)
SCHEMES = ("rtsp", "rtsps", "http", "https")
USUAL_RATE = 30.0  # frames a second, where a source does not say


class Frame(NamedTuple):
    """One upright picture of a video."""

    pixels: np.ndarray  # (H, W, 3) uint8 RGB
    number: int  # from 0; frames that are skipped or dropped count too
    seconds: float  # from the video's start, by its timestamps
    rate: float  # the frames a second that are used of the video
    aspect: Fraction = Fraction(1)  # a pixel's width over its height
    began: float | None = None  # of a live source: the Unix time at which `seconds` was 0


@dataclass(frozen=True, repr=False)
class Video:
    """A file's path, a stream's URL or a camera's index. As text it shows no password."""

    source: str | int
    is_url: bool = False

    def __post_init__(self) -> None:
        if importlib.util.find_spec("av") is None:
            raise UserError(f"{self}: video needs PyAV: pip install av")

    @staticmethod
    def at(url: str) -> "Video":
        """The stream at a URL that the user gave."""
        scheme, _, rest = url.partition("://")
        if scheme.lower() not in SCHEMES:
            raise UserError(
                f"{without_secrets(url)}: a stream's URL must start with rtsp://, rtsps://, "
                "http:// or https://."
            )
        return Video(f"{scheme.lower()}://{rest}", is_url=True)

    def __repr__(self) -> str:
        if isinstance(self.source, int):
            return f"camera-{self.source}"
        return without_secrets(self.source) if self.is_url else self.source

    @property
    def is_file(self) -> bool:
        """Whether it is on this machine's disk, and so has an end and can be read again."""
        return isinstance(self.source, str) and not self.is_url

    def length(self) -> int:
        """The frames that a file says it has, or 0."""
        from detcli.inference.decoding import promised_frames

        return promised_frames(str(self.source)) if self.is_file else 0

    def frames(
        self, every: int = 1, stop: threading.Event | None = None
    ) -> Generator[Frame, None, None]:
        """Each `every`th frame. Raises `ImageError` if there is none, or a file is cut short.

        A live stream has no end but `stop`.
        """
        if isinstance(self.source, int):
            return self._camera_frames(self.source, every)
        from detcli.inference.decoding import file_frames
        from detcli.inference.streams import stream_frames

        if self.is_url:
            return stream_frames(self.source, str(self), every, stop or threading.Event())
        return file_frames(self.source, every)

    def picture(self, number: int) -> np.ndarray:
        """One frame's pixels, by decoding the file up to it."""
        if self.is_file:
            with closing(self.frames(every=number or 1)) as frames:
                for frame in frames:
                    if frame.number == number:
                        return frame.pixels
        raise UserError(f"{self}: frame {number} was not kept. `model.stream` gives the frames.")

    def _camera_frames(self, index: int, every: int) -> Generator[Frame, None, None]:
        """By OpenCV, which knows a camera by its index on every system."""
        capture, began, begun = cv2.VideoCapture(index), time.time(), time.monotonic()
        try:
            rate = plausible_rate(capture.get(cv2.CAP_PROP_FPS)) / every
            for number in itertools.count():
                if (pixels := capture.read()[1]) is None:
                    break
                if number % every == 0:
                    rgb, seconds = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB), time.monotonic() - begun
                    yield Frame(rgb, number, round(seconds, 3), rate, began=began)
        finally:
            capture.release()
        if not number:
            raise ImageError(str(self), "no such camera")


def plausible_rate(rate: float | None) -> float:
    """The frames a second that a source names, unless that is nonsense."""
    return rate if rate and 0 < rate <= 1000 else USUAL_RATE
