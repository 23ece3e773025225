"""Folding a batch norm into the convolution before it, whenever its statistics are fixed.

On a CPU, a separate pass over the activations costs half as much as a light network's
convolutions. The fold is redone at each call from the same parameters, so it trains, and
checkpoints do not show it.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from detcli.models.depthwise import Conv

Model = TypeVar("Model", bound=nn.Module)


class _FoldingConv(Conv):
    follower: tuple[Any]  # in a tuple, so that it is not registered as a child too

    def forward(self, features: Tensor) -> Tensor:
        if self.follower[0].training:
            return super().forward(features)
        return self._conv_forward(features, *self.folded())

    def folded(self) -> tuple[Tensor, Tensor]:
        (norm,) = self.follower
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        mean = norm.running_mean if self.bias is None else norm.running_mean - self.bias
        return self.weight * scale.view(-1, 1, 1, 1), norm.bias - mean * scale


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


def fold_for_good(model: Model) -> Model:
    """Work each fold out once, and drop the batch norms. The model can then only predict."""
    for name, module in list(model.eval().named_modules()):
        if isinstance(module, _FoldingConv):
            module.weight, module.bias = (nn.Parameter(v.detach()) for v in module.folded())
            module.__class__ = nn.Conv2d  # type: ignore[assignment]
        elif isinstance(module, _FoldedNorm | _FoldedNormAct):
            model.set_submodule(name, getattr(module, "act", nn.Identity()))
    return model.requires_grad_(False)


@contextmanager
def unfolded(model: nn.Module) -> Iterator[None]:
    """Let each layer be its plain self for a while, for tools that read the graph."""
    plain = {_FoldingConv: nn.Conv2d} | {new: old for old, new in _FOLDED.items()}
    swapped = {module: type(module) for module in model.modules() if type(module) in plain}
    for module, kind in swapped.items():
        module.__class__ = plain[kind]
    try:
        yield
    finally:
        for module, kind in swapped.items():
            module.__class__ = kind


def graph_uses(outputs: Sequence[Tensor]) -> Counter[Any]:
    """How often each node of the autograd graph behind `outputs` is used."""
    pending, uses = [output.grad_fn for output in outputs], Counter[Any]()
    while pending:
        if (node := pending.pop()) is not None:
            uses[node] += 1
            if uses[node] == 1:
                pending += [parent for parent, _ in node.next_functions]
    return uses
