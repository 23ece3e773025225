"""detcli: train, score and run object detectors.

Names are imported on first use, so that `import detcli` and `detcli --help` are instant.
"""

import importlib
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detcli import ops
    from detcli.api import check_data, compare, convert_data, evaluate, load, train
    from detcli.errors import RunError, UserError

__version__ = "0.1.0"
__all__ = [
    "RunError",
    "UserError",
    "check_data",
    "compare",
    "convert_data",
    "evaluate",
    "load",
    "ops",
    "train",
]
IMPORTED_AT = time.monotonic()  # where the command line's `--minutes` counts from


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module("detcli.ops")
    if name in __all__:
        home = "detcli.errors" if name.endswith("Error") else "detcli.api"
        return getattr(importlib.import_module(home), name)
    raise AttributeError(f"module 'detcli' has no attribute '{name}'")
