"""Kills a run twenty times, half of them during a save, and compares it with an unbroken run."""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import DETCLI, measure
from safetensors.numpy import load_file

KILLS = 20
COMMAND = [
    *DETCLI,
    "train",
    "smoke",
    "--size",
    "64",
    "--epochs",
    "8",
    "--set",
    "train.save_minutes=0.002",
]


def kill_once(folder: Path, during_save: bool, rng: random.Random) -> bool:
    """Start or resume the run and kill it. Returns whether it left a half-written file."""
    for stale in folder.glob(".*.partial"):
        stale.unlink()
    command = [*COMMAND, "--out", str(folder), "--resume"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        if not any(line.startswith("Training for") for line in process.stderr):
            sys.exit("The run did not resume.")
        time.sleep(rng.uniform(0, 0.7))
        while during_save and not (folder / ".last.safetensors.partial").exists():
            if process.poll() is not None:
                sys.exit("The run ended before it could be killed.")
        process.kill()
    return any(folder.glob(".*.safetensors.partial"))


def main() -> None:
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        whole, broken = Path(scratch, "whole"), Path(scratch, "broken")
        measure(*COMMAND, "--out", whole)
        in_saves = sum(kill_once(broken, number % 2 == 1, rng) for number in range(KILLS))
        finished_early = (broken / "metrics.json").exists()
        measure(*COMMAND, "--out", broken, "--resume")
        same = all(
            {name: values.tobytes() for name, values in load_file(whole / file).items()}
            == {name: values.tobytes() for name, values in load_file(broken / file).items()}
            for file in ("best.safetensors", "last.safetensors")
        )
    print(f"{KILLS} kills, {in_saves} inside a save; bit-identical to an unbroken run: {same}")
    sys.exit(finished_early or not same)


if __name__ == "__main__":
    main()
