"""Bulk work: `map` on all cores, in order."""

import gc
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
MANY = 4000  # items from which starting processes pays


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """For work that releases the GIL, such as decoding. Only a few results are held at a time."""
    pending, threads = iter(items), min(usable_cores(), 16)
    with ThreadPoolExecutor(threads) as pool:
        while chunk := list(islice(pending, 16 * threads)):
            yield from pool.map(function, chunk)


def in_processes(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """For a little Python per file over very many files. Only Linux starts processes cheaply."""
    if len(items) < MANY or sys.platform != "linux" or multiprocessing.current_process().daemon:
        yield from map(function, items)
        return
    pool = ProcessPoolExecutor(min(usable_cores(), 16), multiprocessing.get_context("fork"))
    try:
        yield from pool.map(function, items, chunksize=1000)
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector. While millions of rows are made it would walk them again and
    again, and in a forked process it would copy every page that it touches."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
