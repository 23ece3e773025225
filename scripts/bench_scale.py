"""Training on 100,000 generated images and predicting on 10,000: start-up time and memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import DETCLI, generate, measure

TRAIN_SECONDS = 60


def resident_megabytes(pid: int) -> int:
    """A running process's memory, on Linux."""
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 // 10**6


def train(data: Path, run: Path, seconds: float) -> None:
    """Start a run, watch it for some seconds, and stop it."""
    command = [*DETCLI, "train", "yolo_af", "--data", data, "--out", run, "--overwrite"]
    begun, memory = time.perf_counter(), []
    with subprocess.Popen(
        [*command, "--set", "train.thaw=0"], stderr=subprocess.PIPE, text=True
    ) as job:
        if not any(line.startswith("Training for") for line in job.stderr):
            sys.exit("The run did not start.")
        first_step = time.perf_counter() - begun
        for _ in range(4):
            time.sleep(seconds / 4)
            memory.append(resident_megabytes(job.pid))
        job.terminate()
        job.communicate()
    print(f"First step after {first_step:.1f} s; over {seconds} s, {memory} MB", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        data, run = Path(scratch, "data"), Path(scratch, "run")
        generate("yolo_folder", data, 100_000)
        os.sync()  # or the disk would still be busy writing it
        train(data, run, 1)
        train(data, run, TRAIN_SECONDS)
        # The first also makes the cached export.
        for pattern, count in (("1.jpg", 1), ("1???.jpg", 1000), ("1????.jpg", 10_000)):
            options = ("--model", run, "--size", 160, "--no-draw", "--out", Path(scratch, "out"))
            done = measure(*DETCLI, "predict", data / "images/train" / pattern, *options)
            print(f"Predicting on {count:,} images: {done.seconds:.0f} s, {done.megabytes:.0f} MB")


if __name__ == "__main__":
    main()
