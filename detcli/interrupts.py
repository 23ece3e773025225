"""Turning Ctrl-C and SIGTERM into a request that the training loop answers between two steps."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_signals() -> Iterator[threading.Event]:
    """An event that the first signal sets. A second Ctrl-C acts at once, as usual."""
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield asked  # only the main thread can take signals
        return

    def ask(number: int, frame: object) -> None:
        asked.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    before = {number: signal.signal(number, ask) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def leave_job_signals(worker: int) -> None:
    """For loader processes: a signal to the whole job must not end them before the run is saved."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()
