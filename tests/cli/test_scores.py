import json
from pathlib import Path

import numpy as np
import pytest
import torch

import detcli
from detcli.data.read import read_dataset
from detcli.metrics.matching import fitting_cap
from detcli.models.dense import DenseDetector
from detcli.ops.boxes import to_xyxy
from tests.samples import coco_json, picture, results_json, write

GRID = [(1, 1, (20 * (n % 20), 20 * (n // 20), 10, 10)) for n in range(200)]


@pytest.fixture
def crowded():
    """The options to score perfect results on an image with 200 objects."""
    data = write(Path("t.json"), coco_json(GRID, size=(400, 200)))
    return write(Path("r.json"), results_json([(*box, 0.9) for box in GRID])), "--data", data


@pytest.mark.parametrize(("objects", "cap"), [(1, 100), (50, 100), (51, 102), (200, 400)])
def test_the_cap_counts_one_class_in_one_image(objects, cap):
    others = [(2, 1, GRID[0][2]), (1, 2, GRID[0][2]), (*GRID[0], {"iscrowd": 1})]
    truth = write(Path("t.json"), coco_json(GRID[:objects] + others, 2, "ab", (400, 200)))
    assert fitting_cap(read_dataset(truth).splits["train"]) == cap


def test_results_keep_the_standard_cap_unless_asked(cli, crowded):
    plain = cli("eval", "--results", *crowded, "--json").json
    assert (plain["max_dets"], plain["ap"]) == (100, pytest.approx(51 / 101))
    lifted = ("eval", "--results", *crowded, "--max-dets", 400)
    found = cli(*lifted, "--json").json
    assert [found[key] for key in ("max_dets", "ap", "standard_ap")] == pytest.approx(
        [400, 1, 51 / 101]
    )
    assert "standard of 100: AP 0.505" in cli(*lifted, "--report", "r.html").out
    assert "standard of 100: AP 0.505" in Path("r.html").read_text()


def test_compare_sees_past_the_hundredth_detection(cli, crowded):
    half = write(Path("half.json"), results_json([(1, 0, box, 0.9) for *_, box in GRID[:100]]))
    for readings in ((), ("--category-ids", "id-1/id")):
        found = cli("compare", half, *crowded, *readings, "--json").json
        assert (found["max_dets"], found["ap"]["difference"]) == (400, pytest.approx(50 / 101))


def test_a_run_on_crowded_data_states_its_cap_and_eval_repeats_it(cli, monkeypatch):
    """The network finds all of 150 objects, so only a cap can lower its score."""
    xywh = [(20 * (n % 15), 20 * (n // 15), 16, 16) for n in range(150)]
    boxes = torch.from_numpy(to_xyxy(np.array(xywh, np.float32)))
    found = boxes, torch.linspace(0.9, 0.5, 150), torch.zeros(150, dtype=torch.int64)
    monkeypatch.setattr(DenseDetector, "candidates", lambda _, images, __: [found] * len(images))
    truth = coco_json([(1, 1, box) for box in xywh], size=(320, 320))
    for split in ("train", "val"):
        write(Path(f"data/{split}/_annotations.coco.json"), truth)
        picture(Path(f"data/{split}/1.jpg"), (320, 320))
    options = ("--size", 320, "--epochs", 1, "--device", "cpu")
    trained = cli("train", "smoke", "--data", "data", "--out", "run", *options)
    metrics = json.loads(Path("run/metrics.json").read_text())
    figures = [metrics[key] for key in ("max_dets", "ap", "standard_ap")]
    assert figures == pytest.approx([300, 1, 67 / 101])
    assert "up to 300" in trained.err and "standard of 100" in trained.err
    assert "standard of 100" in Path("run/report.html").read_text()
    again = cli("eval", "--model", "run", "--json").json
    for key in ("max_dets", "ap", "ap50", "standard_ap", "standard_ap50"):
        assert again[key] == pytest.approx(metrics[key], abs=1e-12)
    standard = cli("eval", "--model", "run", "--max-dets", 100, "--json").json
    assert standard["ap"] == pytest.approx(metrics["standard_ap"], abs=1e-12)


@pytest.mark.parametrize(
    ("command", "option"),
    [
        *(
            ("eval --results r.json --data t.json", option)
            for option in (
                *("--size 64", "--tile 0", "--device cpu", "--devices 2", "--out o.json"),
                *("--iou 0.5", "--set model.nms.iou=0.1", "--set data.size=64"),
            )
        ),
        ("eval", "--category-ids id+1"),
        ("eval", "--set train.lr=1"),
        ("compare r.json r.json --data t.json", "--set model.nms.iou=0.1"),
        ("compare a b", "--image-ids stem"),
        ("label . --out out", "--set data.rename.a=b"),
        ("label . --out out", "--data t.json"),
    ],
)
def test_an_option_without_effect_is_refused_by_name(cli, crowded, command, option):
    done = cli(*command.split(), *option.split())
    name = option.partition("=")[0] if "=" in option else option.split()[0]
    assert done.status == 2 and done.err.startswith(f"error: {name} ")


def test_a_threshold_means_the_same_in_eval_and_predict(smoke_run, tiny_data, cli):
    options = ("--data", tiny_data, "--metric", "coco-fast", "--score", 0.4, "--json")
    counted = cli("eval", "--model", smoke_run.folder, *options).json["at_score"]
    images = sorted(tiny_data.glob("**/val*.jpg"))
    kept = detcli.load(smoke_run.folder, runtime="torch").predict(images, score=0.4)
    assert counted["tp"] + counted["fp"] == sum(len(found.boxes) for found in kept) > 0
    assert counted["recall"] == counted["tp"] / counted["objects"]
    own = smoke_run.folder / "eval" / f"{tiny_data.name}-val.json"
    assert cli("eval", "--results", own, *options).json["at_score"] == counted
    assert cli("eval", "--results", own, "--data", tiny_data, "--score", 2).status == 2
