import os
import shutil
import signal
import sys
import tracemalloc
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

import detcli
from detcli.inference.video import Video
from detcli.saving import encoding
from detcli.saving.folder import PredictionFolder
from tests.inference.scenes import csv_rows, film, json_lines, scene, walk
from tests.samples import picture, write


def times(path):
    return [frame.seconds for frame in Video(str(path)).frames()]


def test_a_video_gives_a_drawn_video_and_a_line_per_frame(cli, smoke_run):
    image = np.asarray(Image.open(smoke_run.example).resize((192, 160)))
    before = Path(film("clip.mp4", [np.roll(image, 2 * n, 1) for n in range(12)])).read_bytes()
    done = cli("predict", "clip.mp4", smoke_run.example, "--model", smoke_run.folder, "--out", ".")
    rows = json_lines("clip.jsonl")
    assert done.status == 0 and Path("clip.mp4").read_bytes() == before
    assert [(row["frame"], row["seconds"]) for row in rows] == [(n, n / 10) for n in range(12)]
    given, drawn = (list(Video(name).frames()) for name in ("clip.mp4", "clip-2.mp4"))
    assert (len(drawn), drawn[0].rate) == (12, 10)
    change = np.abs(drawn[3].pixels.astype(int) - given[3].pixels)
    assert change.max() > 60 and np.median(change) < 6
    (alone,) = detcli.load(smoke_run.folder).predict(given[7].pixels)
    assert alone.labels and [found["label"] for found in rows[7]["detections"]] == alone.labels
    assert "clip" not in Path("results.json").read_text()


@pytest.mark.parametrize(
    ("name", "kind", "codec"),
    [
        ("a.MTS", "mpegts", "libx264"),
        ("a.ts", "mpegts", "mpeg2video"),
        ("a.h264", "h264", "libx264"),
        ("a.avi", "avi", "libx264"),  # its B-frames have no presentation times
        ("a.mkv", "matroska", "libx264"),
        ("a.webm", "webm", "libvpx"),
        ("100% \udce9 #1?.mov", "mov", "mpeg4"),
    ],
)
def test_each_kind_of_file_gives_its_frames_in_order_and_on_time(patches, name, kind, codec):
    os.rename(film("made", walk(), codec=codec, rate=30, kind=kind), name)
    found = detcli.predict(name).predictions
    assert [p.frame.seconds for p in found] == pytest.approx(np.arange(12) / 30, abs=0.002)
    assert np.abs([p.boxes[0, 0] for p in found] - 4 * np.arange(12)).max() < 3  # lossy edges
    assert len(times(next(Path("runs/predict").glob("*.mp4")))) == 12


def test_uneven_times_are_kept_in_the_results_and_in_the_drawn_video(cli, patches):
    stamps = [0, 0.033, 0.1, 0.9, 0.95, 3.2, 3.25]
    cli("predict", film("a.mkv", walk(7), stamps), "--out", "all")
    assert [row["seconds"] for row in json_lines("all/a.jsonl")] == times("all/a.mp4") == stamps
    cli("predict", "a.mkv", "--every", 3, "--out", "some")
    assert [row["frame"] for row in json_lines("some/a.jsonl")] == [0, 3, 6]
    assert times("some/a.mp4") == stamps[::3]


def test_time_goes_on_through_recordings_that_were_joined():
    write(Path("twice.ts"), 2 * Path(film("once.ts", walk(20))).read_bytes())
    assert times("twice.ts") == pytest.approx(np.arange(40) / 10)


@pytest.mark.parametrize("settings", [{}, {"colorspace": 1}, {"colorspace": 1, "color_range": 2}])
def test_colours_survive_reading_and_writing(patches, settings):
    colour = (200, 110, 70)
    film("a.mp4", [np.full((64, 64, 3), colour, np.uint8)] * 2, **settings)
    detcli.predict("a.mp4", out="out")
    for name in ("a.mp4", "out/a.mp4"):
        assert next(Video(name).frames()).pixels[32, 32] == pytest.approx(colour, abs=4)


