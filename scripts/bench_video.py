"""Frames a second on 720p H.264 with tracking and drawing, beside Ultralytics' `track`.

Both run at the same size and threads, and save the drawn video. The peer is YOLO26n with untrained
weights: it finds nothing, so it has nothing to associate or to draw. Its Python needs `lap`.
"""

import argparse
import json
import os
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
from measure import PEER_ENVIRONMENT, measure

from detcli.inference.video import Video
from detcli.saving.encoding import VideoWriter

# Each way is warmed up on a short clip, and then timed by the clock and by the CPU.
TIMING = """
import json, time
def seconds(run):
    run("warm.mp4")
    wall, cpu = time.perf_counter(), time.process_time()
    run("clip.mp4")
    return time.perf_counter() - wall, time.process_time() - cpu
print(json.dumps({name: seconds(run) for name, run in ways.items()}))
"""
OURS = """
import sys, detcli
def run(clip):
    detcli.predict(clip, sys.argv[1], size=int(sys.argv[2]), lines=["640,0,640,720"])
ways = {"detcli": run}
"""
PEER = """
import sys
from functools import partial
from ultralytics import YOLO
size = int(sys.argv[1])
shape = (-(-size * 9 // 16 // 32) * 32, size)
exported = YOLO("yolo26n.yaml").export(format="onnx", imgsz=shape, simplify=False)
def run(model, options, clip):
    for _ in model.track(clip, imgsz=shape, save=True, stream=True, verbose=False, **options):
        pass
light = {"tracker": "bytetrack.yaml"}
ways = {
    "peer, defaults": partial(run, YOLO("yolo26n.yaml"), {}),
    "peer, ByteTrack": partial(run, YOLO("yolo26n.yaml"), light),
    "peer, ByteTrack, ONNX": partial(run, YOLO(exported, task="detect"), light),
}
"""


def write_clip(video: str, path: Path, count: int) -> int:
    """The first frames of `video` at 1280 x 720. Returns how many there are."""
    frames = list(islice(Video(video).frames(), count))
    writer = VideoWriter(path, frames[0]._replace(pixels=np.empty((720, 1280, 3))))
    for frame in frames:
        writer.write(frame.pixels, frame.seconds)
    writer.close()
    return len(frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", help="one that shows what the model finds")
    parser.add_argument("model", type=os.path.abspath, help="a yolo_af run")
    parser.add_argument("--peer-python", help="a Python that has ultralytics and lap")
    parser.add_argument("--size", type=int, default=640)
    parser.add_argument("--frames", type=int, default=120)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_clip(options.video, Path(folder, "warm.mp4"), 3)
        frames = write_clip(options.video, Path(folder, "clip.mp4"), options.frames)
        commands = [(sys.executable, "-c", OURS + TIMING, options.model)]
        if options.peer_python:
            commands.append((options.peer_python, "-c", PEER + TIMING))
        times = {}
        for command in commands:
            done = measure(*command, options.size, cwd=folder, env=PEER_ENVIRONMENT)
            times |= json.loads(done.last)
    for name, (wall, cpu) in times.items():
        ratios = (
            f"{wall / times['detcli'][0]:.2f}x the time, {cpu / times['detcli'][1]:.2f}x the CPU"
        )
        print(f"{name:22} {frames / wall:5.1f} fps, {1000 * cpu / frames:5.1f} ms of CPU; {ratios}")


if __name__ == "__main__":
    main()
