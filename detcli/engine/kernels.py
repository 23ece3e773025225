"""Compiling the kernels that a run needs. They are cached, so this takes long only once."""

import numpy as np

from detcli.data.table import Table, text_column
from detcli.metrics.analysis import analyse
from detcli.metrics.results import Results
from detcli.ops import nms


def compile_kernels() -> None:
    """Run each on a token input."""
    for count in (1, 1000):
        nms(np.zeros((count, 4), np.float32), np.zeros(count, np.float32))
    name, zero, no = text_column([""]), np.zeros(1, np.int64), np.zeros(1, bool)
    sizes, box = np.ones((1, 2), np.int64), np.ones((1, 4))
    images, boxes = (name, name, name, zero, sizes), (zero, zero, box, np.ones(1), no, no)
    table = Table([""], [0], *images, *boxes, marks=zero, sealed=no)
    analyse(table, Results.join([])).lost_ap()
