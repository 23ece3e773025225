"""What the benchmarks share: running a command with its time and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

DETCLI = (sys.executable, "-m", "detcli")
CORES = len(os.sched_getaffinity(0))
PEER_ENVIRONMENT = {"YOLO_OFFLINE": "true", "OMP_NUM_THREADS": str(CORES)}


class Measured(NamedTuple):
    """A finished command. `last` is the last line of its standard output."""

    seconds: float
    megabytes: float
    last: str


def measure(*command: object, cwd: object = None, env: dict[str, str] | None = None) -> Measured:
    """Run a command to its end; a failure shows its output."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        begun = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=out, stderr=err, cwd=cwd, env=os.environ | (env or {})
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - begun
        out.seek(0)
        err.seek(0)
        if status:
            sys.exit(f"{command[:5]} failed:\n{out.read()[-2000:]}{err.read()[-4000:]}")
        return Measured(seconds, usage.ru_maxrss / 1000, out.read().strip().rpartition("\n")[2])


def figure(python: str, code: str, folder: object) -> float:
    """The number that some code prints last, when it runs in `folder`."""
    return float(measure(python, "-c", code, cwd=folder, env=PEER_ENVIRONMENT).last)


def timed(setup: str, work: str, python: str = sys.executable) -> Measured:
    """The seconds that `work` takes in a new process, after `setup`; and that process's peak."""
    code = f"from time import perf_counter as now\n{setup}\nt = now()\n{work}\nprint(now() - t)"
    done = measure(python, "-c", code, env=PEER_ENVIRONMENT)
    return done._replace(seconds=float(done.last))


def generate(function: str, *arguments: object) -> None:
    """Call a function of generated.py in another process: children inherit a parent's peak."""
    call = f"import generated; generated.{function}(*{tuple(map(str, arguments))!r})"
    measure(sys.executable, "-c", call, cwd=os.path.dirname(os.path.abspath(__file__)))
