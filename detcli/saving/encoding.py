"""Writing frames into an MP4 file that browsers play."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from detcli.data.images import resize
from detcli.errors import RunError
from detcli.inference.video import Frame
from detcli.parallel import threads

# The first that FFmpeg has is used. x264 is GPL, so a build that is made to be shipped may lack it.
ENCODERS = {
    "libx264": {"preset": "ultrafast", "crf": "25"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "32", "b": "0"},
}
TICK = Fraction(1, 1000)  # of a second, as `Frame.seconds` is rounded
KEY_SECONDS = 2  # between key frames, each of which starts a fragment
BT601 = 6  # FFmpeg's number for the matrix that OpenCV converts with


class VideoWriter:
    """A video with the size of its `first` frame, and with each frame at its own time.

    It is written in fragments, so it plays even after a crash. That of a live source stays so,
    as the index of a plain MP4 would grow in memory without end.
    """

    def __init__(self, path: Path, first: Frame) -> None:
        codec = next((name for name in ENCODERS if name in av.codecs_available), None)
        if codec is None:
            raise RunError("This FFmpeg has neither libx264 nor libvpx. Add --no-draw.")
        self.path, self.size, self.ticks = path, first.pixels.shape[1::-1], -1
        layout = "hybrid_fragmented" if first.began is None else "empty_moov+default_base_moof"
        options = {"movflags": f"frag_keyframe+{layout}", "flush_packets": "1"}
        with self._explained():
            self.container = av.open(str(path.absolute()), "w", "mp4", container_options=options)
            rate = Fraction(first.rate).limit_denominator(100_000)
            stream = self.container.add_stream(codec, rate, ENCODERS[codec], time_base=TICK)
        assert isinstance(stream, av.VideoStream)
        self.stream, context = stream, stream.codec_context
        context.width, context.height = (side + side % 2 for side in self.size)  # as 4:2:0 needs
        context.pix_fmt, context.colorspace, context.time_base = "yuv420p", BT601, TICK
        context.sample_aspect_ratio = first.aspect
        context.gop_size, context.thread_count = max(round(KEY_SECONDS * first.rate), 10), threads()

    def write(self, pixels: np.ndarray, seconds: float) -> None:
        """Add uint8 RGB `pixels`. A camera may change its size on the way."""
        width, height = self.size
        pixels = resize(pixels, (width, height))
        if width % 2 or height % 2:
            pixels = cv2.copyMakeBorder(pixels, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        planes = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2YUV_I420), np.uint8)
        picture = av.VideoFrame.from_numpy_buffer(planes, "yuv420p")
        self.ticks = max(round(seconds / TICK), self.ticks + 1)
        picture.pts, picture.time_base = self.ticks, TICK
        with self._explained():
            self.container.mux(self.stream.encode(picture))

    def close(self) -> None:
        """Write the frames that the encoder still holds, and the index."""
        with self._explained(), self.container:
            self.container.mux(self.stream.encode())

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            raise RunError(
                f"Cannot write the video {self.path}: {error.strerror}. With --no-draw, the "
                "results are saved without it."
            ) from None
