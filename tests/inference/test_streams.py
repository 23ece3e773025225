import os
import signal
import threading
import time
from contextlib import closing
from datetime import datetime
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import detcli
from detcli.inference import streams
from detcli.inference.addresses import without_secrets
from detcli.inference.video import Video
from tests.inference.scenes import csv_rows, film, json_lines, walk
from tests.inference.servers import PASSWORD, http_file, mjpeg_camera, rtsp_camera, serving
from tests.samples import write


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.delenv("http_proxy", raising=False)


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_camera_is_counted_across_a_break_and_its_password_is_nowhere(
    cli, patches, monkeypatch, scheme
):
    frames, detect, lefts = walk(35), patches.detector.detect, []
    clip = film("a.h264", frames, rate=50, max_b_frames=0)
    camera = mjpeg_camera(frames, 50) if scheme == "http" else rtsp_camera(clip, 50)

    def until_counted_and_back(images, min_score):
        (found,) = detect(images, min_score)
        lefts.append(found.boxes[0, 0])
        if (np.diff(lefts) < 0).any() and csv_rows("o/counts.csv"):
            os.kill(os.getpid(), signal.SIGINT)
        return [found]

    monkeypatch.setattr(patches.detector, "detect", until_counted_and_back)
    with serving(camera) as host:
        url = f"{scheme}://admin:{PASSWORD}@{host}/live?channel=2&token={PASSWORD}"
        options = ("--line", "110,0,110,96", "--save", "drawn,csv,crops,coco", "--out", "o")
        done = cli("predict", url, *options, "--json")
    assert done.status == 0 and "broke off" in done.err and "connected again" in done.err
    assert done.json[0]["file"] == f"{scheme}://{host}/live?channel=2&token=***"
    assert (np.diff([(row["frame"], row["seconds"]) for row in done.json], axis=0) > 0).all()
    name = "o/" + host.replace(":", "-")
    assert len(list(Video(f"{name}.mp4").frames())) == len(json_lines(f"{name}.jsonl")) > 3
    event = csv_rows("o/events.csv")[0]
    assert event["direction"] == "right"
    assert abs(datetime.fromisoformat(event["time"]).timestamp() - time.time()) < 60
    written = [os.fsencode(f) + f.read_bytes() for f in Path("o").rglob("*") if f.is_file()]
    assert not any(PASSWORD.encode() in text for text in (*written, (done.out + done.err).encode()))


def test_a_slow_model_stays_level_by_dropping_frames(notes):
    with serving(mjpeg_camera(walk(1) * 5000, 100)) as host:
        frames = Video.at(f"http://admin:{PASSWORD}@{host}/").frames()
        with closing(frames):
            first = next(frames)
            time.sleep(1.5)
            second = next(frames)
            assert time.time() - second.began - second.seconds < 1
    assert second.number > first.number + 10 and "dropped" in notes[-1]


def test_a_silent_stream_is_connected_again_and_the_wait_can_be_stopped(monkeypatch):
    monkeypatch.setattr(streams, "TIMEOUT", 0.5)
    camera, stop, visits = mjpeg_camera(walk(35), 1000), threading.Event(), []

    def falls_silent(connection):
        visits.append(connection)
        if len(visits) > 2:  # the first was asked for the password
            stop.set()
        else:
            camera(connection)
        if len(visits) > 1:
            connection.rfile.read()

    with serving(falls_silent) as host:
        assert list(islice(Video.at(f"http://admin:{PASSWORD}@{host}/").frames(1, stop), 99))
    assert stop.is_set()


def test_a_file_on_a_server_gives_every_frame_once(cli, patches):
    content = Path(film("a.mkv", walk(40))).read_bytes()
    with serving(http_file(content)) as host:
        done = cli("predict", f"http://{host}/a.mkv", "--json")
    assert done.status == 0 and [row["frame"] for row in done.json] == list(range(40))
    with serving(http_file(content[: len(content) * 2 // 3], len(content))) as host:
        assert "cut short" in cli("predict", f"http://{host}/a.mkv").err


def test_failures_name_the_stream_without_its_password(cli, patches):
    with serving(mjpeg_camera([], 1)) as host:
        refused = cli("predict", f"http://admin:not-{PASSWORD}@{host}/")
    with serving(http_file(b"<html>Please log in</html>")) as host:
        url = f"admin:{PASSWORD}@{host}/"
        failures = {
            "401": refused,
            "not a video stream": cli("predict", f"http://{url}"),
            "must start with": cli("predict", f"rstp://{url}"),
            "no such file": cli("predict", f"rtsp:/{url}"),
            "last source": cli("predict", f"http://{url}", f"http://{url}2"),
            "only image files": cli("label", f"http://{url}", "--out", "x"),
        }
        with pytest.raises(detcli.UserError) as raised:
            patches.predict(f"http://{url}")
    assert PASSWORD not in repr(raised.value) and raised.value.__context__ is None
    for cause, failed in failures.items():
        assert failed.status == 2 and cause in failed.err and PASSWORD not in failed.err


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://me:p@ss/w#rd@cam:554/1", "rtsp://cam:554/1"),
        ("rtsp://me:a=b@cam/live?channel=1&subtype=0", "rtsp://cam/live?channel=1&subtype=0"),
        ("http://cam/video.cgi?user=me&pwd=a;b", "http://cam/video.cgi?user=***&pwd=***"),
        ("rtsp://cam/user=me_password=x_channel=1.sdp", "rtsp://cam/user=***"),
        ("rtsp://cam/channel=1_password=x", "rtsp://cam/channel=***"),
        ("http://cam/?pwd=a@b", "http://***"),
    ],
)
def test_secrets_are_masked(url, shown):
    assert without_secrets(url) == shown


def test_a_file_opens_no_url_and_no_other_file(cli, patches):
    visits, other = [], Path(film("other.ts", walk())).resolve()
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
    with serving(visits.append) as host:
        port = host.partition(":")[2]
        texts = [
            playlist.format(f"http://{host}/a.ts"),
            playlist.format(other),
            f"ffconcat version 1.0\nfile http://{host}/a.ts\n",
            "ffconcat version 1.0\nfile other.ts\n",
            f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 96\na=rtpmap:96 H264/90000\n",
        ]
        for text in texts:
            for suffix in (".mp4", ".ts", ".m3u8", ".sdp"):
                done = cli("predict", write(Path(f"list{suffix}"), text), "--json")
                assert (done.status, done.json) == (2, [])
        with serving(http_file(texts[0].encode())) as first:
            assert cli("predict", f"http://{first}/list.m3u8").status == 2
    assert not visits
