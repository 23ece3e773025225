"""Knowing what got better: `runs`, `compare` and `cross-validate`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import detcli
from detcli.data.read import read_dataset
from detcli.metrics.bootstrap import interval
from tests.samples import coco_json, results_json, write

FIXTURES = Path(__file__).parents[1] / "fixtures"
BOX = (10, 10, 30, 30)


@pytest.mark.parametrize("command", ["runs", "cross-validate", "join"])
def test_help_has_an_example(cli, command):
    assert f"Example: detcli {command}" in cli(command, "--help").out


def test_runs_of_every_age_and_state_are_listed(cli):
    assert cli("runs", "--json").json == [] and "No run" in cli("runs").out
    shutil.copytree(FIXTURES / "format-1", "runs/old")
    for name in ("new", "stopped", "cut", "garbled"):
        shutil.copytree(FIXTURES / "format-4", f"runs/{name}")
    metrics = json.loads(Path("runs/new/metrics.json").read_text())
    write(Path("runs/new/metrics.json"), metrics | {"latency_ms": 12.34})
    Path("runs/stopped/metrics.json").unlink()
    write(best := Path("runs/cut/best.safetensors"), best.read_bytes()[:-100])
    write(Path("runs/garbled/metrics.json"), "{")
    write(Path("runs/begun/config.yaml"), "train: {lr: 0.5}")
    write(Path("runs/predict/photo.jpg"), "no run")
    found = {run["name"]: run for run in cli("runs", "--json").json}
    assert {name: run["state"] for name, run in found.items()} == {
        **dict.fromkeys(("old", "new"), "finished"),
        **dict.fromkeys(("stopped", "begun"), "unfinished"),
        **dict.fromkeys(("cut", "garbled"), "damaged"),
    }
    assert found["new"]["ap"] == metrics["ap"] == pytest.approx(found["stopped"]["ap"])
    assert (found["new"]["latency_ms"], found["old"]["latency_ms"]) == (12.34, None)
    assert found["begun"]["differs"]["train.lr"] == 0.5
    assert "train.seed" not in found["begun"]["differs"]
    command = [sys.executable, "-X", "importtime", "-m", "detcli", "runs"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "12.3 ms" in shown.stdout and "best.safetensors: cut short" in shown.stdout
    imported = {line.rpartition("|")[2].strip() for line in shown.stderr.splitlines()}
    assert not imported & {"torch", "numba", "cv2"}


@pytest.mark.parametrize("images", [0, 1, 6, 100, 10**7])
@pytest.mark.parametrize("value", [-1, 0, 0.99996, 1])
def test_no_range_is_a_single_value(images, value):
    span = interval(np.full(100, value, float), images)
    assert span is None or f"{span.low:.3f}" != f"{span.high:.3f}"


def found_in(name, images):
    return write(Path(f"{name}.json"), results_json([(n, 1, BOX, 0.9) for n in images]))


def test_a_perfect_score_keeps_its_doubt(cli):
    data = ("--data", write(Path("t.json"), coco_json([(n, 1, BOX) for n in range(1, 31)], 30)))
    every = found_in("every", range(1, 31))
    # A tenth of all images could fail, and thirty show none of them one time in twenty.
    assert "+0.904 to +1.000" in cli("compare", found_in("none", []), every, *data).out
    cli("eval", "--results", every, *data, "--report", "r.html")
    assert "1.000 to 1.000" not in Path("r.html").read_text()


def test_several_sides_are_each_set_against_the_first(cli):
    data = ("--data", write(Path("t.json"), coco_json([(n, 1, BOX) for n in range(1, 51)], 50)))
    sides = [found_in(f"r{count}", range(1, count + 1)) for count in (25, 50, 26)]
    found = cli("compare", *sides, *data, "--json").json
    assert [side["ap"] for side in found["sides"]] == pytest.approx([51 / 101, 1, 53 / 101])
    assert [side["against_first"]["ap"]["real"] for side in found["sides"][1:]] == [True, False]
    assert found["same_images"] and found["same_labels"]
    assert "r50.json has the highest" in cli("compare", *sides, *data).out
    assert "two runs or more" in cli("compare", sides[0]).err
    assert "2 readings for 3" in cli("compare", *sides, *data, "--image-ids", "id/id").err


def test_runs_with_other_splits_are_scored_on_what_they_share(cli, smoke_run, tiny_data):
    """The second run's data is a copy in another format, with one image less and one box less."""
    start = {"start_from": smoke_run.folder, "epochs": 1, "size": 128}
    first = detcli.train("smoke", data=tiny_data, out="runs/a", **start)
    detcli.convert_data(tiny_data, to="yolo", out="copy")
    min(Path("copy/images/val").iterdir()).unlink()
    labels = max(Path("copy/labels/val").iterdir())
    labels.write_text("".join(labels.read_text().splitlines(True)[1:]))
    second = detcli.train("smoke", data="copy", out="runs/b", seed=1, **start)
    found = cli("compare", "runs/a", "runs/b", "--json")
    assert "not scored on the same images (runs/a on 5, runs/b on 4)" in found.err
    assert (found.json["same_images"], found.json["same_labels"]) == (False, False)
    on_copy = detcli.evaluate(first.folder, data="copy", metric="coco-fast").ap
    assert on_copy > 0.1 and found.json["ap"]["a"] == pytest.approx(on_copy, abs=1e-6)
    assert found.json["ap"]["b"] == pytest.approx(second.score.ap, abs=1e-6)
    assert "train.seed=1" in cli("runs").out
    shutil.copytree(FIXTURES / "format-1/data", "other")
    detcli.train("smoke", data="other", out="runs/c", epochs=1, size=64)
    assert "none in common" in cli("compare", "runs/a", "runs/c").err


