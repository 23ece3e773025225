from dataclasses import replace

import pytest

from detcli.config import flatten, load_config
from detcli.engine.machine import Machine
from detcli.engine.plan import make_plan
from tests.machines.journey import CONFIGS
from tests.models.parts import planned

TOKENS = 17 * 16 * 12  # of the tiny data's images at 256 px


@pytest.mark.parametrize("config", CONFIGS)
def test_a_plan_settles_every_auto_and_says_why(config, tiny_data):
    plan, splits = planned(config, tiny_data)
    left = {key for key, value in flatten(plan.config).items() if value == "auto"}
    per_image, per_machine = (
        {"data.missing_labels"},
        {"train.device", "train.precision", "train.workers"},
    )
    assert left == per_image | per_machine
    asked = {key for key, value in flatten(load_config(config)).items() if value == "auto"}
    assert {choice.key for choice in plan.choices if choice.reason} >= asked - per_image - {
        "train.device"
    }
    again = make_plan(plan.config, splits.train, splits.val, Machine())
    assert flatten(again.config) == flatten(plan.config)


def test_a_request_cannot_be_changed():
    with pytest.raises(AttributeError):
        load_config("yolo_af").model.mirror = True


@pytest.mark.parametrize(
    ("machine", "wanted"),
    [
        ({}, (30, 4, 0, "fp32")),
        ({"cores": 32, "precision": "bf16"}, (30, 8, 2, "bf16")),
        (
            {"device": "cuda", "cores": 16, "local_processes": 4, "precision": "fp16"},
            (100, 16, 3, "fp16"),
        ),
        ({"device": "mps", "cores": 1}, (100, 16, 0, "fp32")),
    ],
)
def test_length_batch_workers_and_precision_follow_the_machine(tiny_data, machine, wanted):
    plan, _ = planned("yolo_af", tiny_data, **machine)
    assert (
        plan.config.train.epochs,
        plan.config.train.batch,
        plan.workers,
        plan.precision,
    ) == wanted


def test_the_hybrids_size_grows_with_the_time_per_image(tiny_data):
    _, (small, val, _) = planned("accurate", tiny_data)
    large = replace(small, sizes=small.sizes * 4, xywh=small.xywh * 4)

    def size(table, core_seconds, config="accurate"):
        asked = load_config(config, {"train.minutes": core_seconds * len(table) / 60})
        return make_plan(asked, table, val, Machine(threads=1)).config.data.size

    assert [size(large, each) for each in (1, 3.5, 100)] == [416, 512, 640]
    assert (size(small, 1), size(small, 1000), size(large, 100, "yolo_af")) == (288, 320, 416)


def test_dfl_reaches_across_a_1280_pixel_frame(tiny_data):
    bins = planned("yolo_af", tiny_data, "data.size=1280")[0].config.model.head["bins"]
    assert (bins - 1) * 32 >= 640 + 16  # the nearest point is half a cell off centre


@pytest.mark.parametrize(
    ("change", "vote_and_mirror"),
    [
        ([], (True, True)),
        (["data.augment.flip=false"], (True, False)),
        (["model.one_to_one=true", "model.nms.type=none"], (False, False)),
        (["train.minutes=0.1"], (True, False)),
        (["train.minutes=0.2"], (True, True)),
    ],
)
def test_voting_and_flip_tta_are_off_where_they_do_not_pay(tiny_data, change, vote_and_mirror):
    model = planned("accurate", tiny_data, *change)[0].config.model
    assert (model.vote, model.mirror) == vote_and_mirror


@pytest.mark.parametrize(
    ("settings", "cell", "cached"),
    [
        ([], 16, True),
        ([f"data.features_gb={0.9 * TOKENS / 1e6}"], 18, True),
        ([f"data.features_gb={0.1 * TOKENS / 1e6}"], 16, False),
        ([f"train.minutes={TOKENS / 6000 / 0.35 * 0.9}"], 18, True),
        ([f"train.minutes={TOKENS / 6000 * 0.2}"], 32, False),
    ],
)
def test_tokens_get_coarser_if_they_then_fit_disk_and_time(tiny_data, settings, cell, cached):
    cost = {"token_bytes": 1000, "token_seconds": 0.01}
    plan, splits = planned("accurate", tiny_data, "data.size=256", *settings, **cost)
    assert (plan.config.model.context.cell, plan.cache_tokens) == (cell, cached)
    slower = Machine(token_bytes=1000, token_seconds=1)
    assert (
        make_plan(plan.config, splits.train, splits.val, slower, resumed=True).config == plan.config
    )
