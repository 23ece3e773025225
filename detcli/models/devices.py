"""Computing on a device: copies, mixed precision, and running out of memory."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from detcli.errors import RunError

# Only CUDA's allocator raises `torch.OutOfMemoryError`; MPS, cuDNN and the CPU have just words.
_NO_MEMORY = re.compile(
    "out of memory|can't allocate memory|not enough memory|ALLOC(ATION)?_FAILED"
)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy without waiting where that is safe: MPS would read the source after it is freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def autocast(device: torch.device, precision: torch.dtype) -> torch.autocast:
    """The context in which a network runs at a precision."""
    mixed = precision != torch.float32
    return torch.autocast(device.type, precision if mixed else None, mixed)


def is_out_of_memory(error: RuntimeError) -> bool:
    """Whether torch failed for lack of memory, on any device."""
    return isinstance(error, torch.OutOfMemoryError) or bool(_NO_MEMORY.search(str(error)))


@contextmanager
def memory_explained() -> Iterator[None]:
    """Turn a lack of memory into a message with the ways out."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise RunError(
            "The device is out of memory. Lower --size or train.batch, or use another --device."
        ) from None
