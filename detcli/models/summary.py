"""What a detector is made of, and what it costs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from detcli.config import ModelConfig
from detcli.models.build import build_detector, resolve_model
from detcli.models.detector import Detector
from detcli.models.heads.base import DenseHead
from detcli.models.wrappers import for_inference


@dataclass(frozen=True)
class Summary:
    """A model on a square image. A multiply-add counts as two FLOPs."""

    model: ModelConfig
    size: int
    classes: int
    parameters: dict[str, int]  # by part
    trained: int
    flops: int
    candidates: dict[int, int]  # by stride

    def parts(self) -> Iterator[tuple[str, str, dict[str, Any]]]:
        """Each part's name, type and options."""
        specs = msgspec.to_builtins(self.model)
        if self.model.context.name is not None:
            specs["backbone"]["context"] = self.model.context.name
        specs |= {"one_to_one_head": specs["head"], "refiner": {"type": "sides"}}
        specs |= {"class loss": specs["loss"]["class"], "box loss": specs["loss"]["box"]}
        for name in (*self.parameters, "assigner", "class loss", "box loss", "nms"):
            (_, kind), *options = specs[name].items()
            yield name, kind, dict(options)


def count_flops(detector: Detector, images: Tensor) -> int:
    """The FLOPs from images (B, H, W, 3) to candidates."""
    with FlopCounterMode(display=False) as counter:  # with gradients on, attention is not fused
        detector.candidates(images, 1.0)
    return counter.get_total_flops()


def summarise(config: ModelConfig, classes: int, size: int) -> Summary:
    """Build the model without weights, and run one blank image through it."""
    config = resolve_model(config)
    detector = build_detector(config, classes).eval()
    size += -size % detector.multiple
    images = torch.zeros(1, size, size, 3, dtype=torch.uint8)
    head, per_cell = detector.head, 1
    if isinstance(head, DenseHead):
        per_cell = head.per_cell
    elif "ratios" in config.head:
        per_cell = len(config.head["ratios"])
    maps = detector.features(images)
    return Summary(
        model=config,
        size=size,
        classes=classes,
        parameters={
            n: sum(p.numel() for p in part.parameters()) for n, part in detector.named_children()
        },
        trained=sum(p.numel() for p in detector.parameters() if p.requires_grad),
        flops=count_flops(for_inference(detector, config), images),
        candidates={
            s: per_cell * level[0, 0].numel() for s, level in zip(detector.neck.strides, maps)
        },
    )