def test_odd_sides_and_wide_pixels_are_drawn(patches):
    frames = [scene((0, 9, 9), size=(81, 45))] * 2
    film("a.mp4", frames, pix_fmt="yuv444p", sample_aspect_ratio=Fraction(4, 3))
    assert detcli.predict("a.mp4", out="out").predictions[0].width == 81
    drawn = next(Video("out/a.mp4").frames())
    assert (drawn.pixels.shape, drawn.aspect) == ((46, 82, 3), Fraction(4, 3))


def test_a_phones_portrait_video_is_upright():
    data = Path(film("wide.mp4", walk(2))).read_bytes()
    start = data.index(b"tkhd") + 44  # the track's matrix, in 16.16 fixed point
    clockwise = (np.array([0, 1, 0, -1, 0]) << 16).astype(">i4").tobytes()
    write(Path("tall.mp4"), data[:start] + clockwise + data[start + 20 :])
    wide, tall = (next(Video(name).frames()).pixels for name in ("wide.mp4", "tall.mp4"))
    assert np.array_equal(tall, np.rot90(wide, -1))


def test_the_drawn_video_plays_in_a_browser_with_or_without_x264(patches, monkeypatch):
    from playwright.sync_api import sync_playwright

    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not on the PATH")
    detcli.predict(film("a.avi", walk(), codec="mpeg4"), out="usual")
    monkeypatch.setattr(av, "codecs_available", av.codecs_available - {"libx264"})
    detcli.predict("a.avi", out="lgpl")
    live = encoding.VideoWriter(Path("live.mp4"), next(Video("a.avi").frames())._replace(began=1))
    for number, pixels in enumerate(walk()):
        live.write(pixels, number / 10)
    live.close()
    play = """async video => {
        video.playbackRate = 8;
        await Promise.all([video.play(), new Promise(end => video.onended = end)]);
        return [video.videoWidth, video.currentTime];
    }"""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        for file, codec in (("usual/a.mp4", "h264"), ("lgpl/a.mp4", "vp9"), ("live.mp4", "vp9")):
            assert av.open(file).streams.video[0].codec_context.name == codec
            page.goto(write(Path("a.html"), f"<video muted src={file}>").resolve().as_uri())
            assert page.locator("video").evaluate(play) == pytest.approx([160, 1.2], abs=0.01)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_video_plays(cli, patches, monkeypatch, number):
    add = PredictionFolder.add

    def interrupting(self, prediction):
        add(self, prediction)
        if prediction.frame.number == 4:
            os.kill(os.getpid(), number)

    monkeypatch.setattr(PredictionFolder, "add", interrupting)
    done = cli("predict", film("a.mp4", walk()), "--json")
    assert (done.status, len(done.json), len(json_lines("runs/predict/a.jsonl"))) == (1, 5, 5)
    assert len(times("runs/predict/a.mp4")) == 5


def test_a_video_that_was_never_closed_plays_up_to_its_last_fragment():
    first = next(Video(film("a.mp4", walk(1))).frames())
    writer = encoding.VideoWriter(Path("open.mp4"), first)
    for number in range(100):
        writer.write(first.pixels, number / 10)
    assert len(times(shutil.copy("open.mp4", "crashed.mp4"))) >= 60
    writer.close()


def test_a_camera_is_named_by_its_index(cli, patches, monkeypatch):
    clip, capture = film("a.mp4", walk()), cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: capture({3: clip}.get(index, "none")))
    assert cli("predict", 3).status == 0
    assert len(json_lines("runs/predict/camera-3.jsonl")) == 12
    assert "no such camera" in cli("predict", 4).err
    assert "must be the last source" in cli("predict", 3, clip).err


