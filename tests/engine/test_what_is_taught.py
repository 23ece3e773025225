"""Which images a run trains on, and how it sees them."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import tifffile

import detcli
from detcli.config import load_config
from detcli.data.demo import write_demo_split
from detcli.data.mirror import Mirrored
from detcli.data.prepare import changed_by_flip, checked_labels, split_data
from detcli.engine.machine import Machine
from detcli.engine.plan import make_plan
from detcli.errors import UserError
from detcli.inference.card import read_card
from tests.models.parts import planned
from tests.samples import picture, write

FIXTURES = Path(__file__).parents[1] / "fixtures"
QUICK = {"size": 64, "epochs": 1, "out": "run"}


def yolo(root, **seeds):
    """A dataset with one picture for each seed of each split."""
    for split, own in seeds.items():
        for seed in own:
            picture(root / "images" / split / f"{split}{seed}.png", seed=seed)
            write(root / "labels" / split / f"{split}{seed}.txt", f"0 0.5 0.5 0.4 0.{seed + 10}")
    return write(root / "classes.txt", "cat").parent


def seeds_of(data, *overrides):
    """The seeds of the pictures in a run's train and val."""
    config = load_config(None, [f"data.path={data}", *overrides]).data
    train, val, _ = split_data(config, checked_labels(config))
    return [{int(Path(f).stem.strip("trainvl")) for f in table.files} for table in (train, val)]


def test_copies_of_val_are_left_out_of_training(tmp_path):
    data = yolo(tmp_path, train=range(8), val=[6, 7, 8])
    assert seeds_of(data) == [set(range(6)), {6, 7, 8}]
    assert seeds_of(data, "data.keep_leaks=true") == [set(range(8)), {6, 7, 8}]


def test_val_that_repeats_train_keeps_only_a_share(tmp_path):
    train, val = seeds_of(yolo(tmp_path, train=range(20), val=range(20)))
    assert (len(val), train | val, train & val) == (4, set(range(20)), set())


def test_a_few_images_in_both_splits_are_named(tmp_path, notes):
    assert seeds_of(yolo(tmp_path, train=[1, 2], val=[1, 2])) == [{1, 2}, {1, 2}]
    assert any("read too high" in note for note in notes)


@pytest.mark.parametrize("role", ["start_from", "teacher"])
def test_what_an_earlier_model_trained_on_never_becomes_val(tmp_path, role):
    first = detcli.train("smoke", data=yolo(tmp_path, train=range(10)), **QUICK).folder
    grown = yolo(tmp_path, train=range(10, 18))
    second = detcli.train("smoke", data=grown, **QUICK | {"out": "second", role: first}).folder
    assert (second / "val_images.txt").read_text() == (first / "val_images.txt").read_text()


def test_a_checkpoint_knows_what_its_parents_trained_on(tmp_path, notes):
    first = yolo(tmp_path / "a", train=range(4), val=[4, 5])
    parent = detcli.train("smoke", data=first, **QUICK).folder
    for data in (yolo(tmp_path / "b", train=[6], val=[7]), yolo(tmp_path / "c", train=range(8))):
        parent = detcli.train("smoke", data=data, start_from=parent, **QUICK | {"out": None}).folder
    val = {Path(file).stem for file in (parent / "val_images.txt").read_text().splitlines()}
    assert val and val <= {"train4", "train5", "train7"}
    detcli.evaluate(parent, data=yolo(tmp_path / "d", val=[0, 20]), metric="coco-fast")
    assert any("was trained on 1 of these" in note for note in notes)


def test_several_datasets_train_together_and_eval_repeats_the_score(tmp_path, few_images, cli):
    unsplit = yolo(tmp_path, train=range(10))
    options = ("--size", 64, "--epochs", 1, "--out", "run")
    assert cli("train", "smoke", "--data", few_images, "--data", unsplit, *options).status == 0
    card = read_card(Path("run/best.safetensors"))
    assert {"circle", "cat"} <= set(card.classes)
    assert len(card.held_out) == 2 + 2  # the first's val, and a fifth of the second
    scored = cli("eval", "--model", "run", "--json")
    assert "Scoring the 4 images" in scored.err
    assert scored.json["ap"] == pytest.approx(
        json.loads(Path("run/metrics.json").read_text())["ap"]
    )


