"""Pruning a model, which is a run that starts from it."""

from typing import TYPE_CHECKING

from detcli.api.loading import adjusted, open_model
from detcli.api.options import as_overrides
from detcli.api.scoring import with_data
from detcli.api.training import train
from detcli.config import Overrides, load_config
from detcli.errors import UserError
from detcli.files import PathLike

if TYPE_CHECKING:
    from detcli.engine.outputs import Run

# A pruned backbone has to learn again at once, in all its layers, at the size that it knows.
AFTER_PRUNING = {
    "model.backbone.freeze": 0,
    "train.thaw": 0,
    "data.start_size": 1,
    "train.epochs": "auto",
    "train.teacher": None,
    "data.unlabelled": None,
    "train.device": "auto",
    "train.precision": "auto",
    "train.batch": "auto",
}


def prune(
    model: PathLike | None = None,
    *,
    flops: float = 0.6,
    data: PathLike | None = None,
    images: PathLike | None = None,
    out: PathLike | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    device: str | None = None,
    overrides: Overrides = (),
    started: float | None = None,
) -> "Run":
    """Remove whole channels until a model has the share `flops` of its FLOPs, and fine-tune it.

    The result is a run like any other.
    """
    if not 0 < flops < 1:
        raise UserError(f"--flops is the share to keep, between 0 and 1, such as 0.6; not {flops}.")
    stored, options = open_model(model), as_overrides(overrides, data=data, images=images)
    stored.require_native()
    data_options = {key: value for key, value in options.items() if key.startswith("data.")}
    config = with_data(stored, adjusted(stored.card, None, data_options), options).config
    asked = AFTER_PRUNING | {"train.prune": flops} | options
    config = load_config(None, asked, config)
    return train(
        config,
        out=out,
        epochs=epochs,
        minutes=minutes,
        device=device,
        start_from=stored.name,
        overrides={key: value for key, value in asked.items() if key.startswith("model.")},
        started=started,
    )
