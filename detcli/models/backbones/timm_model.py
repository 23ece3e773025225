"""A timm model by name, with the weights that timm lists for it."""

import logging
import sys
from typing import Any

import timm

from detcli.errors import UserError, suggest
from detcli.inference.card import Origin
from detcli.models.pretrained import hub_file

logging.getLogger("timm").setLevel(logging.ERROR)
FROM_SCRATCH = "To train from scratch, add --set model.backbone.pretrained=false."


class TimmModel:
    """`key` is the config's name for it, for errors. Only with `download` are weights fetched."""

    def __init__(self, name: str, key: str, download: bool) -> None:
        # A name such as `hf-hub:...` would make a checkpoint fetch from a place that it chooses.
        if ":" in name or not timm.is_model(name):
            hint = suggest(name, timm.list_models())
            hint = hint if hint.startswith("Did") else "timm.list_models() lists the names."
            raise UserError(f"{key}: timm has no model '{name}'. {hint}")
        try:
            self.card: Any = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        except RuntimeError as error:
            raise UserError(f"{key}: {error}") from None
        self.name, self.weights = name, dict[str, Any]()
        self.origin: Origin | None = None
        self.family = vars(
            sys.modules[timm.models.model_entrypoint(name.partition(".")[0]).__module__]
        )
        self.plain_vit = bool({"VisionTransformer", "Eva"} & self.family.keys())
        if download:
            if not self.card.hf_hub_id:
                raise UserError(f"timm has no weights on the hub for '{name}'. {FROM_SCRATCH}")
            file = hub_file(self.card.hf_hub_id, "model.safetensors", FROM_SCRATCH)
            overlay = {"file": file, "custom_load": False}
            self.weights = {"pretrained": True, "pretrained_cfg_overlay": overlay}
            self.origin = Origin(self.card.hf_hub_id, self.card.license or "not stated")

    def create(self, **options: Any) -> Any:
        """The model."""
        return timm.create_model(self.name, **self.weights, **options)
