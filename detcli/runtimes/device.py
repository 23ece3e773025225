"""Choosing the device, and the settings that suit it."""

import ctypes
import platform
from collections.abc import Callable, Iterator, Sequence

import torch

from detcli.console import log
from detcli.errors import UserError
from detcli.models.detector import Detector
from detcli.models.devices import memory_explained
from detcli.parallel import MOST_THREADS, Item, Result, in_threads, local_rank, usable_cores

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def pick_device(name: str, rank: int | None = None) -> torch.device:
    """`auto` is CUDA, else Apple's MPS, else the CPU. Each local process takes its own GPU."""
    rank = local_rank() if rank is None else rank
    if name != "auto":
        device = _named(name, rank)
        if fault := _fault(device):
            raise UserError(f"The device '{name}' cannot run this build of torch: {fault}")
        return device
    kind = "cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu"
    device = _named(kind, rank)
    if fault := _fault(device):
        log.warning(f"note: {device} cannot run this build of torch, so the CPU is used: {fault}")
        return torch.device("cpu")
    return device


def _named(name: str, rank: int) -> torch.device:
    kind, _, index = (f"cuda:{name}" if name.isdecimal() else name).partition(":")
    if kind == "cpu" or (kind == "mps" and torch.mps.is_available()):
        return torch.device(kind)
    number = int(index) if index.isdecimal() else rank
    if kind == "cuda" and (index.isdecimal() or not index) and number < torch.cuda.device_count():
        return torch.device("cuda", number)
    raise UserError(
        f"The device '{name}' is not available (CUDA devices here: {torch.cuda.device_count()}). "
        "Use auto, cpu, cuda, cuda:N or mps."
    )


def _fault(device: torch.device) -> str | None:
    """Why a device cannot compute. torch lists a GPU even if it has no kernels for it."""
    try:
        torch.ones(1, device=device).add_(1).item()
    except Exception as error:  # CUDA's start-up raises errors of several kinds
        return str(error).partition("\n")[0]
    return None


def native_precision(device: torch.device) -> str:
    """16 bits only where the hardware computes in them; emulation is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    return "bf16" if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


def prepare(device: torch.device) -> None:
    """Set this process up for the device."""
    torch.set_num_threads(min(torch.get_num_threads(), usable_cores()))  # it knows no CPU quota
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.deterministic = True
    if device.type == "cpu" and platform.libc_ver()[0] == "glibc":
        # By default each large tensor is mapped and zeroed afresh, which costs a fifth of a step.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 1 << 30)


@memory_explained()
def place(detector: Detector, device: torch.device, precision: str) -> Detector:
    """Move a detector to its device, in the memory layout that runs fastest."""
    prepare(device)
    detector.precision = PRECISIONS[native_precision(device) if precision == "auto" else precision]
    return detector.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


def one_per_core(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """`map` for a large network on a CPU. An image on each core is faster than all cores on one."""
    before = torch.get_num_threads()
    if not 1 < before <= min(len(items), MOST_THREADS):
        yield from map(work, items)
        return
    torch.set_num_threads(1)
    try:
        yield from in_threads(work, items, before)
    finally:
        torch.set_num_threads(before)


def inference_batch(device: torch.device, size: int) -> int:
    """Images per forward pass when only predicting. Large ones gain nothing from company."""
    return max((4 if device.type == "cpu" else 32) * 640**2 // max(size, 640) ** 2, 1)
