"""What all hub models share: pixels in, and boxes out."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import box_convert

from detcli.config import NmsConfig
from detcli.inference.card import HubNetwork
from detcli.models.detector import Detector
from detcli.models.hub.families import FAMILIES
from detcli.models.hub.precision import MixedPart, mix


class HubDetector(Detector):
    """A transformers `network`. Subclasses give `outputs`."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: Any, description: HubNetwork, nms: NmsConfig) -> None:
        super().__init__(nms)
        self.network = network
        self.register_buffer("mean", 255 * torch.tensor(description.mean))
        self.register_buffer("std", 255 * torch.tensor(description.std))
        for name in FAMILIES[network.config.model_type].mixed:
            mix(network.get_submodule(name))

    @property
    def precision(self) -> torch.dtype:
        """That of the family's mixed parts. The rest of the network runs in float32."""
        return self._precision

    @precision.setter
    def precision(self, precision: torch.dtype) -> None:
        self._precision = precision
        for module in self.modules():
            if isinstance(module, MixedPart):
                module.precision = precision

    def outputs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Centre-and-size boxes (B, Q, 4) as shares of the input, and scores (B, Q, C)."""
        raise NotImplementedError

    def inputs(self, images: Tensor) -> Tensor:
        """(B, 3, H, W) normalised, from (B, H, W, 3) uint8."""
        return images.float().sub_(self.mean).div_(self.std).permute(0, 3, 1, 2)

    def scored_boxes(self, images: Tensor, tokens: Tensor | None = None) -> tuple[Tensor, Tensor]:
        boxes, scores = self.outputs(self.inputs(images))
        return box_convert(boxes, "cxcywh", "xyxy") * input_sides(images), scores

    def feature_map(self, images: Tensor) -> Tensor:
        """The output of the last convolution that has a cell per 32 pixels, or more."""
        last: list[Tensor] = []

        def keep(layer: object, inputs: object, output: Tensor) -> None:
            if output.shape[2] >= images.shape[1] // 32:
                last[:] = [output]

        layers = (layer for layer in self.modules() if isinstance(layer, nn.Conv2d))
        hooks = [layer.register_forward_hook(keep) for layer in layers]
        self.scored_boxes(images)
        for hook in hooks:
            hook.remove()
        return last[0].float().permute(0, 2, 3, 1)


def input_sides(images: Tensor) -> Tensor:
    """(4,) the width and height of images (B, H, W, 3), twice."""
    shape = torch._shape_as_tensor(images)  # which a trace does not take for a constant
    return shape[[2, 1, 2, 1]].to(images.device)


def best_class_only(scores: Tensor) -> Tensor:
    """Scores (..., C) with all but each row's highest at 0, as such models are read."""
    values, labels = scores.max(-1, keepdim=True)
    return torch.zeros_like(scores).scatter_(-1, labels, values)
