"""detcli: train, score and run object detectors.

Names are imported on first use, so that `import detcli` and `detcli --help` are instant.
"""

import importlib
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from detcli import ops as ops
    from detcli.api.auditing import audit_data as audit_data
    from detcli.api.bench import bench_model as bench_model
    from detcli.api.comparing import compare as compare
    from detcli.api.cross_validation import cross_validate as cross_validate
    from detcli.api.datasets import check_data as check_data
    from detcli.api.datasets import convert_data as convert_data
    from detcli.api.exporting import export as export
    from detcli.api.labelling import join as join
    from detcli.api.labelling import label as label
    from detcli.api.loading import load as load
    from detcli.api.predicting import predict as predict
    from detcli.api.pruning import prune as prune
    from detcli.api.runs import list_runs as list_runs
    from detcli.api.scoring import evaluate as evaluate
    from detcli.api.training import train as train
    from detcli.errors import RunError as RunError
    from detcli.errors import UserError as UserError

__version__ = "0.4.0"
_HOMES = {
    "audit_data": "api.auditing",
    "bench_model": "api.bench",
    "check_data": "api.datasets",
    "compare": "api.comparing",
    "convert_data": "api.datasets",
    "cross_validate": "api.cross_validation",
    "evaluate": "api.scoring",
    "export": "api.exporting",
    "join": "api.labelling",
    "label": "api.labelling",
    "list_runs": "api.runs",
    "load": "api.loading",
    "predict": "api.predicting",
    "prune": "api.pruning",
    "train": "api.training",
    "RunError": "errors",
    "UserError": "errors",
}
__all__ = [*_HOMES, "ops"]
IMPORTED_AT = time.monotonic()  # where the command line's `--minutes` counts from


def __getattr__(name: str) -> Any:
    if name == "ops":
        return importlib.import_module("detcli.ops")
    if name in _HOMES:
        return getattr(importlib.import_module(f"detcli.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'detcli' has no attribute '{name}'")
