import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import detcli
from tests.machines.journey import CONFIGS, HUB_CONFIGS, journey

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_every_job_runs_in_16_bits(config, precision, few_images, tmp_path):
    run = journey(config, few_images, tmp_path, precision)
    assert config in HUB_CONFIGS or detcli.export(run.folder).compared


def test_every_job_runs_on_a_device_that_is_not_the_cpu(few_images, tmp_path):
    command = [sys.executable, "-m", "tests.machines.other_device", few_images, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert done.stdout.split() == CONFIGS, done.stderr[-3000:]
    assert "on remote:0" in done.stderr and "on cpu" not in done.stderr


@pytest.mark.parametrize(
    "folder", sorted(ROOT.glob("tests/fixtures/format-*")), ids=lambda p: p.name
)
def test_stored_runs_resume_and_fine_tune_on_a_bf16_cpu(folder, monkeypatch, notes):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    shutil.copytree(folder, "run")
    options = {"data": ROOT / "tests/fixtures/format-1/data", "device": "cpu"}
    options["overrides"] = ["train.precision=auto"]
    resumed = detcli.train("run/config.yaml", resume=True, epochs=61, **options)
    tuned = detcli.train("run/config.yaml", start_from=folder, epochs=1, out="tuned", **options)
    assert resumed.score.ap50 > 0.3 and tuned.score.ap50 > 0.3
    assert sum("on cpu in bf" in note for note in notes) == 2


@pytest.mark.parametrize(("asked", "dtype"), [("fp32", torch.float32), ("fp16", torch.bfloat16)])
def test_only_fp32_outlasts_training_on_a_bf16_cpu(asked, dtype, few_images, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    options = {"size": 64, "epochs": 1, "device": "cpu", "overrides": {"train.precision": asked}}
    run = detcli.train("smoke", data=few_images, **options)
    assert detcli.load(run.folder, runtime="torch", device="cpu").detector.precision == dtype