@pytest.mark.parametrize(
    ("found", "flip"), [([], 0.5), ([Mirrored("b", "d", "shape", 9, 9, 0)], 0)]
)
def test_flip_and_flip_tta_follow_the_mirrored_classes(tiny_data, found, flip):
    _, (train, val, _) = planned("yolo_af", tiny_data)
    plan = make_plan(load_config("accurate"), train, val, Machine(), found)
    assert plan.config.data.augment["flip"]["horizontal"] == flip
    assert plan.config.model.mirror == bool(flip)
    assert any("'b' look like 'd'" in choice.reason for choice in plan.choices) == bool(found)


def test_a_corrupt_image_does_not_stop_the_choice_of_flip(tiny_data, tmp_path):
    _, (train, _, _) = planned("yolo_af", tiny_data)
    files = train.files.copy()
    files[0] = str(write(tmp_path / "cut.jpg", Path(files[0]).read_bytes()[:300]))
    assert changed_by_flip(load_config("yolo_af").data, replace(train, files=files)) == []


def test_one_rule_for_deep_pixels_serves_training_prediction_and_export(tmp_path):
    for split in ("train", "val"):
        write_demo_split(tmp_path, split, 3, seed=len(split))
    for photo in list(tmp_path.glob("*/*.jpg")):
        counts = 7300 + 2 * cv2.imread(str(photo), cv2.IMREAD_GRAYSCALE).astype(np.uint16)
        photo.write_bytes(cv2.imencode(".png", counts)[1].tobytes())
    run = detcli.train("smoke", data=tmp_path, **QUICK)
    assert cv2.imread(str(run.folder / "batch.jpg")).std() > 30
    detcli.export(run.folder, out="model.onnx")
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert json.loads(metadata["pixels"]) == "stretch"
    for model in (run.folder, "model.onnx"):
        from_file, from_array = detcli.load(model).predict([photo, counts], score=0)
        assert np.allclose(from_file.scores, from_array.scores, atol=1e-4)


@pytest.mark.parametrize(
    ("version", "rule"), [(1, "full-range"), (3, "full-range"), (4, "stretch")]
)
def test_a_checkpoint_keeps_the_rule_that_it_was_trained_with(version, rule):
    assert read_card(FIXTURES / f"format-{version}/best.safetensors").preprocessing.rule == rule


def test_each_page_of_a_tiff_is_predicted_and_an_unread_file_is_named(tmp_path, notes):
    pages = [cv2.imread(str(file)) for file in sorted(FIXTURES.glob("format-1/data/val/*.jpg"))]
    with tifffile.TiffWriter(tmp_path / "scan.tif") as file:
        for page in pages:
            file.write(page[..., ::-1])
    write(tmp_path / "photo.cr2", b"raw")
    model = detcli.load(FIXTURES / "format-4", runtime="torch")
    found, wanted = model.predict(tmp_path), model.predict([page[..., ::-1] for page in pages])
    assert len(found) == 2 and [p.labels for p in found] == [p.labels for p in wanted]
    assert any("photo.cr2" in note for note in notes)


def test_an_older_run_resumes_on_the_images_that_it_had():
    shutil.copytree(FIXTURES / "format-3", "run")
    data = FIXTURES / "format-1/data"
    detcli.train("run/config.yaml", resume=True, data=data, epochs=61)
    config = load_config("run/config.yaml").data
    assert (config.keep_leaks, config.missing_labels) == (True, "background")
    with pytest.raises(UserError, match="keep_leaks"):
        detcli.train("run/config.yaml", resume=True, epochs=62, overrides=["data.keep_leaks=false"])
