"""Folding a batch norm into the convolution before it, whenever its statistics are fixed.

On a CPU, a separate pass over the activations costs half as much as a light network's
convolutions. The fold is redone at each call from the same parameters, so it trains, and
checkpoints do not show it.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from timm.layers import BatchNormAct2d
from torch import Tensor, nn


class _FoldingConv(nn.Conv2d):
    follower: tuple[Any]  # in a tuple, so that it is not registered as a child too

    def forward(self, features: Tensor) -> Tensor:
        (norm,) = self.follower
        if norm.training:
            return super().forward(features)
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        mean = norm.running_mean if self.bias is None else norm.running_mean - self.bias
        weight = self.weight * scale.view(-1, 1, 1, 1)
        return self._conv_forward(features, weight, norm.bias - mean * scale)


class _FoldedNorm(nn.BatchNorm2d):
    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features) if self.training else features


class _FoldedNormAct(BatchNormAct2d):
    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features) if self.training else self.act(self.drop(features))


_FOLDED: dict[type, type] = {nn.BatchNorm2d: _FoldedNorm, BatchNormAct2d: _FoldedNormAct}


def fold(conv: nn.Module, norm: nn.Module) -> None:
    """Join a convolution to the batch norm that alone takes its output."""
    conv.__class__, norm.__class__ = _FoldingConv, _FOLDED[type(norm)]
    conv.follower = (norm,)  # type: ignore[assignment]


def fold_all(model: nn.Module, run: Callable[[], Sequence[Tensor]]) -> None:
    """Fold every such pair that one `run` of the model, with gradients, reveals."""
    makers, takers, calls = {}, [], Counter[nn.Module]()

    def watch(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        calls[module] += 1
        if type(module) is nn.Conv2d:
            makers[output.grad_fn] = module
        elif module.weight is not None and module.running_mean is not None:
            takers.append((inputs[0].grad_fn, module))

    watched = [module for module in model.modules() if type(module) in (nn.Conv2d, *_FOLDED)]
    hooks = [module.register_forward_hook(watch) for module in watched]
    uses = graph_uses(run())
    for hook in hooks:
        hook.remove()
    for node, norm in takers:
        if node in makers and uses[node] == calls[norm] == calls[makers[node]] == 1:
            fold(makers[node], norm)


def graph_uses(outputs: Sequence[Tensor]) -> Counter[Any]:
    """How often each node of the autograd graph behind `outputs` is used."""
    pending, uses = [output.grad_fn for output in outputs], Counter[Any]()
    while pending:
        if (node := pending.pop()) is not None:
            uses[node] += 1
            if uses[node] == 1:
                pending += [parent for parent, _ in node.next_functions]
    return uses
