import pytest
import torch

import detcli
from detcli.engine.pruning import adjust_norms, rebase
from detcli.errors import UserError
from detcli.models.folding import unfolded
from detcli.models.summary import count_flops
from detcli.sources import open_model
from tests.models.parts import TINY, TINY_CONTEXT


def flops(run):
    return count_flops(open_model(run).detector(), torch.zeros(1, 192, 192, 3, dtype=torch.uint8))


def test_a_pruned_run_is_smaller_and_works_like_any_other(smoke_run, tiny_data):
    run = detcli.prune(smoke_run.folder, flops=0.85, data=tiny_data, epochs=2)
    assert 0.7 < flops(run.folder) / flops(smoke_run.folder) <= 0.85
    assert run.score.ap > 0.1
    assert detcli.evaluate(run.folder).ap == pytest.approx(run.score.ap, abs=1e-3)
    assert detcli.export(run.folder).compared
    renamed = ["data.rename.star=null"]
    tuned = detcli.train(
        "smoke", data=tiny_data, epochs=1, start_from=run.folder, overrides=renamed
    )
    assert flops(tuned.folder) < flops(run.folder)


def test_rebasing_the_batch_norms_changes_no_output(smoke_run):
    detector = open_model(smoke_run.folder).detector()
    images, others = torch.randint(256, (2, 4, 64, 64, 3), dtype=torch.uint8)
    before = detector.features(others)
    with unfolded(detector):
        adjust_norms(detector, images, rebase)
    assert all(map(lambda a, b: a.allclose(b, atol=1e-3), before, detector.features(others)))


def test_what_cannot_be_pruned_is_refused(smoke_run, tiny_data):
    with pytest.raises(UserError, match="share to keep"):
        detcli.prune(smoke_run.folder, flops=60)
    with pytest.raises(UserError, match="cannot get below"):
        detcli.prune(smoke_run.folder, flops=0.01, data=tiny_data, overrides=["data.size=64"])
    run = detcli.train("accurate", data=tiny_data, epochs=1, size=64, overrides=TINY + TINY_CONTEXT)
    with pytest.raises(UserError, match="transformer"):
        detcli.prune(run.folder)
