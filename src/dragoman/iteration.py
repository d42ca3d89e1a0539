"""Going through a long stream with only a few items in hand: in blocks, by a sample, or on every core."""

import math
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from dragoman.errors import TrainingError
from dragoman.threads import cpu_quota

Item = TypeVar("Item")
Result = TypeVar("Result")

_BLOCK_ITEMS = 2048
# In a worker of `ordered_map`: its function, which came with the fork.
_function: list[Callable[[Any], Any]] = []


def blocks(items: Iterable[Item], size: int = _BLOCK_ITEMS) -> Iterator[list[Item]]:
    iterator = iter(items)
    while block := list(islice(iterator, size)):
        yield block


def spread(count: int, most: int) -> set[int]:
    """Up to `most` indices below `count`, evenly apart."""
    return set(np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist())


def cores() -> int:
    """Those that this process may run on, and has the quota to keep busy."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, cpu_quota()))


def ordered_map(function: Callable[[Item], Result], items: Iterable[Item], workers: int) -> Iterator[Result]:
    """Workers are forked, so `function` need not be picklable. Where forking is unsafe, there are none."""
    if workers < 2 or sys.platform != "linux" or multiprocessing.current_process().daemon:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start, (function,)) as pool:
        try:
            for item in items:
                pending.append(pool.submit(_call, item))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            yield from (each.result() for each in pending)
        except BrokenProcessPool:
            raise TrainingError(
                "A process that prepares data has died, perhaps for lack of memory."
            ) from None


def become_worker() -> None:
    """Leave signals to the parent, which may need this process to stop in good order; and end with it."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _start(function: Callable[[Any], Any]) -> None:
    become_worker()
    # The pool ends its other workers by this signal when one has died.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    _function.append(function)


def _call(item: Any) -> Any:
    return _function[0](item)
