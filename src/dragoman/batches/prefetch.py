"""Computes the items at coming positions in worker processes."""

from __future__ import annotations

import multiprocessing
from collections import deque
from collections.abc import Callable
from itertools import count
from multiprocessing.connection import Connection
from typing import Generic, TypeVar

import torch

from dragoman.errors import TrainingError
from dragoman.iteration import become_worker

Item = TypeVar("Item")


class Prefetcher(Generic[Item]):
    """`load` must be a pure function of the position, so there is no state to save.

    Torch's DataLoader would need shared memory, which containers lack, and its workers die of the SIGTERM
    that a scheduler sends to every process, while the trainer still needs them.
    """

    def __init__(self, load: Callable[[int], Item], workers: int):
        self._load, self._count = load, workers
        self._workers: deque[tuple[multiprocessing.Process, Connection]] = deque()
        self._current: tuple[int, Item] | None = None

    def get(self, position: int) -> Item:
        """Quick for the position asked for last, and for the next."""
        if not self._current or self._current[0] != position:
            self._current = (position, self._receive(position) if self._count else self._load(position))
        return self._current[1]

    def close(self) -> None:
        for process, pipe in self._workers:
            process.kill()
            process.join()
            pipe.close()
        self._workers.clear()

    def _receive(self, position: int) -> Item:
        if not (self._workers and self._current and self._current[0] + 1 == position):
            self._start(position)
        try:
            item = self._workers[0][1].recv()
        except (EOFError, OSError):
            raise TrainingError(
                "A process that loads data has died, perhaps for lack of memory. The checkpoints are intact: "
                "the same command resumes the run, and a lower data.workers may help."
            ) from None
        self._workers.rotate(-1)
        if isinstance(item, Exception):
            raise item
        return item

    def _start(self, position: int) -> None:
        self.close()
        for first in range(position, position + self._count):
            receiving, sending = multiprocessing.Pipe(duplex=False)
            arguments = (self._load, first, self._count, sending)
            process = multiprocessing.Process(target=_work, args=arguments, daemon=True)
            process.start()
            sending.close()
            self._workers.append((process, receiving))


def _work(load: Callable[[int], object], first: int, stride: int, pipe: Connection) -> None:
    become_worker()
    torch.set_num_threads(1)
    for position in count(first, stride):
        try:
            item = load(position)
        except Exception as error:
            item = error
        # Waits until the trainer takes it, which bounds memory.
        pipe.send(item)
