"""The jobs, as Python functions. Each imports torch only if it needs a model."""

from detcli.api.datasets import check_data, convert_data
from detcli.api.loading import load
from detcli.api.scoring import compare, evaluate
from detcli.api.training import train

__all__ = ["check_data", "compare", "convert_data", "evaluate", "load", "train"]
