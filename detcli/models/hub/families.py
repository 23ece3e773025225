"""The kinds of hub model that detcli runs, and what differs between them."""

from typing import Any, NamedTuple

import timm
import transformers

from detcli.errors import UserError

transformers.logging.set_verbosity(transformers.logging.CRITICAL)


class Family(NamedTuple):
    """`threshold` is the lowest score that `predict` shows."""

    network: str  # transformers' class
    threshold: float
    mixed: tuple[str, ...]  # the modules that may run in 16 bits, as they yield no coordinates
    takes_text: bool = False


_ENCODERS = ("model.backbone", "model.encoder")
FAMILIES = {
    "detr": Family("DetrForObjectDetection", 0.7, _ENCODERS),
    "rt_detr": Family("RTDetrForObjectDetection", 0.5, _ENCODERS),
    "rt_detr_v2": Family("RTDetrV2ForObjectDetection", 0.5, _ENCODERS),
    "d_fine": Family("DFineForObjectDetection", 0.5, _ENCODERS),
    "rf_detr": Family("RfDetrForObjectDetection", 0.5, ("model.backbone",)),
    "owlvit": Family("OwlViTForObjectDetection", 0.1, ("owlvit.vision_model",), takes_text=True),
    "owlv2": Family("Owlv2ForObjectDetection", 0.2, ("owlv2.vision_model",), takes_text=True),
    "grounding-dino": Family(
        "GroundingDinoForObjectDetection",
        0.35,
        ("model.backbone.conv_encoder", "model.text_backbone"),  # its encoder is deformable
        takes_text=True,
    ),
}
# Through these, a config could name code or kernels to fetch, or other files to load.
_UNSAFE = ("auto_map", "implementation", "quantization", "transformers_weights", "custom_pipelines")


def family_of(config: dict[str, Any], name: object) -> Family:
    """The family of a transformers config."""
    if (kind := str(config.get("model_type"))) not in FAMILIES:
        raise UserError(
            f"{name} is a '{kind}' model. detcli runs these detectors: {', '.join(FAMILIES)}."
        )
    return FAMILIES[kind]


def side_multiple(config: Any) -> int:
    """What the sides of a network's input must be a multiple of, given transformers' config."""
    if config.model_type == "rf_detr":  # its windows of patches must tile the image
        return config.backbone_config.patch_size * config.backbone_config.num_windows
    if config.model_type.startswith("owl"):
        return config.vision_config.patch_size
    return 1 if config.model_type in ("detr", "grounding-dino") else 32


def network_class(config: dict[str, Any], name: object) -> tuple[Any, Any]:
    """transformers' class for a config, and the config as its own type, made safe."""
    kind = getattr(transformers, family_of(config, name).network)
    safe = _safe(config, name) | {"disable_custom_kernels": True}
    try:
        return kind, kind.config_class.from_dict(safe)
    except Exception as error:  # transformers validates with errors of many kinds
        raise UserError(f"{name}: transformers refuses its config: {error}") from None


def _safe(config: dict[str, Any], name: object) -> dict[str, Any]:
    safe = {
        key: _safe(value, name) if isinstance(value, dict) and "label" not in key else value
        for key, value in config.items()
        if not any(word in key for word in _UNSAFE)
    }
    if safe.get("backbone_config"):
        safe.pop("backbone", None)
    elif (backbone := str(safe.get("backbone") or "")) and (
        ":" in backbone or not timm.is_model(backbone)
    ):
        raise UserError(f"{name}: its backbone '{backbone}' would be fetched from elsewhere.")
    return safe
