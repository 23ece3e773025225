"""Bulk work: `map` on all cores, in order."""

import gc
import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice, repeat, takewhile
from typing import Any, TypeVar

import loky

Item = TypeVar("Item")
Result = TypeVar("Result")
MOST_THREADS = 16
MANY = 4000  # items from which starting processes pays


def usable_cores() -> int:
    """The cores that this process may run on, within a container's CPU quota."""
    return int(loky.cpu_count())


def restarts() -> int:
    """How often `torchrun` has started this machine's workers again after a failure of theirs."""
    return int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))


def local_rank() -> int:
    """This process's number among those that `torchrun` started on this machine."""
    return int(os.environ.get("LOCAL_RANK", 0))


def threads() -> int:
    """The threads that a model may use: `OMP_NUM_THREADS`, as torch has it, or else the cores."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return int(asked) if asked.isdecimal() and int(asked) else min(usable_cores(), MOST_THREADS)


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int = 0, held: int = 0
) -> Generator[Result, None, None]:
    """For work that releases the GIL, such as decoding. Only a few results are `held` at once."""
    workers, items = workers or min(usable_cores(), MOST_THREADS), iter(items)
    pool = ThreadPoolExecutor(workers)
    try:
        running = deque(pool.submit(function, item) for item in islice(items, held or 4 * workers))
        while running:
            result = running.popleft().result()
            running.extend(pool.submit(function, item) for item in islice(items, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def ahead(items: Iterator[Item], count: int) -> Iterator[Item]:
    """The same items, made by another thread up to `count` before they are asked for."""
    end: Any = object()
    with closing(in_threads(lambda _: next(items, end), repeat(None), 1, count)) as made:
        yield from takewhile(lambda item: item is not end, made)


def in_processes(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """For a little Python per file over very many files. Only Linux starts processes cheaply."""
    if len(items) < MANY or sys.platform != "linux" or multiprocessing.current_process().daemon:
        yield from map(function, items)
        return
    pool = ProcessPoolExecutor(
        min(usable_cores(), MOST_THREADS), multiprocessing.get_context("fork")
    )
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
