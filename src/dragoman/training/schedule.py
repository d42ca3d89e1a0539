"""How much of the budget is spent, and the learning rate and the latencies that follow from it."""

import math
import statistics
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from dragoman.config.schema import BudgetConfig, ScheduleConfig, StreamingConfig
from dragoman.training.state import Phase

# An extended run warms up again within this share of what was added.
_REWARM_SHARE = 0.2
# A long run must meet its real task before early stopping takes its validations for stale.
_LONGEST_STREAMING_WARMUP = 2000

_SAFETY_FACTOR = 1.5
_EXIT_SECONDS = 2.5
# The first updates build kernels, and any one can stall, so plans go by the median of several.
_UPDATES_TIMED = 9
_MOST_RESERVED_SHARE = 0.5


def total_steps(budget: BudgetConfig, updates_per_epoch: int) -> int | None:
    return math.ceil(round(budget.epochs * updates_per_epoch, 6)) if budget.epochs else budget.steps


def share_spent(phase: Phase, updates_per_epoch: int, step: int, seconds: float, reserve: float) -> float:
    """From 0 at the start of the phase to 1 at its end. `reserve` is the time that finishing will take."""
    if phase.budget.minutes:
        spent = seconds - phase.first_second
        allowed = phase.budget.minutes * 60 - reserve - phase.first_second
    else:
        spent = step - phase.first_step
        allowed = (total_steps(phase.budget, updates_per_epoch) or 0) - phase.first_step
    return min(1.0, spent / allowed) if allowed > 0 else 1.0


def lr_factor(config: ScheduleConfig, phase: Phase, step: int, spent: float) -> float:
    """The learning rate after `step` updates, over the peak learning rate."""
    warmup = max(1, config.warmup_steps)
    if config.name == "noam":
        return min((step + 1) / warmup, math.sqrt(warmup / (step + 1)))
    rising = (step + 1 - phase.first_step) / warmup
    if phase.first_step:
        rising = max(rising, spent / _REWARM_SHARE)
    falling = (1 - spent) / config.decay_share if config.decay_share else 1.0
    return min(1.0, rising, falling)


def share_seen_whole(config: StreamingConfig, phase: Phase, step: int, spent: float) -> float:
    """Of the examples, at least: all in the first half of the warm-up, and then ever fewer."""
    if not (config.enabled and config.warmup_share) or phase.first_step:
        return 0.0
    progress = max(spent / config.warmup_share, step / _LONGEST_STREAMING_WARMUP)
    return max(0.0, min(1.0, 2 * (1 - progress)))


class Clock:
    """The run's time, over all its resumptions, and how much of it must be kept for the end."""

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

    def reserve(self, validations: float, validation_updates: float, minutes: float) -> float:
        """Seconds for one more update and the end of the run. A validation is guessed from its size."""
        update = statistics.median(self._updates) if len(self._updates) > 2 else 0.0
        validation = self._took.get("validation", validation_updates * update)
        work = update + validations * validation + self._took["checkpoint"] + self._took["report"]
        return min(_SAFETY_FACTOR * work + _EXIT_SECONDS, _MOST_RESERVED_SHARE * 60 * minutes)
