"""Decoding a video with PyAV: upright RGB frames with their true times."""

import os
from collections.abc import Generator, Iterator
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from detcli.console import log, plural
from detcli.data.images import ImageError
from detcli.inference.video import Frame, plausible_rate
from detcli.parallel import threads

# FFmpeg goes by content. None of these can name another file or a host, as a playlist does.
FORMATS = "mov,avi,matroska,asf,flv,ogg,mpeg,mpegts,mxf,dv,dhav,mpegvideo,m4v,h264,hevc,mjpeg"
SAY_THEIR_LENGTH = {"mov", "avi", "matroska"}
SLACK = 1.0  # seconds: timestamps that go back further have started afresh


class Clip:
    """The video in an open container. `name` is for messages."""

    def __init__(self, container: InputContainer, name: str) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            container.close()
            raise ImageError(name, "holds no video of a known codec")
        self.container, self.stream, self.name = container, stream, name
        self.format = container.format.name.partition(",")[0]
        self.rate = plausible_rate(float(stream.guessed_rate or stream.average_rate or 0))
        self.aspect = _fraction(stream.sample_aspect_ratio)
        self.damaged = 0  # packets that could not be decoded
        self.reached = 0.0  # the time of the latest packet of any stream
        self._reformatter = VideoReformatter()

    def pictures(self) -> Iterator[tuple[av.VideoFrame, float]]:
        """Each picture with its time in seconds, which starts near 0 and always rises."""
        previous, length, offset = None, 0.0, None
        if self.format != "avi" and self.stream.start_time and self.stream.time_base:
            offset = -float(self.stream.start_time * self.stream.time_base)
        for picture in self._decoded():
            # AVI holds only decoding times. As the decoder hands them on, they are in order.
            stamp = picture.dts if self.format == "avi" else picture.pts
            unit = float(self.stream.time_base or 0)
            seconds = 0.0 if previous is None else previous + length
            if stamp is not None:
                if offset is None or stamp * unit + offset < (previous or 0) - SLACK:
                    offset = seconds - stamp * unit
                if stamp * unit + offset > (previous or 0):
                    seconds = stamp * unit + offset
            yield picture, seconds
            previous, length = seconds, picture.duration * unit or 1 / self.rate

    def frame(self, picture: av.VideoFrame, number: int, seconds: float, every: int) -> Frame:
        """A picture as upright RGB."""
        pixels = self._reformatter.reformat(picture, format="rgb24", threads=1).to_ndarray()
        turns = round(picture.rotation / 90)
        aspect = 1 / self.aspect if turns % 2 else self.aspect
        upright = np.ascontiguousarray(np.rot90(pixels, turns))
        return Frame(upright, number, round(seconds, 3), self.rate / every, aspect)

    def frames(self, every: int) -> Generator[Frame, None, None]:
        """Each `every`th frame of a video that has an end, which is then closed."""
        count = 0
        self.stream.codec_context.thread_type = "AUTO"
        self.stream.codec_context.thread_count = threads()
        with self.container:
            try:
                for picture, seconds in self.pictures():
                    if count % every == 0:
                        yield self.frame(picture, count, seconds, every)
                    count += 1
            except av.FFmpegError as error:
                cause = f"cut short after {plural(count, 'frame')} ({error.strerror})"
                raise ImageError(self.name, cause) from None
            promised = self._promised_seconds()
        if not count:
            raise ImageError(self.name, "not a readable video")
        if self.reached < promised - SLACK - 1 / self.rate:
            raise ImageError(
                self.name, f"cut short: {self.reached:.0f} of {promised:.0f} s are there"
            )
        if self.damaged:
            log.warning(f"note: {self.name}: {plural(self.damaged, 'damaged frame')} passed over.")

    def _decoded(self) -> Iterator[av.VideoFrame]:
        started = False  # a recording may begin between two key frames, and that is no damage
        for packet in self.container.demux():
            stamp = packet.dts if packet.pts is None else packet.pts
            if stamp is not None and packet.time_base:
                end = float((stamp + (packet.duration or 0)) * packet.time_base)
                self.reached = max(self.reached, end)
            if packet.stream is not self.stream:
                continue
            try:
                for picture in self.stream.decode(packet):
                    started = True
                    yield picture
            except av.InvalidDataError:
                if started:
                    self.damaged += 1

    def _promised_seconds(self) -> float:
        if self.format == "avi":  # FFmpeg scales its duration down to what the file holds
            return float(self.stream.frames * (self.stream.time_base or 0))
        if self.format in SAY_THEIR_LENGTH:
            return (self.container.duration or 0) / av.time_base
        return 0


def file_frames(path: str, every: int) -> Generator[Frame, None, None]:
    """Each `every`th frame of a file."""
    yield from _open(path).frames(every)


def promised_frames(path: str) -> int:
    """The frames that a file says it has, or 0."""
    with suppress(ImageError), (clip := _open(path)).container:
        return clip.stream.frames or round(
            (clip.container.duration or 0) / av.time_base * clip.rate
        )
    return 0


def _open(path: str) -> Clip:
    options = {"format_whitelist": FORMATS, "protocol_whitelist": "file"}
    try:  # as an absolute path, a name such as `tcp:x.mp4` is no address
        return Clip(av.open(os.path.abspath(path), container_options=options), path)
    except av.FFmpegError as error:
        cause = error.strerror if isinstance(error, OSError) else "not a readable video"
        raise ImageError(path, str(cause)) from None


def _fraction(ratio: av.AVRational | None) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(1)
