"""The processes that share a job under `torchrun`. Alone, every method is a no-op."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from detcli.engine.launcher import PATIENCE, agree_on_attempt, launcher_store
from detcli.errors import RunError, UserError

Value = TypeVar("Value")


@dataclass(frozen=True)
class Group:
    """This process's place among `size`. Rank 0 leads: it alone speaks and writes."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is rank 0."""
        return self.rank == 0

    def gather(self, value: Value) -> list[Value]:
        """Every rank's value, on every rank."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def from_leader(self, work: Callable[[], Value]) -> Value:
        """Let the leader do `work`; every rank gets its result, or its error."""
        outcome: Any = None
        if self.leads:
            try:
                outcome = work()
            except (UserError, RunError) as error:
                outcome = error
        if isinstance(outcome := self.gather(outcome)[0], UserError | RunError):
            raise outcome
        return outcome

    def highest(self, *values: float) -> list[float]:
        """The maximum of each value over the ranks, so that all take the same decision."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def normaliser(self, total: Tensor) -> Tensor:
        """A `Batch.normaliser` under which averaged gradients equal those of the joined batch."""
        total = total.detach().clone()
        if self.size > 1:
            dist.all_reduce(total)
        return total.clamp(min=1) / self.size

    def copy_from_leader(self, tensors: list[Tensor]) -> None:
        """Overwrite the tensors with the leader's."""
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)


def launched() -> Group:
    """The place that `torchrun` gave this process."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_RANK" not in os.environ:
        return Group()
    keys = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    return Group(*(int(os.environ.get(key, 1)) for key in keys))


@contextmanager
def joined(device: torch.device) -> Iterator[Group]:
    """Connect to the other processes, if there are any: NCCL for GPU tensors, gloo for the rest."""
    group = launched()
    if group.size == 1 or dist.is_initialized():
        yield group
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # The launcher's store outlives a restart, with the dead workers' addresses still in it.
    attempt = agree_on_attempt(launcher_store(), group.rank, group.size)
    store = dist.PrefixStore(f"attempt-{attempt}", launcher_store())
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, None, PATIENCE, group.size, group.rank, store)
    yield group
    dist.destroy_process_group()
