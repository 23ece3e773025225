import itertools
from dataclasses import replace

import numpy as np
import pytest

from detcli.config import flatten, load_config
from detcli.data.table import BOX_COLUMNS
from detcli.engine.machine import Machine
from detcli.engine.plan import make_plan
from detcli.errors import UserError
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
    settings = ["data.size=256", "model.context.optional=false", *settings]
    plan, splits = planned("accurate", tiny_data, *settings, **cost)
    assert (plan.config.model.context.cell, plan.cache_tokens) == (cell, cached)
    slower = Machine(token_bytes=1000, token_seconds=1)
    assert (
        make_plan(plan.config, splits.train, splits.val, slower, resumed=True).config == plan.config
    )


def plan_for(splits, *settings, config="accurate", **machine):
    asked = load_config(config, settings)
    return make_plan(asked, splits.train, splits.val, Machine(**machine))


@pytest.fixture(scope="module")
def photos(tiny_data):
    """The tiny data, as if its images had 3,000 pixels."""
    splits = planned("accurate", tiny_data)[1]
    train, val = (replace(t, sizes=t.sizes * 12, xywh=t.xywh * 12) for t in splits[:2])
    return splits._replace(train=train, val=val)


@pytest.fixture(scope="module")
def tiny(photos):
    """The photos, with objects of 48 pixels."""
    xywh = photos.train.xywh * [1, 1, 0, 0] + [0, 0, 48, 48]
    return photos._replace(train=replace(photos.train, xywh=xywh))


def test_tiny_objects_get_large_images_crops_and_no_vit(photos, tiny):
    config = plan_for(tiny).config
    assert (config.data.size, config.data.crop, config.model.context.name) == (1536, 128, None)
    assert config.data.augment["mosaic"]["p"] == 0 and config.train.thaw < 2500
    assert plan_for(tiny, device="cuda").config.data.crop == 384
    assert 640 < plan_for(tiny, "train.minutes=0.2").config.data.size < 1536  # val must fit
    assert plan_for(tiny, "train.thaw=7").config.train.thaw == 7
    assert plan_for(tiny, "data.crop=0").config.data.size == 640
    for fixed in ("model.context.optional=false", "train.start_from=earlier"):
        assert plan_for(tiny, fixed).config.model.context.name is not None
    usual = plan_for(photos).config
    assert usual.data.crop == 0 and usual.model.context.name is not None


def test_the_backbone_is_as_deep_as_tiny_objects_need(photos, tiny):
    def deepest(splits, *settings):
        return plan_for(splits, *settings).config.model.backbone.deepest

    assert [deepest(tiny, f"data.size={size}") for size in (1536, 3072)] == [8, 16]
    mixed = tiny.train.xywh.copy()
    mixed[::5, 2:] = 600
    assert deepest(tiny._replace(train=replace(tiny.train, xywh=mixed))) == 32
    assert deepest(tiny, "model.backbone.deepest=16") == 16
    assert deepest(tiny, "model.backbone.name=resnet18") == 32
    assert deepest(tiny, "train.start_from=earlier") == deepest(photos) == 32


def test_the_vit_is_left_out_if_there_is_no_time_for_it(photos):
    cost = {"token_bytes": 1000, "token_seconds": 0.01}
    names = [
        plan_for(photos, f"train.minutes={minutes}", **cost).config.model.context.name
        for minutes in (0.2, 5)
    ]
    assert names == [None, "vit_small_patch14_dinov2"]


def made_up_latency(config):
    model, area = config.model, (config.data.size / 416) ** 2
    vit = 0 if model.context.name is None else 200 * area * (16 / model.context.cell) ** 2
    refiner = model.refiner.passes * (16 if model.refiner.peaks else model.refiner.boxes) / 20
    return vit + (10 * area + refiner * model.refine) * (2 if model.mirror else 1)


@pytest.mark.parametrize(
    ("budget", "mirror", "passes", "cell", "size"),
    [
        (300, True, 2, 16, 416),
        (250, False, 2, 16, 416),
        (100, False, 1, 26, 416),
        (20, False, 1, None, 416),
        (7, False, 1, None, 288),
    ],
)
def test_a_budget_gives_up_the_least_that_it_must(photos, budget, mirror, passes, cell, size):
    timed = []

    def latency(config):
        timed.append(config)
        return made_up_latency(config)

    config = plan_for(photos, f"train.budget_ms={budget}", latency=latency).config
    model = config.model
    found = (model.mirror, model.refiner.passes, model.context.name and model.context.cell)
    assert (*found, config.data.size) == (mirror, passes, cell, size)
    assert made_up_latency(config) <= budget and len(timed) <= 6


@pytest.mark.parametrize("busy", range(4))
def test_one_slow_timing_does_not_shrink_the_model(photos, busy):
    timings = itertools.count()

    def latency(config):
        return made_up_latency(config) * (3 if next(timings) == busy else 1)

    assert plan_for(photos, "train.budget_ms=7", latency=latency).config.data.size == 288


def test_bins_and_depth_follow_the_size_that_a_budget_leaves(tiny):
    larger = tiny._replace(train=replace(tiny.train, xywh=tiny.train.xywh * [1, 1, 1, 3]))
    free, bound = (
        plan_for(larger, f"train.budget_ms={budget}", latency=made_up_latency).config
        for budget in (1000, 30)
    )
    assert (free.data.size, free.model.head["bins"], free.model.backbone.deepest) == (1536, 26, 16)
    assert (bound.data.size, bound.model.head["bins"], bound.model.backbone.deepest) == (672, 16, 8)
    assert bound.train.centre and bound.model.backbone.freeze == 0
    assert free.model.refine and not bound.model.refine


@pytest.mark.parametrize(("counts", "refine"), [([3], True), ([5, 5, 90], True), ([40], False)])
def test_a_budget_keeps_the_refiner_unless_most_images_are_crowded(photos, counts, refine):
    table = photos.train
    image = np.repeat(np.arange(len(table)), np.resize(counts, len(table)))
    copies = {key: getattr(table, key)[np.zeros_like(image)] for key in BOX_COLUMNS}
    splits = photos._replace(train=replace(table, **copies | {"image": image}))
    model = plan_for(splits, "train.budget_ms=20", latency=made_up_latency).config.model
    assert model.refine == model.refiner.peaks == refine and model.vote != refine


def test_a_budget_that_cannot_be_met_is_refused_with_one_that_can(photos):
    for settings, least in (([], 2), (["data.size=416"], 12)):
        with pytest.raises(UserError, match=f"machine is {least} ms"):
            plan_for(photos, "train.budget_ms=1", *settings, latency=made_up_latency)
        plan = plan_for(photos, f"train.budget_ms={least}", *settings, latency=made_up_latency)
        assert made_up_latency(plan.config) <= least
