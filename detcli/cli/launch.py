"""`--devices N`: starting the same command again under torchrun."""

import os
import sys
from typing import NoReturn

RESTARTS = 3


def needs_launch(devices: int) -> bool:
    """Whether several processes are wanted, and this one is not yet among them."""
    return devices > 1 and "LOCAL_RANK" not in os.environ


def launch(devices: int, *extra: str, restarts: int = 0) -> NoReturn:
    """Become torchrun, on loopback, with this command line and `extra` options."""
    from detcli.data.cache import usable_cores

    os.environ.setdefault("OMP_NUM_THREADS", str(max(usable_cores() // devices, 1)))
    torchrun = [
        *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={devices}"),
        *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
        f"--max-restarts={restarts}",
    ]
    os.execv(sys.executable, [*torchrun, "-m", "--", "detcli", *sys.argv[1:], *extra])
