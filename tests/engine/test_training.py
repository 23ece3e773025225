import csv
import json

import numpy as np
import pytest
import torch

import detcli
from detcli.config import load_config
from detcli.data.demo import write_demo_split
from detcli.data.read import read_dataset
from detcli.engine.batches import Batches, repeat_factors
from detcli.engine.group import Group
from detcli.engine.learner import Learner
from detcli.engine.schedule import rate_factor, timed_progress
from detcli.inference.card import Origin
from detcli.models.checkpoint import carry_over, read_tensors
from tests.models.parts import FAMILIES, TINY, batch_of, detector, learner_config, training_images
from tests.samples import coco_json, write


def test_the_smoke_config_learns_and_writes_the_run_folder(smoke_run):
    names = "config.yaml best.safetensors last.safetensors history.csv results.json report.html"
    names += " batch.jpg"
    assert all((smoke_run.folder / name).stat().st_size for name in names.split())
    metrics = json.loads((smoke_run.folder / "metrics.json").read_text())
    history = list(csv.DictReader((smoke_run.folder / "history.csv").read_text().splitlines()))
    assert metrics.keys() >= {"ap", "ap50", "epochs", "seconds", "images_per_second"}
    assert metrics["ap50"] > 0.6 and metrics["ap"] > 0.35
    assert metrics["ap"] == pytest.approx(max(float(row["ap"]) for row in history), abs=1e-5)
    assert load_config(smoke_run.folder / "config.yaml").model.assigner["top_k"] == 10


@pytest.mark.parametrize("config", FAMILIES)
def test_every_config_overfits_a_few_images(tmp_path, config):
    for split in ("train", "val"):
        write_demo_split(tmp_path, split, 2, seed=3)
    options = [
        *TINY,
        "data.augment={zoom: false, flip: false}",
        "data.start_size=1",
        "train.batch=2",
        "data.keep_leaks=true",
    ]
    stop = [lambda record: record["ap50"] > 0.8]
    run = detcli.train(
        config, data=tmp_path, size=160, epochs=300, overrides=options, callbacks=stop
    )
    assert run.metrics["epochs"] < 300  # the callback ended it


def test_batches_hold_each_image_and_one_shape(tiny_data):
    card, images = training_images("yolo_af", tiny_data, "data.balance=1")
    batches = Batches(images, card, 2, Group())
    plan, later = (batches.epoch_draws(n)[0] for n in (0, 1))
    assert set(plan.ravel()) == set(range(12))
    assert sum(len({tuple(size) for size in images.table.sizes[rows]}) > 1 for rows in plan) <= 1
    assert not np.array_equal(plan, later)


def test_rare_classes_are_drawn_more_often(tmp_path):
    boxes = [(n, 1 + (n == 1), (1, 1, 9, 9)) for n in range(1, 6)]
    table = read_dataset(write(tmp_path / "a.json", coco_json(boxes, 6, "ab"))).splits["train"]
    assert repeat_factors(table, 3).tolist() == [2, 1, 1, 1, 1, 1]
    assert repeat_factors(table, 1.5)[0] == 1.5


def test_workers_and_the_cache_do_not_change_the_weights(tiny_data):
    def weights(*overrides, seed=0):
        run = detcli.train(
            "smoke", data=tiny_data, epochs=2, size=64, seed=seed, overrides=overrides
        )
        return torch.cat(
            [v.flatten() for v in read_tensors(run.folder / "last.safetensors").values()]
        )

    assert torch.equal(first := weights(), weights("train.workers=2", "data.cache_gb=0"))
    assert not torch.equal(first, weights(seed=1))


def test_the_schedule():
    rates = [rate_factor(step, step / 1000) for step in range(1001)]
    assert rates[0] < 0.01 and rates[100] == rates[500] == 1
    assert rates[750] == pytest.approx(0.51) and rates[1000] == pytest.approx(0.02)
    progress, steps = 0.0, 0
    while progress < 1:
        steps += 1
        progress = timed_progress(progress, 1, 100 - steps)
        assert progress == pytest.approx(steps / 100, abs=0.011)
    assert steps == 99


