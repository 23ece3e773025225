"""What outlives a restart under `torchrun`: the launcher's store, and what is noted there.

The launcher's own count of restarts will not do on several machines. It only rises on those whose
workers failed, and not on those that are started again to meet them.
"""

import itertools
import os
import time
from datetime import timedelta
from functools import cache
from typing import Any

from detcli.parallel import restarts

PATIENCE = timedelta(hours=1)  # for the slowest process
_runs = itertools.count()  # a script may train several times


@cache
def launcher_store() -> Any:
    """The `torch.distributed.Store` that all processes share."""
    from torch import distributed as dist

    return dist.PrefixStore("detcli", next(dist.rendezvous("env://", timeout=PATIENCE))[0])


def agree_on_attempt(store: Any, rank: int, size: int) -> int:
    """A number that all `size` processes get, and that no earlier attempt had.

    Each follower draws a ticket and waits for the answer to it, so it never reads an old one.
    """
    if rank:
        attempt = int(store.get(f"answer-{store.add('tickets', 1)}"))
        store.add(f"told-{attempt}", 1)
        return attempt
    attempt, answered = store.add("attempts", 1), 0
    while store.add(f"told-{attempt}", 0) < size - 1:
        while answered < store.add("tickets", 0):
            store.set(f"answer-{(answered := answered + 1)}", str(attempt))
        time.sleep(0.02)
    return int(attempt)


class Claim:
    """Whether an earlier attempt of this job took its run folder, and so is to be resumed."""

    def __init__(self) -> None:
        self.key = f"claim-{next(_runs)}"
        self.lasts = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
        self.made: bool = launcher_store().check([self.key]) if self.lasts else restarts() > 0

    def make(self) -> None:
        """Note that the folder is this job's."""
        if self.lasts:
            launcher_store().set(self.key, "made")