def test_broken_videos_are_named_and_the_rest_are_done(cli, patches):
    noise = list(np.random.default_rng(0).integers(0, 90, (60, 32, 32, 3), np.uint8))
    for name in ("cut.avi", "cut.mkv", "cut.mp4"):
        whole = Path(film(name, noise, codec="mpeg4")).read_bytes()
        write(Path(name), whole[: len(whole) // 2])
    film("good.mp4", walk())
    write(Path("list.mp4"), "ffconcat version 1.0\nfile good.mp4\n")
    write(Path("empty.ts"), "")
    done = cli("predict", "list.mp4", "empty.ts", "cut.*", "good.mp4")
    assert done.status == 2 and len(json_lines("runs/predict/good.jsonl")) == 12
    for name in ("list.mp4", "empty.ts", "cut.mp4"):
        assert f"{name}: not a readable video" in done.err
    assert "cut.avi: cut short" in done.err and "cut.mkv: cut short" in done.err


def test_a_damaged_frame_is_passed_over_and_told(notes):
    data = bytearray(Path(film("a.avi", walk(), codec="mjpeg", pix_fmt="yuvj420p")).read_bytes())
    start = data.index(b"\xff\xd8", len(data) * 3 // 4)
    end = data.index(b"\xff\xd9", start)
    data[start:end] = bytes(end - start)
    assert len(times(write(Path("a.avi"), bytes(data)))) == 11 and "1 damaged frame" in notes[0]


def test_a_folder_says_that_it_leaves_its_videos_out(cli, patches):
    film("a.mp4", walk(1))
    assert "not its 1 video" in cli("predict", ".").err


def test_without_pyav_images_work_and_a_video_asks_for_it(cli, patches, monkeypatch):
    clip = film("a.mp4", walk(1))
    monkeypatch.setitem(sys.modules, "av", None)
    assert cli("predict", picture(Path("a.jpg"))).status == 0
    assert "pip install av" in cli("predict", clip).err


def test_counts_and_events_of_two_videos(cli, patches):
    frames = [scene((0, 4 * n, 10), (1, 138 - 4 * n, 60)) for n in range(35)]
    places = ("--line", "80,0,80,96", "--zone", "40,0,120,0,120,45,40,45")
    done = cli("predict", film("a.mp4", frames), film("b.mp4", frames[:20]), *places, "--out", "o")
    counts = [tuple(row.values()) for row in csv_rows("o/counts.csv")]
    assert len(counts) == 2 * 2 * 2 * 2 and [row for row in counts if row[4] != "0"] == [
        ("a.mp4", "line-1", "cat", "right", "1"),
        ("a.mp4", "line-1", "dog", "left", "1"),
        ("a.mp4", "zone-1", "cat", "in", "1"),
        ("a.mp4", "zone-1", "cat", "out", "1"),
        ("b.mp4", "line-1", "cat", "right", "1"),
        ("b.mp4", "line-1", "dog", "left", "1"),
        ("b.mp4", "zone-1", "cat", "in", "1"),
    ]
    events = [row for row in csv_rows("o/events.csv") if row["place"] == "zone-1"]
    assert [(row["seconds"], row["stayed"]) for row in events] == [
        ("0.8", ""),
        ("2.8", "2.0"),
        ("0.8", ""),
    ]
    for name in "ab":
        found = [d for row in json_lines(f"o/{name}.jsonl") for d in row["detections"]]
        assert len({(d["label"], d["track"]) for d in found}) == 2
        assert {d["track"] for d in found} == {1, 2}
    assert ["a.mp4", "line-1", "dog", "left", "1"] in map(str.split, done.out.splitlines())
    assert Video("o/a.mp4").picture(0)[90, 79:81].max() > 180  # the line is drawn
    outside = cli("predict", "a.mp4", "--line", "500,0,500,96")
    assert outside.status == 2 and "160 x 96" in outside.err


def test_weak_detections_carry_a_track_and_are_not_reported(patches):
    brightness = [240] * 3 + [110] * 80 + [240] * 3  # longer than a lost track is kept
    found = patches.predict([scene((0, 9, 9, value)) for value in brightness], 0.8, track=True)
    assert [p.tracks.tolist() for p in found] == [[1]] * 3 + [[]] * 80 + [[1]] * 3


def test_memory_stays_flat_while_tracks_come_and_go(patches):
    film("a.mp4", [scene((0, 20 * (n % 7), 38 * (n // 7 % 3))) for n in range(500)], rate=2)
    used = []

    def measure(prediction):
        if prediction.frame.number == 100:
            tracemalloc.start()
        if prediction.frame.number > 200:
            used.append(tracemalloc.get_traced_memory()[0])

    done = detcli.predict("a.mp4", lines=[(75, 0, 75, 96)], draw=False, callback=measure)
    tracemalloc.stop()
    assert done.tracks["cat"] > 60 and sum(count.total for count in done.counts) > 60
    assert np.median(used[200:280]) - np.median(used[:80]) < 100_000  # two frames' pixels
