import multiprocessing
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import detcli
from detcli.console import command_line
from detcli.errors import RunError, UserError
from detcli.inference.onnx import OnnxDetector
from detcli.models.checkpoint import read_tensors
from detcli.parallel import threads
from detcli.runtimes import device
from tests.models.parts import TINY, TINY_CONTEXT, detector

ROOT = Path(__file__).parents[2]


def test_the_readmes_example_needs_no_main_guard_where_processes_are_spawned(few_images):
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    example = example.replace("minutes=5", f"epochs=1, overrides={[*TINY, 'train.workers=2']}")
    Path("my_dataset").symlink_to(few_images)
    Path("photo.jpg").symlink_to(few_images / "val/val_001.jpg")
    macos = (
        "import multiprocessing, types, detcli.engine.batches, detcli.parallel\n"
        "multiprocessing.set_start_method('spawn', force=True)\n"
        "system = types.SimpleNamespace(platform='darwin')\n"
        "detcli.engine.batches.sys = detcli.parallel.sys = system\n"
    )
    Path("script.py").write_text(macos + example)
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=200
    )
    assert done.returncode == 0 and done.stderr.count("Training for") == 1, done.stderr


@pytest.mark.parametrize(
    ("platform", "shared_bytes", "processes"),
    [("linux", 2**34, 2), ("linux", 2**18, 0), ("darwin", 2**34, 0), ("win32", 2**34, 0)],
)
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_loaders_are_processes_only_where_those_work(
    few_images, monkeypatch, platform, shared_bytes, processes
):
    def weights(workers):
        overrides = [*TINY, *TINY_CONTEXT, f"train.workers={workers}", "data.size=64"]
        count = [lambda row: children.append(len(multiprocessing.active_children()))]
        run = detcli.train(
            "accurate", data=few_images, epochs=2, overrides=overrides, callbacks=count
        )
        return read_tensors(run.folder / "last.safetensors")

    monkeypatch.setattr("detcli.engine.batches.sys", SimpleNamespace(platform=platform))
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=shared_bytes))
    children = []
    alone, loaded = weights(0), weights(2)
    assert children[-1] - children[0] == processes
    assert all(alone[name].allclose(loaded[name], atol=1e-5) for name in alone)


def test_threads_stay_within_a_cpu_quota(monkeypatch):
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda cores: 1)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(8)
        device.place(detector(), torch.device("cpu"), "fp32")
        assert torch.get_num_threads() == threads() == 1
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("native", [False, True])
def test_16_bits_follow_the_hardware(monkeypatch, native):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: native)
    picked = [device.native_precision(torch.device(kind)) for kind in ("cpu", "cuda", "mps")]
    assert picked == (["bf16", "bf16", "fp32"] if native else ["fp32", "fp16", "fp32"])


@pytest.fixture
def listed_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def test_a_gpu_without_kernels_is_passed_over_or_refused(listed_gpu, monkeypatch, notes):
    def no_kernel(*size, device):
        raise torch.AcceleratorError("CUDA error: no kernel image is available for execution")

    monkeypatch.setattr(torch, "ones", no_kernel)
    assert device.pick_device("auto").type == "cpu" and "no kernel image" in notes[0]
    with pytest.raises(UserError, match="cannot run this build of torch"):
        device.pick_device("cuda")


def test_devices_by_name(monkeypatch):
    with pytest.raises(UserError, match="not available"):
        device.pick_device("cuda:99")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(device, "_fault", lambda device: None)
    assert device.pick_device("auto").type == "mps"


def test_a_cached_export_is_not_taken_once_there_is_a_gpu(smoke_run, monkeypatch):
    assert isinstance(detcli.load(smoke_run.folder, device="cpu").detector, OnnxDetector)
    monkeypatch.setattr(device, "pick_device", lambda *name: torch.device("meta"))
    assert detcli.load(smoke_run.folder).detector.device.type == "meta"


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError(),
        RuntimeError("MPS backend out of memory (MPS allocated: 8.9 GB)"),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes"),
    ],
)
def test_running_out_of_memory_outside_the_step(error, few_images, monkeypatch):
    model, room = detector().eval(), [1]
    images = np.random.default_rng(0).integers(256, size=(3, 64, 64, 3), dtype=np.uint8)
    wanted = [model.detect(image[None], 0)[0].scores for image in images]

    def limit(module, inputs):
        if len(inputs[0]) > room[0]:
            raise error

    model.backbone.register_forward_pre_hook(limit)
    found = model.detect(images, 0)
    assert len(found) == 3 and all(np.array_equal(a.scores, b) for a, b in zip(found, wanted))
    room[0] = 0
    with pytest.raises(RunError, match="out of memory"):
        model.detect(images, 0)
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda self: limit(None, [images]))
    with pytest.raises(RunError, match="out of memory"):
        detcli.train("smoke", data=few_images, size=64, epochs=1)


def test_commands_are_quoted_for_the_systems_shell(monkeypatch):
    words = ("detcli", r"runs\a\config.yaml", r"C:\R&D\my run", "it's")
    monkeypatch.setattr("detcli.console.sys", SimpleNamespace(platform="win32"))
    assert command_line(*words) == r'''detcli runs\a\config.yaml "C:\R&D\my run" "it's"'''
    monkeypatch.setattr("detcli.console.sys", SimpleNamespace(platform="darwin"))
    assert command_line("detcli", "my run") == "detcli 'my run'"


def test_importing_and_using_detcli_changes_no_environment_variable():
    Path("a.mp4").write_text("?")
    code = (
        "import os, cv2; before = dict(os.environ)\n"  # OpenCV extends LD_LIBRARY_PATH itself
        "import detcli, detcli.cli.main; [getattr(detcli, name) for name in detcli.__all__]\n"
        "from detcli.inference.video import Video; Video('a.mp4').length()\n"
        "print(dict(os.environ.items() ^ before.items()))"
    )
    clean = {key: value for key, value in os.environ.items() if "OPENCV" not in key}
    assert subprocess.check_output([sys.executable, "-c", code], env=clean, text=True) == "{}\n"
