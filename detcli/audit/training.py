"""The short training that each fold's networks get."""

import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

RATE, WARM_UP = 0.005, 0.05


def fit(
    network: nn.Module, loss: Callable[[], Tensor], steps: int, seconds: float
) -> Iterator[float]:
    """Minimise `loss`, which draws its own batch, until the first of both limits is reached.
    Yields the share of the whole that each step was."""
    optimiser = torch.optim.AdamW(
        network.train().parameters(), betas=(0.9, 0.99), weight_decay=0.05, fused=True
    )
    done = 0.0
    while done < 1:
        started = time.monotonic()
        optimiser.param_groups[0]["lr"] = RATE * min((done + 1 / steps) / WARM_UP, 1, 2 - 2 * done)
        optimiser.zero_grad()
        loss().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        optimiser.step()
        share = min(max(1 / steps, (time.monotonic() - started) / max(seconds, 1e-3)), 1 - done)
        done += share
        yield share
    network.eval()
