"""Centred steps for convolutions whose batch norm keeps its statistics.

A layer's inputs have a large mean, so a step on its weights mostly shifts its outputs. A batch norm
in training removes that shift. A fixed one passes it on, which damages the pretrained features.
So the gradient is taken as if the inputs had a mean of zero, and the norm's mean follows the step.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from detcli.models.batch import Batch
from detcli.models.detector import Detector

FEW = 4  # images that the means are taken on
NORM_RATE = 5  # now only its norm can shift a layer, so that learns this many times as fast


def input_means(model: Detector, batch: Batch) -> dict[str, list[float]]:
    """Each input channel's mean, for every convolution that learns before a fixed norm."""
    means, hooks = {}, []
    for name, layer in model.named_modules():
        norms = getattr(layer, "follower", ())
        if norms and not norms[0].training and norms[0].bias.requires_grad:

            def record(_: Any, inputs: tuple[Tensor, ...], name: str = name) -> None:
                means[name] = inputs[0].float().mean((0, 2, 3)).tolist()

            hooks.append(layer.register_forward_pre_hook(record))
    with torch.no_grad():
        model.eval().feature_map(batch.images[:FEW])
    model.train()
    for hook in hooks:
        hook.remove()
    return means


class Centring:
    """Centres the steps of a model's layers that have `means`, by name, of their inputs (C,)."""

    def __init__(self, model: Detector, means: dict[str, Tensor]) -> None:
        self.means, self.layers = means, list[tuple[Any, Any, Tensor]]()
        for name, mean in means.items():
            layer: Any = model.get_submodule(name)
            by_output = mean.view(layer.groups, -1, 1, 1).to(model.device)
            by_output = by_output.repeat_interleave(len(layer.weight) // layer.groups, 0)
            self.layers.append((layer, layer.follower[0], by_output))

    @torch.no_grad()
    def centre_gradients(self) -> None:
        """Take the inputs' means out of the weights' gradients."""
        for layer, norm, mean in self.layers:
            if layer.weight.grad is not None:
                of_outputs = norm.bias.grad * norm.weight * (norm.running_var + norm.eps).rsqrt()
                layer.weight.grad.addcmul_(of_outputs.view(-1, 1, 1, 1), mean, value=-1)

    @contextmanager
    def keeping_means(self) -> Iterator[None]:
        """Around a step: moves each norm's mean by what the step adds to its layer's outputs."""
        self._shift_norms(-1)
        yield
        self._shift_norms(1)

    @torch.no_grad()
    def _shift_norms(self, sign: int) -> None:
        for layer, norm, mean in self.layers:
            if layer.weight.grad is not None:
                norm.running_mean.add_((layer.weight * mean).sum((1, 2, 3)), alpha=sign)
