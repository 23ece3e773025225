"""Removing whole channels from a backbone, until the model has a share of its FLOPs.

A channel goes when the loss would hardly notice it replaced by its mean (a first-order estimate,
after Molchanov et al., "Importance Estimation for Neural Network Pruning"), per FLOP that it costs.
After each round the batch norms are measured again, which puts those means back.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import torch
import torch_pruning
from torch import Tensor, nn

from detcli.console import log, progress
from detcli.engine.batches import Batches
from detcli.errors import UserError
from detcli.models.assembled import Assembled
from detcli.models.batch import Batch
from detcli.models.detector import Detector
from detcli.models.folding import unfolded
from detcli.models.refiner import DETAIL
from detcli.models.summary import count_flops
from detcli.runtimes.device import place

CHUNK = 8  # channels go in eights, the width of a CPU's vector
KEEP = 0.25  # of each layer's channels, at least
ROUND = 0.05  # of the FLOPs, between two estimates
IMAGES = 32  # behind each estimate


def prune(detector: Detector, source: Batches, share: float) -> None:
    """Narrow the detector in place, on the CPU, going by the training batches of `source`."""
    if not (isinstance(detector, Assembled) and detector.prunable):
        raise UserError(
            "Only a convolutional backbone of detcli's own detectors can be pruned, and this model "
            "spends its time in a transformer. Distil it into a small one, with train --teacher."
        )
    place(detector, torch.device("cpu"), "fp32")
    batches = source.load(source.orders(0, lambda step: 1.0), workers=0, pin=False)
    side = source.images.size + -source.images.size % detector.multiple
    example = torch.zeros(1, side, side, 3, dtype=torch.uint8)
    learning = {name for name, value in detector.named_parameters() if value.requires_grad}
    with unfolded(detector.eval().requires_grad_()):
        whole = left = count_flops(detector, example)
        count = -(-IMAGES // len(next(batches).images))
        sample = _joined([batch.images for batch in islice(batches, count)])
        adjust_norms(detector, sample, rebase)
        least = {m: KEEP * m.out_channels for m in detector.modules() if isinstance(m, nn.Conv2d)}
        bar = progress(total=1 - share, desc="Pruning", bar_format="{l_bar}{bar}|")
        with bar:
            while left > share * whole:
                worth = _importance(detector, islice(batches, count))
                if not _cut(
                    detector, example, worth, least, min(ROUND * whole, left - share * whole)
                ):
                    raise UserError(
                        f"Pruning the backbone cannot get below {left / whole:.0%} of the FLOPs."
                    )
                adjust_norms(detector, sample, _recentre)
                left = count_flops(detector, example)
                bar.update(1 - left / whole - bar.n)
    for name, value in detector.named_parameters():
        value.requires_grad_(name in learning).grad = None
    log.info(f"Pruned from {whole / 1e9:.2f} to {left / 1e9:.2f} GFLOPs ({left / whole:.0%}).")


class _Traced(nn.Module):
    """Backbone and neck, with a layer on each output: channels that reach one must stay."""

    def __init__(self, detector: Assembled) -> None:
        super().__init__()
        self.detector = detector
        widths = [*detector.neck.channels, DETAIL]  # of the features, if they have the detail
        self.ends = nn.ModuleList(nn.Conv2d(width, 2, 1) for width in widths)

    def forward(self, images: Tensor) -> list[Tensor]:
        return [end(level) for end, level in zip(self.ends, self.detector.features(images))]


def _cut(
    detector: Assembled,
    example: Tensor,
    worth: dict[nn.Module, Tensor],
    least: dict[Any, float],
    flops: float,
) -> bool:
    """Remove the cheapest chunks of channels, worth about `flops`. Returns whether any could go."""
    traced, cost = _Traced(detector), dict[nn.Module, float]()

    def count(layer: Any, inputs: object, output: Tensor) -> None:
        cost[layer] = 2 * layer.weight.numel() * output[0, 0].numel()

    hooks = [layer.register_forward_hook(count) for layer in least]
    graph = torch_pruning.DependencyGraph().build_dependency(traced, example, verbose=False)
    for hook in hooks:
        hook.remove()
    offers, body = [], set(detector.backbone.modules())
    for group in graph.get_all_groups(root_module_types=[nn.Conv2d]):
        root, layers = group[0].dep.target.module, {item.dep.target.module for item in group}
        weighted = [layer for layer in layers if next(layer.parameters(), None) is not None]
        norms = [layer for layer in weighted if layer in worth]
        plain = all(
            layer in worth or (layer in least and layer.groups in (1, layer.out_channels))
            for layer in weighted
        )
        aligned = all(len(worth[norm]) == root.out_channels for norm in norms)
        if root in body and norms and plain and aligned:
            values, order = torch.stack([worth[norm] for norm in norms]).sum(0).sort()
            each = CHUNK * sum(cost[layer] for layer in weighted if layer in cost) / len(order)
            spare = int(len(order) - max(least[root], CHUNK)) // CHUNK
            for chunk in torch.arange(max(spare, 0) * CHUNK).view(-1, CHUNK):
                offers.append((values[chunk].sum().item() / each, each, group, order[chunk]))
    chosen = defaultdict[Any, list[int]](list)
    for _, each, group, channels in sorted(offers, key=lambda offer: offer[0]):
        if flops > 0:
            chosen[group] += channels.tolist()
            flops -= each
    for group, indices in chosen.items():
        group.prune(indices)
    return bool(chosen)


def _importance(detector: Assembled, batches: Iterator[Batch]) -> dict[nn.Module, Tensor]:
    """Per batch norm of the backbone, (C,): the squared change of the loss without each channel."""
    norms = _norms(detector.backbone)
    worth = {norm: torch.zeros_like(norm.weight.detach()) for norm in norms}
    detector.train()
    for batch in batches:
        loss = torch.stack(list(detector.loss(batch).values())).sum()
        scales = [norm.weight for norm in norms]
        for norm, slope in zip(norms, torch.autograd.grad(loss, scales, materialize_grads=True)):
            worth[norm] += (slope * norm.weight.detach()) ** 2
    detector.eval()
    return worth


@torch.no_grad()
def adjust_norms(detector: Assembled, images: Tensor, adjust: Callable[..., None]) -> None:
    """Run `images`, and call `adjust` on each batch norm of the backbone with its inputs."""
    hooks = [norm.register_forward_pre_hook(adjust) for norm in _norms(detector.backbone)]
    detector.features(images)
    for hook in hooks:
        hook.remove()


def rebase(norm: Any, inputs: tuple[Tensor]) -> None:
    """Give a batch norm the statistics of its input, and leave its output as it was."""
    variance, mean = torch.var_mean(inputs[0], (0, 2, 3))
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    norm.bias += scale * (mean - norm.running_mean)
    norm.weight.copy_(scale * (variance + norm.eps).sqrt())
    norm.running_mean, norm.running_var = mean, variance


def _recentre(norm: Any, inputs: tuple[Tensor]) -> None:
    norm.running_mean = inputs[0].mean((0, 2, 3))


def _norms(model: nn.Module) -> list[Any]:
    return [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]


def _joined(batches: list[Tensor]) -> Tensor:
    """One batch (B, H, W, 3) of several, cut to the smallest size."""
    height, width = (min(batch.shape[axis] for batch in batches) for axis in (1, 2))
    return torch.cat([batch[:, :height, :width] for batch in batches])