def test_cross_validation_scores_each_image_by_a_model_that_has_not_seen_it(cli, tiny_data):
    options = ("--data", tiny_data, "--folds", 2, "--size", 64, "--epochs", 2, "--out", "runs/cv")
    found = cli("cross-validate", "smoke", *options, "--set", "data.rename.star=sun", "--json").json
    folds = [read_dataset(f"runs/cv/splits/fold-{n}").splits for n in (1, 2)]
    assert set(folds[0]["val"].files) == set(folds[1]["train"].files)
    assert set(folds[0]["val"].files).isdisjoint(folds[0]["train"].files)
    assert found["images"] == 17 and "sun" in found["per_class"]
    again = detcli.evaluate("runs/cv/fold-2/last.safetensors", metric="coco-fast")
    assert found["folds"][1] == pytest.approx(again.ap, abs=1e-9)
    (listed,) = cli("runs", "--json").json
    assert (listed["folds"], listed["ap"], listed["data"]) == (2, found["ap"], [str(tiny_data)])
    assert "is in use" in cli("cross-validate", "smoke", *options).err
    refused = cli("cross-validate", "smoke", "--set", "train.start_from=runs/cv/fold-1")
    assert "may have seen" in refused.err


def test_folds_share_the_minutes_and_pool_their_detections(smoke_run, tiny_data, monkeypatch):
    """Every fold gets the same trained model, so pooling must give its score on all the images."""
    minutes = []

    def train(config, out, overrides):
        minutes.append(overrides["train.minutes"])
        shutil.copytree(smoke_run.folder, out)

    monkeypatch.setattr("detcli.api.cross_validation.train", train)
    data = tiny_data / "annotations/instances_train.json"
    found = detcli.cross_validate("smoke", data=data, folds=3, minutes=60)
    assert minutes == pytest.approx([20, 30, 60], abs=1)  # here, a fold takes no time
    whole = detcli.evaluate(smoke_run.folder, data=data, metric="coco-fast")
    assert found.ap == pytest.approx(whole.ap, abs=1e-4)
    assert found.ap_interval.low < found.ap < found.ap_interval.high
