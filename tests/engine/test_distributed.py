import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import detcli
from detcli.engine.group import Group
from tests.engine.two_ranks import CONFIGS, gradients

DETCLI = [sys.executable, "-m", "detcli"]


def test_two_ranks_give_the_gradients_of_the_joined_batch(tmp_path):
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--rdzv-backend=c10d",
    ]
    loopback = ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [*torchrun, *loopback, "-m", "tests.engine.two_ranks", tmp_path]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True, timeout=300)
    ranks = [load_file(tmp_path / f"rank{rank}.safetensors") for rank in range(2)]
    for config in CONFIGS:
        alone = gradients(config, Group())
        assert alone.norm() > 0.1
        assert all(torch.allclose(found[config], alone, atol=1e-5) for found in ranks)
    assert torch.equal(ranks[0]["centred"], ranks[1]["centred"])


def test_two_ranks_score_an_odd_number_of_images_as_one_does(smoke_run, tiny_data):
    options = ["--model", smoke_run.folder, "--data", tiny_data, "--device", "cpu", "--json"]
    shared = json.loads(
        subprocess.check_output([*DETCLI, "eval", *options, "--devices", "2"], timeout=300)
    )
    alone = detcli.evaluate(smoke_run.folder, data=tiny_data, device="cpu")
    assert alone.ap > 0.1
    assert shared["stats"] == pytest.approx(alone.stats, abs=1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="finds the workers through /proc")
def test_a_run_finishes_after_a_worker_is_killed(tiny_data):
    options = [
        "--data",
        tiny_data,
        "--size",
        "64",
        "--epochs",
        "40",
        "--device",
        "cpu",
        "--out",
        "run",
    ]
    job = subprocess.Popen(
        [*DETCLI, "train", "smoke", *options, "--devices", "2"], stderr=subprocess.PIPE
    )
    try:
        while job.poll() is None and not Path("run/last.safetensors").exists():
            time.sleep(0.05)
        workers = " ".join(
            p.read_text() for p in Path(f"/proc/{job.pid}/task").glob("*/children")
        ).split()
        os.kill(int(workers[-1]), signal.SIGKILL)
        said = job.communicate(timeout=300)[1].decode()
    finally:
        job.terminate()
    assert job.returncode == 0
    assert "Resuming run at step" in said
    assert json.loads(Path("run/metrics.json").read_text())["epochs"] == 40
