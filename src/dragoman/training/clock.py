"""The run's time, carried over resumes, and how much of it finishing will need."""

from __future__ import annotations

import statistics
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

_SAFETY_FACTOR = 1.5
_EXIT_SECONDS = 2.5
# The first updates build kernels, and any one can stall, so plans go by the median of several.
_UPDATES_TIMED = 9
_MOST_RESERVED_SHARE = 0.5


class Clock:
    def __init__(self, started: float, earlier_seconds: float):
        self._zero = started - earlier_seconds
        self._updates: deque[float] = deque(maxlen=_UPDATES_TIMED)
        # How long each activity last took. These are guesses until they are measured.
        self._took = {"report": 2.5, "checkpoint": 0.2}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._zero

    @contextmanager
    def timing(self, activity: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self._took[activity] = time.monotonic() - start
        if activity == "update":
            self._updates.append(self._took[activity])

    def reserve(self, validations: int, validation_updates: float, minutes: float) -> float:
        """Seconds for one more update and the end of the run. A validation is guessed from its size."""
        update = statistics.median(self._updates) if len(self._updates) > 2 else 0.0
        validation = self._took.get("validation", validation_updates * update)
        work = update + validations * validation + self._took["checkpoint"] + self._took["report"]
        return min(_SAFETY_FACTOR * work + _EXIT_SECONDS, _MOST_RESERVED_SHARE * 60 * minutes)
