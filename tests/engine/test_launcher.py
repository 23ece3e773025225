import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from torch import distributed as dist

from detcli.engine.launcher import agree_on_attempt


def test_each_attempt_gets_its_own_number_whoever_died_before():
    store, numbers = dist.HashStore(), []
    for _ in range(3):
        with ThreadPoolExecutor(4) as pool:
            numbers += set(pool.map(partial(agree_on_attempt, store, size=4), [3, 1, 0, 2]))
        store.add("tickets", 1)  # a follower that died while it waited
    assert numbers == [1, 2, 3]


def test_machines_that_count_restarts_differently_resume_together(tiny_data):
    """The test plays the launchers. Only the second machine's worker had failed."""
    store = dist.TCPStore("127.0.0.1", 0, is_master=True)
    options = ["--data", tiny_data, "--size", "64", "--device", "cpu", "--out", "run"]

    def attempt(epochs, *counts):
        command = [sys.executable, "-m", "detcli", "train", "smoke", *options, "--epochs", epochs]
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "WORLD_SIZE": "2"}
        shared |= {"TORCHELASTIC_USE_AGENT_STORE": "True", "LOCAL_RANK": "0"}

        def worker(rank):
            own = {"RANK": str(rank), "TORCHELASTIC_RESTART_COUNT": counts[rank]}
            env = os.environ | shared | own | {"OMP_NUM_THREADS": "1"}
            return subprocess.check_output(
                [*command, "--overwrite"], env=env, stderr=subprocess.STDOUT, text=True, timeout=200
            )

        with ThreadPoolExecutor(2) as pool:
            return "".join(pool.map(worker, range(2)))

    assert "Resuming" not in attempt("1", "0", "0")
    assert "Resuming run at step 2" in attempt("2", "0", "1")
