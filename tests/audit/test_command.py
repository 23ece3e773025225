import csv
import json
import shutil
import time

import numpy as np
import pytest
import torch

import detcli
from detcli.api.auditing import audit_data
from detcli.audit import features, folds, given, judge
from detcli.audit.classifier import Classifier, _pool
from detcli.audit.critic import Critic
from detcli.audit.locator import Locator
from detcli.data.demo import demo_folder
from detcli.data.read import read_dataset
from detcli.data.split import training_record
from detcli.data.table import join_tables
from detcli.models.backbones.timm_model import TimmModel
from detcli.ops.boxes import iou
from detcli.sources import open_model
from tests.samples import boxes_of, write


@pytest.fixture
def small_networks(monkeypatch):
    """Random weights and a few steps: enough for all but the quality of the judging."""
    create = TimmModel.__init__
    monkeypatch.setattr(TimmModel, "__init__", lambda *given, **_: create(*given[:3], False))
    monkeypatch.setattr(features, "VIT", "test_vit")
    monkeypatch.setattr(features, "LAYERS", (1, 2, 3))
    monkeypatch.setattr(features, "LARGEST", 64)
    for name in ("FEWEST_STEPS", "LOCATOR_PIXELS", "CRITIC_STEPS"):
        monkeypatch.setattr(judge, name, 3)


def edited(source, folder, edit, split="val"):
    shutil.copytree(source, folder)
    file = folder / "annotations" / f"instances_{split}.json"
    edit(document := json.loads(file.read_text()))
    write(file, document)
    return folder


def test_every_split_is_audited_and_the_sheet_is_a_fixes_file(
    tmp_path, tiny_data, small_networks, cli
):
    data = edited(
        tiny_data, tmp_path / "data", lambda d: d["annotations"].append(d["annotations"][0])
    )
    (data / "train/train_002.jpg").write_bytes(b"no image")
    done = cli("data", "audit", data, "--out", "audit")
    assert done.status == 0
    assert "Judged 16 of 17 images" in done.out and "train_002.jpg" in done.err
    with open("audit/suspects.csv") as file:
        header, *rows = csv.reader(file)
    assert header[:10] == "kind file label suggestion x1 y1 x2 y2 score source".split()  # noqa: SIM905
    assert rows[0][:2] == ["duplicate", "val/val_001.jpg"]
    assert rows[0][9] == "annotations/instances_val.json"
    assert sorted(scores := [float(row[8]) for row in rows], reverse=True) == scores
    assert "may hold your decisions" in cli("data", "audit", data, "--out", "audit").err

    shutil.copy(tiny_data / "train/train_002.jpg", data / "train")
    with open("fixes.csv", "w") as file:
        csv.writer(file).writerows([header, [*rows[0][:-1], "yes"], *rows[1:]])
    detcli.convert_data(data, "coco", "fixed", fixes="fixes.csv")
    assert sorted(boxes_of("fixed", "val")) == sorted(boxes_of(tiny_data, "val"))
    with open("all.csv", "w") as file:
        csv.writer(file).writerows(row[:-1] for row in [header, *rows])
    assert f"{len(rows)} label" in detcli.convert_data(data, "coco", "all", fixes="all.csv")[0]


def test_no_network_judges_what_it_learnt_from(tmp_path, tiny_data, small_networks, monkeypatch):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    shutil.copy(data / "train/train_001.jpg", data / "val/val_001.jpg")  # must count as seen, too
    learnt, judged = {}, {}

    def spy(kind, method, record, pictures):
        original = getattr(kind, method)

        def watched(network, first, *more):
            record.setdefault(network, set()).update(p.tobytes() for p in pictures(first))
            return original(network, first, *more)

        monkeypatch.setattr(kind, method, watched)

    spy(Locator, "loss", learnt, lambda maps: [own.pixels for own in maps])
    spy(Locator, "locate", judged, lambda maps: [maps.pixels])
    spy(Critic, "loss", learnt, list)
    spy(Critic, "inspect", judged, lambda pixels: [pixels])
    monkeypatch.setattr(folds, "TAUGHT", 12)  # the others are judged as they stream past
    assert audit_data(data, tmp_path / "audit").judged == 17
    assert len(set.union(*judged.values())) == 16
    assert all(learnt[network] and not learnt[network] & judged[network] for network in judged)


def test_minutes_bound_the_time(tmp_path, tiny_data, small_networks, monkeypatch):
    now = [0.0]

    def clock():
        now[0] += 0.25
        return now[0]

    monkeypatch.setattr(judge, "FEWEST_STEPS", 10**6)
    monkeypatch.setattr(time, "monotonic", clock)
    done = audit_data(tiny_data, tmp_path / "audit", minutes=1)
    assert done.judged == 17 and 40 < now[0] <= 60


