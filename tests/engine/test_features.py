from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import detcli
from detcli.config import load_config
from detcli.data.checks import automatic_size
from detcli.data.prepare import training_data
from detcli.engine.batches import Batches
from detcli.engine.checkpoint import read_tensors
from detcli.engine.context_cache import cache_context, fit_context
from detcli.engine.group import Group
from detcli.engine.start import settle_config, start_model
from detcli.models.context import Context
from tests.models.parts import TINY, TINY_CONTEXT

SETTINGS = [*TINY, *TINY_CONTEXT, "data.size=128", "train.device=cpu"]


@pytest.mark.parametrize("seed", range(3))
def test_cached_tokens_follow_the_pixels(tiny_data, monkeypatch, seed):
    """With images that show their own coordinates, and tokens that are the colour beneath."""
    steps = "zoom: {low: 0.6, high: 1.5}, mosaic: {after: 0}, flip: {vertical: 0.5}, color: false"
    augment = f"data.augment={{{steps}}}"
    config = load_config(
        "accurate", [*SETTINGS, f"data.path={tiny_data}", augment, "data.size=250"]
    )
    data = training_data(config.data)
    for number, pixels in enumerate(data.train.kept.values()):
        y, x = np.indices(pixels.shape[:2])
        data.train.kept[data.train.table.files[number]] = np.uint8(
            np.dstack([x, y, 0 * x + number])
        )
    detector, card = start_model(config, data)
    monkeypatch.setattr(Context, "tokens", lambda self, images: images[:, 8::16, 8::16].float())
    batches = Batches(data.train, config.data, card.preprocessing, 12, seed, Group())
    batches.tokens = cache_context(detector, card, data, batches.augmentations, Path())
    batch = batches[next(batches.orders(0, 0, lambda step: 0.7))]
    beneath = batch.images[:, 8::16, 8::16].float()
    padding, error = beneath[..., 2] == 114, (batch.tokens - beneath).abs().amax(-1)
    assert (error[~padding] < 2.5).float().mean() > 0.75  # all but the rims of the images
    assert (batch.tokens[padding].abs().amax(-1) == 0).float().mean() > 0.9


def test_each_image_meets_the_vit_once_and_the_score_is_true(tiny_data, monkeypatch, notes):
    calls, tokens = [], Context.tokens
    monkeypatch.setattr(Context, "tokens", lambda self, x: calls.extend(x) or tokens(self, x))
    run = detcli.train("accurate", data=tiny_data, epochs=2, overrides=SETTINGS)
    assert len(calls) == 12 + 5
    assert detcli.evaluate(run.folder).ap == pytest.approx(run.score.ap, abs=1e-3)
    calls.clear()
    detcli.train("accurate", data=tiny_data, epochs=2, overrides=[*SETTINGS, "data.features_gb=0"])
    assert len(calls) == 2 * (12 + 5) and any("at every step" in note for note in notes)


def test_a_cached_run_resumes_to_the_same_weights(tiny_data):
    def train(out, **options):
        return detcli.train(
            "accurate", data=tiny_data, epochs=3, out=out, overrides=SETTINGS, **options
        )

    def interrupt(record):
        if record["epoch"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train("broken", callbacks=[interrupt])
    runs = train("whole"), train("broken", resume=True)
    whole, resumed = (read_tensors(run.folder / "last.safetensors") for run in runs)
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)


def prepared(tiny_data, *settings):
    config = load_config("accurate", [*SETTINGS, f"data.path={tiny_data}", *settings])
    data = training_data(config.data)
    return (*start_model(config, data), data)


def test_dropout_and_mosaic_wait_for_later_epochs(tiny_data):
    detector, card, data = prepared(tiny_data, "data.augment.mosaic.p=1")
    batches = Batches(data.train, card.config.data, card.preprocessing, 12, 0, Group())
    batches.tokens = cache_context(detector, card, data, batches.augmentations, Path())
    for epoch, hidden, pieces in ((0, 0, 1), (4, 1 / 6, 1), (6, 1 / 4, 4), (30, 1 / 2, 4)):
        order = next(batches.orders(epoch, 0, lambda step: 0.7))
        samples = [batches.augmented(row, order) for row in order.rows]
        whole, tokens = batches.tokens.assemble(samples), batches[order].tokens
        kept = tokens.any((1, 2), keepdim=True)
        assert 1 - kept.float().mean() == pytest.approx(hidden, abs=0.04)
        assert tokens.allclose(kept * whole / (1 - hidden), atol=1e-5)
        assert {len(sample.pieces) for sample in samples} == {pieces}


def test_tokens_get_coarser_if_they_then_fit_in_memory(tiny_data):
    detector, card, data = prepared(tiny_data)
    maps = cache_context(detector, card, data, [], Path()).maps
    needed = maps.nbytes / 1e9
    for room, cached in ((needed / 100, False), (needed * 0.8, True)):
        card.config.data.features_gb = room
        fit_context(detector, card, data)
        assert (card.config.model.context.cell > 16) == cached
        assert (cache_context(detector, card, data, [], Path()) is not None) == cached


def test_the_size_grows_with_the_time_per_image(tiny_data):
    small = prepared(tiny_data)[2].train.table
    table = replace(small, sizes=small.sizes * 4, xywh=small.xywh * 4)
    seconds = [0, 1, 3.5, 100]
    assert [automatic_size(table, each * len(table)) for each in seconds] == [416, 416, 512, 640]
    assert automatic_size(small, 1e6) == 1.25 * automatic_size(small)


@pytest.mark.parametrize(("work", "mirror"), [(0, True), (10, False), (20, True)])
def test_a_short_run_does_without_the_mirror(tiny_data, work, mirror):
    config = load_config("accurate", [*SETTINGS, f"data.path={tiny_data}"])
    settle_config(config, training_data(config.data), torch.device("cpu"), work)
    assert config.model.mirror == mirror
