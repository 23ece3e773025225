"""Network streams: staying level with a live one, and connecting again when it breaks off."""

import errno
import ssl
import threading
import time
from collections import deque
from collections.abc import Generator
from contextlib import suppress
from typing import NamedTuple

import av

from detcli.console import log, plural
from detcli.data.images import ImageError
from detcli.inference.decoding import FORMATS, Clip
from detcli.inference.video import Frame

TIMEOUT = 10.0  # seconds of silence after which a connection counts as lost
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 8.0  # seconds between tries; each pause is twice the last
STALE, WAITING = 0.25, 16  # a frame is dropped once it has waited so many seconds, or frames
UNTIMED = ("mpjpeg", "mjpeg", "h264", "hevc")  # formats whose timestamps FFmpeg makes up


class _Arrival(NamedTuple):
    clip: Clip
    picture: av.VideoFrame
    number: int
    seconds: float
    at: float  # by `time.monotonic`


def stream_frames(
    url: str, name: str, every: int, stop: threading.Event
) -> Generator[Frame, None, None]:
    """The frames at `url`; `name` is for messages. A file on a server gives all of its frames."""
    clip = _connect(url, name)
    if _has_an_end(clip):
        try:
            yield from clip.frames(every)
        except ImageError as error:  # not every server can seek, which most MP4 files need
            raise ImageError(name, f"{error.cause}. Try downloading it first.") from None
        return
    log.info(f"Reading {name} until Ctrl-C.")
    receiver, used = _Receiver(url, clip, every), 0
    receiver.start()
    try:
        while arrival := receiver.take(stop):
            clip, picture, number, seconds, _ = arrival
            used += 1
            yield clip.frame(picture, number, seconds, every)._replace(began=receiver.began)
    finally:
        receiver.closed.set()
        receiver.join(1)  # if the network is silent, it ends later by itself
        if receiver.dropped:
            log.info(f"{name}: used {plural(used, 'frame')}, and dropped {receiver.dropped:,}.")


class _Receiver(threading.Thread):
    """Decodes a live stream as it comes, whatever the model's pace."""

    def __init__(self, url: str, clip: Clip, every: int) -> None:
        super().__init__(daemon=True)
        self.url, self.clip, self.every = url, clip, every
        self.began, self.begun = time.time(), time.monotonic()
        self.count, self.dropped, self.seconds = 0, 0, -1.0
        self.waiting, self.changed = deque[_Arrival](), threading.Condition()
        self.closed = threading.Event()

    def take(self, stop: threading.Event) -> _Arrival | None:
        """The oldest frame that is still fresh, or else the newest. None once `stop` is set."""
        with self.changed:
            while not self.changed.wait_for(lambda: self.waiting, 0.1):
                if stop.is_set():
                    return None
                if not self.is_alive():
                    raise ImageError(self.clip.name, "the stream could not be decoded")
            while len(self.waiting) > 1 and time.monotonic() - self.waiting[0].at > STALE:
                self._drop()
            return None if stop.is_set() else self.waiting.popleft()

    def run(self) -> None:
        self._receive()
        pause = FIRST_PAUSE
        while not self.closed.wait(pause):
            if pause == FIRST_PAUSE:
                log.warning(f"note: {self.clip.name}: the stream broke off. Connecting again.")
            before = self.count
            with suppress(ImageError):
                self.clip = _connect(self.url, self.clip.name)
                self._receive()
            pause = FIRST_PAUSE if self.count > before else min(2 * pause, LONGEST_PAUSE)

    def _receive(self) -> None:
        """One connection's frames. Their times go on from the last one's, by the clock."""
        clip, offset = self.clip, None
        with clip.container, suppress(av.FFmpegError):
            for picture, seconds in clip.pictures():
                now = time.monotonic()
                if offset is None and self.count:
                    log.info(f"{clip.name}: connected again.")
                if offset is None or clip.format in UNTIMED:
                    offset = max(now - self.begun, self.seconds + 0.001) - seconds
                self.seconds = seconds + offset
                if self.count % self.every == 0:
                    self._offer(_Arrival(clip, picture, self.count, self.seconds, now))
                self.count += 1
                if self.closed.is_set():
                    return

    def _offer(self, arrival: _Arrival) -> None:
        with self.changed:
            self.waiting.append(arrival)
            if len(self.waiting) > WAITING:
                self._drop()
            self.changed.notify()

    def _drop(self) -> None:
        self.waiting.popleft()
        self.dropped += 1


def _has_an_end(clip: Clip) -> bool:
    if clip.format == "mpjpeg":  # some cameras name a length all the same
        return False
    # A live MP4 has the duration of its first fragment, but no count of frames.
    length = clip.stream.frames if clip.format == "mov" else clip.container.duration
    return (clip.container.size or 0) > 0 or bool(length)


def _connect(url: str, name: str) -> Clip:
    options = {
        "format_whitelist": f"{FORMATS},mpjpeg,rtsp",
        "protocol_whitelist": "http,https,tcp,tls",
        "analyzeduration": "1000000",  # microseconds
    }
    if url.startswith("rtsp"):
        options["rtsp_transport"] = "tcp"  # UDP loses packets, and with them parts of the picture
    if url.startswith(("https", "rtsps")):
        options["tls_verify"] = "1"
        if authorities := ssl.get_default_verify_paths().cafile:
            options["ca_file"] = authorities
    try:
        return Clip(av.open(url, container_options=options, timeout=TIMEOUT), name)
    except av.FFmpegError as error:  # its own text holds the URL
        if isinstance(error, av.ExitError):
            cause = f"no answer in {TIMEOUT:g} s"
        elif isinstance(error, ValueError):
            cause = "not a video stream; images and playlists are not read from a URL"
        elif error.errno == errno.EIO and "tls_verify" in options:
            cause = "no secure connection; if it signs its own certificate, set SSL_CERT_FILE to it"
        else:
            cause = str(error.strerror)
    raise ImageError(name, f"cannot be opened ({cause})")