def test_minutes_end_a_run_by_the_clock(tiny_data, monkeypatch):
    clock, step = [0.0], Learner.step

    def slow_step(*arguments):
        clock[0] += 2
        return step(*arguments)

    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    monkeypatch.setattr(Learner, "step", slow_step)
    assert 50 <= detcli.train("smoke", data=tiny_data, size=64, minutes=1).metrics["seconds"] <= 60


def test_early_stopping_and_callbacks(tiny_data):
    seen, frozen = [], ["train.lr=1e-12", "train.patience=2"]
    run = detcli.train(
        "smoke", data=tiny_data, size=64, epochs=50, overrides=frozen, callbacks=[seen.append]
    )
    aps = [record["ap"] for record in seen]
    assert len(seen) == run.metrics["epochs"] == np.argmax(aps) + 3


def test_tensorboard_gets_each_epoch(tiny_data):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = detcli.train(
        "smoke", data=tiny_data, size=64, epochs=2, overrides=["train.tensorboard=true"]
    )
    events = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("loss")] == [1, 2]


@pytest.mark.parametrize("config", FAMILIES)
def test_classes_keep_their_weights_by_name(config):
    old, new = (
        detector(config, "model.nms.type=none", classes=2),
        detector(config, "model.nms.type=none"),
    )
    with torch.no_grad():
        for parameter in old.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
    carry_over(old, ["cat", "dog"], new, ["bird", "dog", "cat"])
    for layer, module in new.named_modules():
        if rows := list(getattr(module, "row_classes", ())):
            before = old.get_submodule(layer)
            for own, given in ((1, 1), (2, 0), (-1, -1)):
                kept = before.weight[torch.tensor(list(before.row_classes)) == given]
                assert torch.equal(module.weight[torch.tensor(rows) == own], kept)
    assert all(map(torch.equal, old.neck.parameters(), new.neck.parameters()))
    assert any(getattr(module, "row_classes", ()) for module in new.modules())


def test_fine_tuning_starts_where_the_model_left_off(smoke_run, tiny_data, notes):
    rename = {"data.rename.cross": "plus"}
    run = detcli.train(
        data=tiny_data, start_from=smoke_run.folder, size=192, epochs=1, overrides=rename
    )
    assert (
        np.mean([ap for name, ap in run.score.per_class_ap50.items() if ap and name != "plus"])
        > 0.4
    )
    assert "4 classes keep their weights; new: plus." in notes


def test_a_pretrained_backbone_waits_for_its_thaw():
    model = detector("yolo_af", "model.backbone.pretrained=true")
    model.origin = Origin("some weights", "MIT")
    learner = Learner(model, learner_config(2, "train.thaw=4"), Group())
    weight = [p for p in model.pretrained_parameters() if p.requires_grad][-1]
    for step, moves in enumerate((False, False, True)):
        before = weight.clone()
        learner.step(batch_of([(5, 5, 40, 40, 0)], []), step, 1.0)
        assert torch.equal(weight, before) != moves


def test_out_of_memory_halves_the_pass_and_keeps_the_batch(monkeypatch):
    learner, sizes = Learner(detector(), learner_config(4), Group()), []
    loss = learner.model.loss

    def limited(batch):
        if len(batch.images) > 1:
            raise torch.OutOfMemoryError
        sizes.append(batch.objects.counts)
        return loss(batch)

    monkeypatch.setattr(learner.model, "loss", limited)
    box = (5, 5, 40, 40, 0)
    assert learner.step(batch_of([box], [], [box] * 2, [box] * 3), 0, 1.0)["box"] > 0
    assert sizes == [[1], [0], [2], [3]]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("config", FAMILIES)
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_training_on_a_gpu_agrees_with_scoring_on_the_cpu(config, precision):
    options = [*TINY, f"train.precision={precision}"]
    run = detcli.train(config, epochs=15, device="cuda", overrides=options)
    assert run.score.ap50 > 0.05
    assert detcli.evaluate(run.folder, device="cpu").ap50 == pytest.approx(run.score.ap50, abs=0.03)
