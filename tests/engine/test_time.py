"""The first AP of a timed run, and a model's latency."""

import json
import time

import numpy as np
import pytest

import detcli
from detcli.engine import machine
from detcli.engine.latency import measure_latency
from detcli.engine.learner import Learner
from detcli.inference.predictor import Predictor
from detcli.models.backbones.hybrid import FrozenViT
from tests.conftest import demo_set
from tests.models.parts import TINY, TINY_CONTEXT, training_images


@pytest.fixture
def spend(monkeypatch):
    """Stops the clock. `spend(Class, "method", seconds)` makes each call of that method move it."""
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])

    def charge(owner, name, seconds):
        method = getattr(owner, name)

        def slow(*arguments):
            clock[0] += seconds(*arguments) if callable(seconds) else seconds
            return method(*arguments)

        monkeypatch.setattr(owner, name, slow)

    return charge


def test_the_first_ap_comes_in_the_first_quarter_though_tokens_take_a_third(
    tmp_path, spend, monkeypatch
):
    data, drawn = demo_set(tmp_path, train=96, val=4), []
    monkeypatch.setattr(machine, "_token_seconds", lambda *_: 2 / 16)  # 2 s for 64 x 64 pixels
    spend(FrozenViT, "forward", 2)
    spend(Predictor, "results", 6)
    spend(Learner, "step", lambda _, batch, *rest: drawn.append(batch.tokens) or 10)
    settings = [*TINY, *TINY_CONTEXT, "model.mirror=false", "train.device=cpu"]
    rows = []
    run = detcli.train(data=data, size=64, minutes=10, overrides=settings, callbacks=[rows.append])
    first = next(row for row in rows if row["ap"] is not None)
    assert 100 < first["seconds"] <= 150 and 560 < run.metrics["seconds"] <= 600
    assert run.metrics["epochs"] > 1 and all(tokens.flatten(1).any(1).all() for tokens in drawn)


def test_a_large_val_split_is_sampled_for_the_first_ap(tiny_data, spend, notes):
    spend(Predictor, "results", lambda _, images, rows: 3 * len(rows))
    spend(Learner, "step", 1)
    rows = []
    detcli.train("smoke", data=tiny_data, size=64, minutes=2, callbacks=[rows.append])
    assert sum("on 2 of the 5 val images" in note for note in notes) == 1
    assert [row["ap"] is not None for row in rows].count(True) == 1  # the last


def test_latency_is_the_median_without_the_first_call_or_corrupt_images(tiny_data):
    card, images = training_images("smoke", tiny_data)
    images.table.files[0], seen = "missing.jpg", set()

    class Slow:
        detector = None

        def predict(self, pixels):
            time.sleep(0.004 if pixels.tobytes() in seen else 0.03)
            seen.add(pixels.tobytes())

    Slow.card = card
    assert 4 <= measure_latency(Slow(), images.table).milliseconds < 30


def test_a_budget_is_planned_with_real_times_and_the_run_states_its_latency(few_images, cli):
    tiny = [word for key in (*TINY, "model.context.name=null") for word in ("--set", key)]
    options = ("--data", few_images, "--epochs", 1, "--size", 128, "--device", "cpu", *tiny)
    refused = cli("train", *options, "--budget-ms", 0.01, "--out", "none")
    assert refused.status == 2 and "the least that this config can do" in refused.err
    done = cli("train", *options, "--budget-ms", 5000, "--out", "run")
    with open("run/metrics.json") as file:
        metrics = json.load(file)
    assert 0 < metrics["latency_ms"] < 5000 and metrics["runtime"] != "torch"
    assert f"{metrics['latency_ms']:.0f} ms an image in {metrics['runtime']}" in done.out
    pixels = np.zeros((96, 128, 3), np.uint8)
    assert detcli.load("run").predict(pixels)[0].width == 128


def test_with_no_config_a_run_resumes_with_its_own(few_images):
    detcli.train("smoke", data=few_images, size=64, epochs=1, out="run")
    assert detcli.train(out="run", resume=True, epochs=2).metrics["epochs"] == 2


def test_with_no_config_a_planned_model_is_fine_tuned_at_its_size(few_images):
    settings = [*TINY, "model.context.name=null", "train.centre=true"]
    first = detcli.train(data=few_images, size=96, epochs=1, overrides=settings)
    second = detcli.train(data=few_images, epochs=1, start_from=first.folder)
    assert second.folder.name.startswith("accurate")
    card = detcli.load(second.folder, runtime="torch").card
    assert card.preprocessing.size == 96 and card.config.train.centre
