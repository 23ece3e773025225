import json
import os
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import detcli
from detcli.inference.video import Video
from detcli.report.predictions import PredictionFolder
from tests.samples import write


def film(path, example, frames=12, codec="mp4v"):
    """The example, which moves 2 pixels to the right in each frame."""
    image = np.asarray(Image.open(example).resize((192, 160)))[..., ::-1]
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*codec), 10, (192, 160))
    for number in range(frames):
        writer.write(np.roll(image, 2 * number, 1))
    writer.release()
    return path


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def test_a_video_gives_a_drawn_video_and_a_line_per_frame(cli, smoke_run):
    before = Path(film("clip.mp4", smoke_run.example)).read_bytes()
    done = cli("predict", "clip.mp4", smoke_run.example, "--model", smoke_run.folder, "--out", ".")
    rows = lines("clip.jsonl")
    assert done.status == 0 and Path("clip.mp4").read_bytes() == before
    assert [(row["frame"], row["seconds"]) for row in rows] == [(n, n / 10) for n in range(12)]
    given, drawn = (list(Video(name).frames()) for name in ("clip.mp4", "clip-2.mp4"))
    assert (len(drawn), drawn[0].rate) == (12, 10)
    assert np.abs(drawn[3].pixels.astype(int) - given[3].pixels).max() > 60
    (alone,) = detcli.load(smoke_run.folder).predict(given[7].pixels)
    assert alone.labels and [found["label"] for found in rows[7]["detections"]] == alone.labels
    assert {row["file_name"] for row in json.loads(Path("results.json").read_text())} == {
        smoke_run.example
    }


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_video_plays(cli, smoke_run, monkeypatch, number):
    add = PredictionFolder.add

    def interrupting(self, prediction):
        add(self, prediction)
        if prediction.frame.number == 4:
            os.kill(os.getpid(), number)

    monkeypatch.setattr(PredictionFolder, "add", interrupting)
    done = cli("predict", film("a.mp4", smoke_run.example), "--model", smoke_run.folder, "--json")
    assert (done.status, len(done.json), len(lines("runs/predict/a.jsonl"))) == (1, 5, 5)
    assert len(list(Video("runs/predict/a.mp4").frames())) == 5


def test_a_camera_is_named_by_its_index(cli, smoke_run, monkeypatch):
    clip, capture = film("a.mp4", smoke_run.example), cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: capture({3: clip}.get(index, "none")))
    assert cli("predict", 3, "--model", smoke_run.folder).status == 0
    assert len(lines("runs/predict/camera-3.jsonl")) == 12
    assert "no such camera" in cli("predict", 4, "--model", smoke_run.folder).err


def test_broken_videos_are_named_and_the_rest_are_done(cli, smoke_run):
    whole = Path(film("cut.avi", smoke_run.example, 60, "MJPG")).read_bytes()
    Path("cut.avi").write_bytes(whole[: len(whole) // 2])
    film("good.mp4", smoke_run.example)
    write(Path("list.mp4"), "ffconcat version 1.0\nfile good.mp4\n")
    done = cli("predict", "list.mp4", "cut.avi", "good.mp4", "--model", smoke_run.folder)
    assert done.status == 2 and len(lines("runs/predict/good.jsonl")) == 12
    assert "list.mp4: not a readable video" in done.err and "cut.avi: cut short" in done.err


def test_a_phones_portrait_video_is_upright(smoke_run):
    data = Path(film("wide.mp4", smoke_run.example)).read_bytes()
    start = data.index(b"tkhd") + 44  # the track's matrix, in 16.16 fixed point
    clockwise = (np.array([0, 1, 0, -1, 0]) << 16).astype(">i4").tobytes()
    write(Path("tall.mp4"), data[:start] + clockwise + data[start + 20 :])
    wide, tall = (next(Video(name).frames()).pixels for name in ("wide.mp4", "tall.mp4"))
    assert np.array_equal(tall, np.rot90(wide, -1))
