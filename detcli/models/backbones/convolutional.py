"""A convolutional backbone: any timm model that has its own maps at several strides."""

from itertools import takewhile
from typing import Any

import timm
from torch import Tensor

from detcli.config import BackboneConfig
from detcli.errors import UserError
from detcli.models.backbones.base import PROBE, TimmBackbone
from detcli.models.backbones.timm_model import TimmModel


class ConvBackbone(TimmBackbone):
    """Gives as many of the `strides` as the model has. `truncate` drops the layers past them."""

    prunable = True

    def __init__(
        self, source: TimmModel, config: BackboneConfig, strides: list[int], truncate: bool
    ) -> None:
        options: dict[str, Any] = {"features_only": True}
        if "SwinTransformer" in source.family:
            options["strict_img_size"] = False
        if truncate:
            whole: Any = timm.create_model(source.name, features_only=True)
            count = sum(
                stride <= max(strides, default=0) for stride in whole.feature_info.reduction()
            )
            options |= {"feature_cls": "getter", "out_indices": list(range(count))}
        super().__init__(source, config, source.create(**options))
        maps = self.probe()
        by_stride = {PROBE / level.shape[-1]: index for index, level in enumerate(maps)}
        self.strides = list(takewhile(by_stride.__contains__, strides))
        if not self.strides:
            have = ", ".join(f"{stride:g}" for stride in by_stride)
            raise UserError(f"model.neck.levels: '{source.name}' has maps at strides {have} only.")
        self.indices = [by_stride[stride] for stride in self.strides]
        self.channels = [maps[index].shape[1] for index in self.indices]
        self.freeze(maps, used=[maps[index] for index in self.indices])

    def forward(self, images: Tensor, tokens: Tensor | None = None) -> list[Tensor]:
        maps = self.body_maps(images)
        return [maps[index] for index in self.indices]
