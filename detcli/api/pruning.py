"""Pruning a model, which is a run that starts from it."""

from typing import TYPE_CHECKING, Any

from detcli.api.loading import named_model
from detcli.api.options import as_overrides
from detcli.api.training import train
from detcli.config import Overrides, load_config
from detcli.data.read import Paths
from detcli.errors import UserError
from detcli.files import PathLike

if TYPE_CHECKING:
    from detcli.engine.outputs import Run

# A pruned backbone has to learn again at once, in all its layers, at the size that it knows.
AFTER_PRUNING = {
    "model.backbone.freeze": 0,
    "model.backbone.freeze_large_kernels": False,
    "train.thaw": 0,
    "data.start_size": 1,
    "train.epochs": "auto",
    "train.budget_ms": None,
    "train.teacher": None,
    "data.unlabelled": None,
    "train.batch": "auto",
}


def prune(
    model: PathLike | None = None,
    *,
    flops: float = 0.6,
    data: Paths | None = None,
    images: PathLike | None = None,
    overrides: Overrides = (),
    **options: Any,
) -> "Run":
    """Remove whole channels until a model has the share `flops` of its FLOPs, and fine-tune it.

    The result is a run like any other. The `options` are those of `train`.
    """
    if not 0 < flops < 1:
        raise UserError(f"--flops is the share to keep, between 0 and 1, such as 0.6; not {flops}.")
    parent, asked = named_model(model), as_overrides(overrides, data=data, images=images)
    parent.require_native()
    own = parent.configured({key: value for key, value in asked.items() if key.startswith("data.")})
    asked = AFTER_PRUNING | {"train.prune": flops} | asked
    config = load_config(None, asked, own.card.config)
    parts = {key: value for key, value in asked.items() if key.startswith("model.")}
    return train(config, start_from=parent.name, overrides=parts, **options)