def test_a_model_finds_mistakes_in_images_that_it_has_not_seen(tmp_path, smoke_run):
    def spoil(document):
        large = [box for box in document["annotations"] if box["area"] > 2500]
        document["annotations"].remove(large[0])
        large[5]["category_id"] = large[5]["category_id"] % 5 + 1
        large[10]["bbox"][0] += 0.35 * large[10]["bbox"][2]
        kinds = zip(("missing box", "wrong class", "loose box"), large[0:11:5])
        expected.update((kind, f"val/val_{box['image_id']:03d}.jpg") for kind, box in kinds)

    expected = set()
    data = edited(demo_folder(), tmp_path / "data", spoil)
    (data / "annotations/instances_train.json").unlink()
    shutil.rmtree(data / "train")
    done = audit_data(data, tmp_path / "audit", model=smoke_run.folder)
    assert {row["judge"] for row in done.suspects} == {"model"}
    assert {(row["kind"], row["file"]) for row in done.suspects[:40]} >= expected


def test_what_a_model_has_seen_goes_by_the_picture_and_not_the_split(tmp_path, smoke_run, notes):
    table = join_tables(list(read_dataset(demo_folder()).splits.values()))
    model, nothing = open_model(smoke_run.folder), np.zeros(len(table), bool)
    assert given.seen_by(model, table, nothing).tolist() == [True] * 200 + [False] * 60
    moved = model.configured({"data.path": str(tmp_path / "gone")})
    recorded = moved._with(trained_on=training_record(table.select_images(np.arange(260) < 9)))
    assert np.flatnonzero(given.seen_by(recorded, table, nothing)).tolist() == list(range(9))
    assert given.seen_by(moved._with(trained_on=None), table, ~nothing).all()
    assert "cannot tell" in notes[-1]


def test_seen_images_are_left_to_cross_validation(tmp_path, smoke_run, small_networks, notes):
    def shorten(document):
        document["images"] = document["images"][:8]
        kept = [box for box in document["annotations"] if box["image_id"] <= 8]
        document["annotations"] = [*kept, kept[0]]

    data = edited(demo_folder(), tmp_path / "half", shorten, "train")
    data = edited(data, tmp_path / "data", shorten, "val")
    done = audit_data(data, tmp_path / "audit", model=smoke_run.folder)
    judges = {(row["split"], row["judge"]) for row in done.suspects}
    assert judges == {("train", "cross-validation"), ("val", "model")}
    assert any("has seen 8 images of 16" in note for note in notes)


def test_what_is_refused(tmp_path, tiny_data, smoke_run, small_networks, cli):
    def keep_one(document):
        document["annotations"] = document["annotations"][:1]

    other = edited(tiny_data, tmp_path / "other", lambda d: d["categories"][0].update(name="cat"))
    lone = edited(tiny_data, tmp_path / "lone", keep_one) / "annotations/instances_val.json"
    for message, arguments in {
        "inside the dataset": (tiny_data, "--out", tiny_data / "audit"),
        "not both": (tiny_data, "--out", "a", "--model", "m", "--minutes", 1),
        "above 0": (tiny_data, "--out", "a", "--minutes", 0),
        "lacks the classes cat": (other, "--out", "a", "--model", smoke_run.folder),
        "Too few different images": (lone, "--out", "a"),
    }.items():
        done = cli("data", "audit", *arguments)
        assert done.status == 2 and message in done.err


def test_pooling_on_a_worked_example():
    level = np.arange(8, dtype=np.float16).reshape(2, 4, 1)
    boxes = np.array([(0, 0, 1, 1), (0.125, 0, 0.5, 0.5)])
    assert _pool(level, boxes, 1)[:, 0] == pytest.approx([3.5, 2 / 3])
    assert _pool(level, boxes, 2)[0].tolist() == [0.5, 2.5, 4.5, 6.5]


def test_the_classifier_does_not_forgive_its_own_fold():
    rng = np.random.default_rng(0)
    true, fold = np.arange(60) % 3, np.arange(60) % 4
    described = (rng.normal(size=(3, 500))[true] + rng.normal(0, 2, (60, 500))).astype(np.float32)
    labels = np.where(np.arange(60) < 3, (true + 1) % 3, true)
    classifier = Classifier(described, labels, fold, 4, np.array([True, True, True, False]))
    found = [classifier.log_probabilities(described[[n]], fold[n]).argmax() for n in range(60)]
    assert found == true.tolist()


def test_the_critic_learns_where_a_square_is():
    torch.manual_seed(0)
    rng, critic = np.random.default_rng(0), Critic()
    pixels, box = np.zeros((64, 64, 3), np.uint8), np.array([20, 20, 44, 44.0])
    pixels[20:44, 20:44] = 255
    list(
        judge.fit(
            critic, lambda: critic.loss([pixels] * 16, np.tile(box, (16, 1)), rng), 120, np.inf
        )
    )
    boxes = box + np.array([(0, 0, 0, 0), (6, 0, 6, 0), (-5, 3, -5, 3)])
    better, evidence = critic.inspect(pixels, boxes)
    assert (iou(better, box) > 0.8).all()
    assert evidence[0, 0] > 0 > evidence[1:, 0].max()
