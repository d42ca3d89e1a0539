"""The run's time, carried over resumes, and how much of it finishing will need."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

_SAFETY_FACTOR = 1.5
_EXIT_SECONDS = 1.5


class Clock:
    def __init__(self, started: float, earlier_seconds: float):
        self._zero = started - earlier_seconds
        # How long each activity last took. The first two are guesses until they are measured.
        self.took = {"report": 2.5, "checkpoint": 0.2}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._zero

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.took[activity] = time.monotonic() - start

    def reserve(self, validations: int, validation_updates: float) -> float:
        """Seconds for one more update and the end of the run. A validation is guessed from its size."""
        update = self.took.get("update", 0.0)
        validation = self.took.get("validation", validation_updates * update)
        work = update + validations * validation + self.took["checkpoint"] + self.took["report"]
        return _SAFETY_FACTOR * work + _EXIT_SECONDS
