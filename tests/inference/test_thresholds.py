"""A threshold keeps the same detections in `predict`, in scoring and in an export."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from msgspec import structs

import detcli
from detcli.data.read import read_dataset
from detcli.inference.card import read_card
from detcli.metrics.read import read_results
from detcli.metrics.results import Results
from detcli.metrics.thresholds import class_curves
from detcli.models.checkpoint import read_tensors, save_checkpoint
from detcli.ops.boxes import to_xywh

FIXTURES = Path(__file__).parents[1] / "fixtures"
EXACT = {"runtime": "torch", "overrides": ["train.precision=fp32"]}


@pytest.fixture(scope="module")
def run(smoke_run, tiny_data, tmp_path_factory):
    """Validated in fp32, so that every runtime repeats its scores."""
    options = {"start_from": smoke_run.folder, "overrides": EXACT["overrides"]}
    out = tmp_path_factory.mktemp("tuned") / "run"
    return detcli.train("smoke", data=tiny_data, epochs=1, out=out, **options).folder


def counted(table, predictions):
    """Each class's true and false positives among all of the detections."""
    parts = [
        Results(np.full(len(p), row), p.indices, to_xywh(p.boxes), p.scores)
        for row, p in enumerate(predictions)
    ]
    return {name: curve.at(0) for name, curve in class_curves(table, Results.join(parts)).items()}


def test_predict_keeps_what_scoring_counts(run, tiny_data):
    table = read_dataset(tiny_data).splits["val"]
    calibration = read_card(run / "best.safetensors").calibration
    curves = class_curves(table, calibration.applied(read_results(run / "results.json", table)))
    alone = shutil.copy(run / "best.safetensors", "alone.safetensors")
    exported = detcli.export(run, out="model.onnx").file
    for model in (detcli.load(alone, **EXACT), detcli.load(exported)):
        for score in (0.05, 0.5, 0.9):
            expected = {name: curve.at(score) for name, curve in curves.items()}
            assert counted(table, model.predict(table.files.tolist(), score)) == expected
        for target in ({"recall": 0.7}, {"precision": 0.9}):
            picks = {name: p for name, p in model.selection(**target).picks.items() if p}
            found = counted(table, model.predict(table.files.tolist(), **target))
            assert len(picks) > 2 and all(found[name] == p.counts for name, p in picks.items())


def test_tiles_give_the_boxes_that_scoring_saw(run, tiny_data):
    table = read_dataset(tiny_data).splits["val"]
    model = detcli.load(run, tile=128, **EXACT)
    (everything,), (some,) = (model.predict(table.files[0], score) for score in (0, 0.3))
    assert len(some) and np.allclose(some.boxes, everything.filter(score=0.3).boxes)


def test_the_command_says_what_each_threshold_gives(cli, run, smoke_run):
    fronts = read_card(run / "best.safetensors").calibration.fronts
    options = ("--model", run, "--runtime", "torch", "--recall", 0.5)
    said = cli("predict", smoke_run.example, *options).err
    name, (threshold, counts, _) = next(
        (name, front.pick("recall", 0.5)) for name, front in fronts.items() if front.points
    )
    assert f"{name}: score {threshold}, precision {counts.precision:.3f}" in said
    assert "own size" not in said
    assert "own size" in cli("predict", smoke_run.example, *options, "--size", 96).err


def test_an_earlier_run_is_answered_from_its_results(run):
    old = shutil.copytree(run, "old") + "/best.safetensors"
    card = read_card(Path(old))
    bare = structs.replace(card, calibration=structs.replace(card.calibration, fronts={}))
    save_checkpoint(Path(old), bare, read_tensors(Path(old)))
    assert detcli.load(old, **EXACT).fronts() == card.calibration.fronts
    with pytest.raises(detcli.UserError, match="holds none"):
        detcli.load(FIXTURES / "format-1", runtime="torch").selection(recall=0.9)


def test_the_demo_run_says_that_it_knows_only_shapes(cli, smoke_run):
    shutil.copytree(smoke_run.folder, "runs/demo")
    command = ("predict", smoke_run.example, "--runtime", "torch")
    assert "only generated shapes" in cli(*command).err
    assert "shapes" not in cli(*command, "--model", "runs/demo").err
