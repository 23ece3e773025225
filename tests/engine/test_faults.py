import errno
import json
import os
import pickle
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import detcli
from detcli.engine.learner import Learner
from detcli.engine.run_folder import RunFolder
from detcli.errors import RunError, UserError
from detcli.files import locked_output
from detcli.inference.card import read_metadata
from detcli.models.checkpoint import read_tensors
from detcli.models.dense import DenseDetector
from tests.models.parts import TINY, detector
from tests.samples import write

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"


class Killed(BaseException):
    pass


@pytest.fixture
def train(tiny_data):
    def run(config="smoke", **options):
        return detcli.train(
            config, **{"data": tiny_data, "size": 64, "epochs": 3, "out": "run", **options}
        )

    return run


@pytest.fixture
def at_step(monkeypatch):
    """Do something once, just before a step."""
    step, pending = Learner.step, {}

    def watched(self, batch, number, *rest):
        pending.pop(number, lambda: None)()
        return step(self, batch, number, *rest)

    monkeypatch.setattr(Learner, "step", watched)
    return pending.__setitem__


def kill():
    raise Killed


def assert_same_runs(a, b):
    for name in ("last.safetensors", "best.safetensors"):
        first, second = load_file(Path(a, name)), load_file(Path(b, name))
        assert first.keys() == second.keys()
        assert all(torch.equal(first[key], second[key]) for key in first)
    assert Path(a, "results.json").read_bytes() == Path(b, "results.json").read_bytes()


@pytest.mark.parametrize("config", ["yolo_af", "faster_rcnn", "rt_detr"])
def test_a_killed_run_resumes_to_the_same_weights(train, at_step, config):
    options = {"overrides": [*TINY, "train.save_minutes=1e-9"]}
    train(config, out="whole", **options)
    for step in (0, 4, 8):
        at_step(step, kill)
        with pytest.raises(Killed):
            train(config, resume=True, **options)
        assert step == 0 or RunFolder(Path("run")).read_state().step == step
    train(config, resume=True, **options)
    assert_same_runs("run", "whole")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_gives_the_command_that_resumes(train, at_step, cli, number):
    train(out="whole")
    at_step(4, lambda: os.kill(os.getpid(), number))
    with pytest.raises(RunError, match="Stopped and saved") as stop:
        train(out="my run")
    assert RunFolder(Path("my run")).read_state().step == 5
    assert cli(*shlex.split(str(stop.value).partition("detcli ")[2])).status == 0
    assert_same_runs("my run", "whole")


def test_resume_applies_an_option_or_refuses_it_by_name(train, tiny_data, tmp_path):
    train(epochs=1)
    for change, name in (({"size": 96}, "data.size"), ({"overrides": ["train.lr=1"]}, "train.lr")):
        with pytest.raises(UserError, match=f"cannot change {name}"):
            train(resume=True, **change)
    with pytest.raises(UserError, match=r"cannot change .*model\.head\.type"):
        train("fcos", resume=True)
    assert detcli.train("smoke", resume=True, out="run", epochs=2).metrics["epochs"] == 2
    moved = shutil.copytree(tiny_data, tmp_path / "moved")
    assert train(resume=True, data=moved).metrics["epochs"] == 3
    labels = json.loads((path := moved / "annotations/instances_train.json").read_text())
    write(path, labels | {"annotations": labels["annotations"][1:]})
    with pytest.raises(UserError, match="not the data"):
        train(resume=True, data=moved, epochs=4)


def test_a_run_is_not_overwritten_unasked_or_shared(train):
    train(epochs=1)
    before = Path("run/last.safetensors").read_bytes()
    with pytest.raises(UserError, match="already holds a run"):
        train()
    with locked_output(Path("run")), pytest.raises(UserError, match="Another run"):
        train(overwrite=True)
    assert Path("run/last.safetensors").read_bytes() == before
    assert train(epochs=2, overwrite=True).metrics["epochs"] == 2


