from pathlib import Path

import numpy as np
import pytest
import torch

import detcli
from detcli.engine import outputs
from detcli.engine.batches import Batches
from detcli.engine.feature_cache import FeatureCache
from detcli.engine.group import Group
from detcli.engine.latency import Latency
from detcli.models.backbones.hybrid import FrozenViT
from detcli.models.checkpoint import read_tensors
from tests.models.parts import TINY, TINY_CONTEXT, training_images

SETTINGS = [*TINY, *TINY_CONTEXT, "data.size=128", "train.device=cpu"]


@pytest.mark.parametrize("seed", range(3))
def test_cached_tokens_follow_the_pixels(tiny_data, seed):
    """With images that show their own coordinates, and tokens that are the colour beneath."""
    steps = "zoom: {low: 0.6, high: 1.5}, mosaic: {after: 0}, flip: {vertical: 0.5}, color: false"
    augment = f"data.augment={{{steps}}}"
    card, images = training_images(
        "accurate", tiny_data, *SETTINGS, augment, "data.size=250", f"train.seed={seed}"
    )
    for number, (file, pixels) in enumerate(images.kept.items()):
        y, x = np.indices(pixels.shape[:2])
        images.kept[file] = np.uint8(np.dstack([x, y, 0 * x + number]))
    cache = FeatureCache(Path(), 16).fill(lambda v: v[:, 8::16, 8::16], card.preprocessing, images)
    batches = Batches(images, card, 12, Group(), cache)
    batch = batches[next(batches.orders(0, lambda step: 0.7))]
    beneath = batch.images[:, 8::16, 8::16].float()
    padding, error = beneath[..., 2] == 114, (batch.tokens - beneath).abs().amax(-1)
    assert (error[~padding] < 2.5).float().mean() > 0.75  # all but the rims of the images
    assert (batch.tokens[padding].abs().amax(-1) == 0).float().mean() > 0.9


def test_each_image_meets_the_vit_once_and_the_score_is_true(tiny_data, monkeypatch, notes):
    calls, tokens = [], FrozenViT.forward
    monkeypatch.setattr(outputs, "measure_latency", lambda *_: Latency(1, "torch"))
    monkeypatch.setattr(FrozenViT, "forward", lambda self, x: calls.extend(x) or tokens(self, x))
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


def test_dropout_and_mosaic_wait_for_later_epochs(tiny_data):
    card, images = training_images("accurate", tiny_data, *SETTINGS, "data.augment.mosaic.p=1")
    caches = [FeatureCache(Path(), 16, dropout) for dropout in (0, 0.5)]
    for cache in caches:
        cache.fill(
            lambda v: 1 + v[:, ::16, ::16].repeat(1, 1, 1, 40) / 255, card.preprocessing, images
        )
    plain, batches = (Batches(images, card, 12, Group(), cache) for cache in caches)
    for epoch, hidden, pieces in ((0, 0, 1), (4, 1 / 6, 1), (6, 1 / 4, 4), (30, 1 / 2, 4)):
        order = next(batches.orders(epoch * batches.steps, lambda step: 0.7))
        whole, tokens = plain[order].tokens, batches[order].tokens
        kept = tokens.any((1, 2), keepdim=True)
        assert 1 - kept.float().mean() == pytest.approx(hidden, abs=0.04)
        assert tokens.allclose(kept * whole / (1 - hidden), atol=1e-5)
        assert {len(batches.augmented(row, order).pieces) for row in order.rows} == {pieces}


def test_a_cache_stops_at_its_limits_and_leaves_no_file(tiny_data):
    card, images = training_images("smoke", tiny_data)
    for limit, count in (({}, 12), ({"gigabytes": 1e-9}, 1), ({"seconds": -1}, 1)):
        cache = FeatureCache(Path(), 8).fill(lambda v: v, card.preprocessing, images, **limit)
        assert len(cache.maps) == count and not list(Path().iterdir())
