"""All that a user does with a bundled config, on a tiny model."""

from pathlib import Path

import numpy as np

import detcli
from detcli.config import bundled_configs
from tests.models import hub_models
from tests.models.parts import TINY, TINY_CONTEXT

CONFIGS = list(bundled_configs())
HUB_CONFIGS = {"detr": "detr", "d_fine": "d_fine"}  # each with its family


def journey(config, data, folder, precision):
    """Train, resume, fine-tune, teach, score and predict. Returns the run."""
    if config in HUB_CONFIGS:
        hub_models.save(HUB_CONFIGS[config], folder / "hub")
        model = [f"model.hub={folder / 'hub'}"]
    else:
        model = TINY + TINY_CONTEXT if config == "accurate" else TINY
    chosen = [f"train.precision={precision}"]
    options = {"data": data, "size": 64, "epochs": 1, "overrides": chosen}
    detcli.train(config, out=folder / "run", **options | {"overrides": model + chosen})
    run = detcli.train(folder / "run/config.yaml", resume=True, epochs=2)
    tuned = detcli.train("smoke", start_from=run.folder, out=folder / "tuned", **options)
    student = detcli.train("smoke", teacher=run.folder, out=folder / "student", **options)
    for trained in (run, tuned, student):
        rows = np.genfromtxt(Path(trained.folder, "history.csv"), delimiter=",", names=True)
        assert precision == "fp16" or np.isfinite(rows["loss"]).all()  # fp16 first finds its scale
    score = detcli.evaluate(run.folder, metric="coco-fast", overrides=chosen)
    assert abs(score.ap - run.score.ap) < 0.01
    (found,) = detcli.load(run.folder, runtime="torch", overrides=chosen).predict(
        run.example, score=0
    )
    assert len(found.boxes) and np.isfinite(found.boxes).all()
    return run
