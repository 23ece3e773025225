"""Any timm model as a source of feature maps, asked for by stride."""

import contextlib
import logging
import sys
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

from detcli.config import BackboneConfig
from detcli.errors import UserError, suggest
from detcli.inference.card import Origin
from detcli.models.folding import fold_all, graph_uses
from detcli.models.pretrained import hub_file
from detcli.models.vit import SimplePyramid, to_patches

logging.getLogger("timm").setLevel(logging.ERROR)
FROM_SCRATCH = "To train from scratch, add --set model.backbone.pretrained=false."


class Backbone(nn.Module):
    """Maps images (B, H, W, 3) uint8 RGB to feature maps (B, `channels[i]`, H / s, W / s), one for
    each s in `strides`: those from `finest` up that the model has."""

    mean: Tensor
    std: Tensor

    def __init__(self, config: BackboneConfig, finest: int, coarsest: int, download: bool) -> None:
        super().__init__()
        self.name, self.pretrained = config.name, config.pretrained
        self.held = False  # whether the pretrained layers sit this step out
        card = _pretrained_card(config.name)
        self.origin = None
        options: dict[str, Any] = {}
        if config.pretrained and download:
            if not card.hf_hub_id:
                raise UserError(f"timm has no weights on the hub for '{self.name}'. {FROM_SCRATCH}")
            file = hub_file(card.hf_hub_id, "model.safetensors", FROM_SCRATCH)
            options = {
                "pretrained": True,
                "pretrained_cfg_overlay": {"file": file, "custom_load": False},
            }
            self.origin = Origin(card.hf_hub_id, card.license or "not stated")
        self.register_buffer("mean", 255 * torch.tensor(card.mean))
        self.register_buffer("std", 255 * torch.tensor(card.std))
        try:
            self.body, self.patch = _feature_model(config.name, options)
            with torch.enable_grad():
                self._probe(finest, coarsest, config.freeze if config.pretrained else 0)
        except (RuntimeError, AssertionError, TypeError) as error:
            raise UserError(
                f"model.backbone: '{self.name}' gives no maps at a free image size: {error}"
            ) from None

    def forward(self, images: Tensor) -> list[Tensor]:
        with torch.no_grad() if self.held else contextlib.nullcontext():
            maps = self._all_maps(images)
        return self.pyramid(maps[-1]) if self.patch else [maps[index] for index in self.indices]

    def train(self, mode: bool = True) -> Self:
        """Pretrained batch norms keep their statistics: a few images would give far worse ones."""
        super().train(mode)
        if self.pretrained:
            self.body.eval()
        return self

    def _all_maps(self, images: Tensor) -> Sequence[Tensor]:
        # Permuting (B, H, W, 3) gives channels_last without a copy.
        inputs = images.float().sub_(self.mean).div_(self.std).permute(0, 3, 1, 2)
        maps = self.body(to_patches(inputs, self.patch) if self.patch else inputs)
        if getattr(self.body, "output_fmt", "NCHW") == "NHWC":
            return [level.permute(0, 3, 1, 2) for level in maps]
        return list(maps)

    def _probe(self, finest: int, coarsest: int, freeze: int) -> None:
        """Learn the strides and widths from one small image, and which layers feed which map."""
        side = 128
        image = torch.zeros(1, side, side, 3, dtype=torch.uint8)
        fold_all(self.body.eval(), lambda: self._all_maps(image))
        maps = self._all_maps(image)
        by_stride = {side / level.shape[-1]: index for index, level in enumerate(maps)}
        wanted = [stride for stride in (4, 8, 16, 32) if finest <= stride <= coarsest]
        self.strides = wanted if self.patch else list(takewhile(by_stride.__contains__, wanted))
        if not self.strides:
            have = ", ".join(f"{stride:g}" for stride in by_stride)
            raise UserError(
                f"model.backbone: '{self.name}' has maps at strides {have}, not {finest}."
            )
        self.indices = [-1] if self.patch else [by_stride[stride] for stride in self.strides]
        self.channels = [maps[index].shape[1] for index in self.indices]
        if self.patch:
            self.pyramid = SimplePyramid(self.channels[0], self.strides)
            self.channels = self.pyramid.channels
        used = _feeding([maps[index] for index in self.indices])
        fixed = _feeding([maps[index] for stride, index in by_stride.items() if stride <= freeze])
        for parameter in self.body.parameters():
            parameter.requires_grad_(parameter in used and parameter not in fixed)
        self.train()


def _pretrained_card(name: str) -> Any:
    # A name such as `hf-hub:...` would make a checkpoint fetch from a place that it chooses.
    if ":" in name or not timm.is_model(name):
        hint = suggest(name, timm.list_models())
        hint = hint if hint.startswith("Did") else "timm.list_models() lists the names."
        raise UserError(f"model.backbone.name: timm has no model '{name}'. {hint}")
    try:
        return timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    except RuntimeError as error:
        raise UserError(f"model.backbone.name: {error}") from None


def _feature_model(name: str, options: dict[str, Any]) -> tuple[nn.Module, int | None]:
    """The model, made to take any image size; and its patch size if it is a plain ViT."""
    family = sys.modules[timm.models.model_entrypoint(name.partition(".")[0]).__module__]
    if {"VisionTransformer", "Eva"} & vars(family).keys():
        body: Any = timm.create_model(
            name, features_only=True, out_indices=(-1,), dynamic_img_size=True, **options
        )
        return body, body.feature_info.reduction()[-1]
    if "SwinTransformer" in vars(family):
        options = {**options, "strict_img_size": False}
    return timm.create_model(name, features_only=True, **options), None


def _feeding(maps: Sequence[Tensor]) -> set[Tensor]:
    """The parameters that these maps depend on, read off the autograd graph."""
    return {node.variable for node in graph_uses(maps) if hasattr(node, "variable")}