def test_a_full_disk_leaves_the_last_checkpoint_whole(train, at_step, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    at_step(4, lambda: monkeypatch.setattr(os, "fsync", full))
    with pytest.raises(RunError, match=r"safetensors: No space left"):
        train()
    assert RunFolder(Path("run")).read_state().step == 3
    assert detcli.load("run/last.safetensors").classes[0] == "circle"
    assert not list(Path("run").glob("*partial*"))


def poison(monkeypatch, steps):
    loss, calls = DenseDetector.loss, iter(range(10**6))

    def poisoned(self, batch):
        if next(calls) not in steps:
            return loss(self, batch)
        with self.neck.register_forward_pre_hook(
            lambda _, maps: ([m * torch.nan for m in maps[0]],)
        ):
            return loss(self, batch)

    monkeypatch.setattr(DenseDetector, "loss", poisoned)


def test_a_nan_step_is_skipped(train, monkeypatch):
    poison(monkeypatch, [4])
    train()
    assert all(value.isfinite().all() for value in load_file("run/last.safetensors").values())


def test_a_diverging_run_stops_and_keeps_its_best(train, monkeypatch, at_step):
    poison(monkeypatch, range(3, 10**6))
    best = []
    at_step(3, lambda: best.append(Path("run/best.safetensors").read_bytes()))
    with pytest.raises(RunError, match=r"diverged.*train\.lr"):
        train(epochs=20)
    assert [Path("run/best.safetensors").read_bytes()] == best


def test_a_pickle_is_refused_and_not_run():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    with pytest.raises(UserError, match="never a pickle"):
        detcli.load(write(Path("model.safetensors"), pickle.dumps(Trap())))
    assert not Path("sprung").exists()


@pytest.mark.parametrize("folder", sorted(FIXTURE.parent.glob("format-*")))
def test_a_stored_run_opens_whole(folder):
    expected = json.loads((folder / "expected.json").read_text())
    for name in sorted(file.name for file in folder.glob("*.safetensors")):
        model = detcli.load(
            folder / name, device="cpu", runtime="torch", overrides=["train.precision=fp32"]
        )
        assert model.classes == expected["classes"]
        (found,) = model.predict(FIXTURE / "data/val/val_001.jpg", score=0)
        assert found.labels[:5] == expected[name]["labels"]
        assert np.allclose(found.boxes[:5], expected[name]["boxes"], atol=0.01)
        assert np.allclose(found.scores[:5], expected[name]["scores"], atol=1e-4)


@pytest.mark.parametrize("folder", sorted(FIXTURE.parent.glob("format-*")))
def test_a_stored_run_resumes(folder):
    shutil.copytree(folder, "run")
    data = FIXTURE / "data"
    run = detcli.train("run/config.yaml", resume=True, data=data, epochs=61, device="cpu")
    assert run.metrics["epochs"] == 61
    assert run.score.ap50 > 0.3


@pytest.mark.parametrize(
    ("family", "stored"),
    [
        ("yolo_e2e", "sole_head.class_towers.0.0.0.weight"),
        ("rt_detr", "head.hint_labels.weight"),
        ("vit", "backbone.pyramid.levels.0.0.weight"),
    ],
)
def test_tensors_of_formats_1_to_3_find_their_place(family, stored):
    model = (
        detector("yolo_af", "model.backbone.name=test_vit") if family == "vit" else detector(family)
    )
    save_file({f"model.{stored}": torch.zeros(1)}, "old.safetensors")
    assert read_tensors(Path("old.safetensors")).keys() <= model.state_dict().keys()


def test_a_newer_format_is_refused():
    card = json.loads(read_metadata(FIXTURE / "best.safetensors")["card"]) | {
        "format": 99,
        "classes": 0,
    }
    save_file({}, "new.safetensors", {"card": json.dumps(card)})
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        detcli.load("new.safetensors")
