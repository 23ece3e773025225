"""What a plan needs to know of the machine."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from detcli.config import Config
from detcli.engine.group import Group
from detcli.models.backbones.hybrid import FrozenViT
from detcli.models.devices import autocast
from detcli.parallel import threads, usable_cores
from detcli.runtimes.device import PRECISIONS, native_precision, one_per_core, prepare


@dataclass(frozen=True)
class Machine:
    """The hardware of a run, and what the config's frozen ViT costs on it."""

    device: str = "cpu"  # its kind: cpu, cuda or mps
    precision: str = "fp32"  # the narrowest that it computes in natively
    cores: int = 2
    threads: int = 2  # of all the run's processes
    local_processes: int = 1
    token_bytes: int = 0
    token_seconds: float = 0.0
    latency: Callable[[Config], float] | None = None  # the milliseconds that a planned model takes


def measure_machine(config: Config, device: torch.device, group: Group) -> Machine:
    """Look at the hardware. Every process of the `group` comes to the same times."""
    prepare(device)
    precision, width, seconds = native_precision(device), 0, 0.0
    if config.model.context.name is not None and device.type == "cpu":
        vit = FrozenViT(config.model.context, download=False)
        width = vit.width
        if config.train.minutes is not None:
            asked = config.train.precision
            seconds = _token_seconds(vit, PRECISIONS[precision if asked == "auto" else asked])
    return Machine(
        device=device.type,
        precision=precision,
        cores=usable_cores(),
        threads=sum(group.gather(threads())),
        local_processes=group.local_size,
        token_bytes=2 * width,  # cached in fp16
        token_seconds=group.highest(seconds)[0],
    )


def _token_seconds(vit: FrozenViT, precision: torch.dtype) -> float:
    def count_tokens(image: torch.Tensor) -> int:
        with autocast(image.device, precision):
            return vit(image)[..., 0].numel()

    images = [torch.zeros(1, 320, 416, 3, dtype=torch.uint8)] * torch.get_num_threads()
    for _ in range(2):  # the first pass warms up
        begun = time.monotonic()
        count = sum(one_per_core(count_tokens, images))
    return (time.monotonic() - begun) / count
