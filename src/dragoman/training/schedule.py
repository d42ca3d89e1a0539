"""How much of the budget is spent, and the learning rate and the latencies that follow from it."""

from __future__ import annotations

import math

from dragoman.config.schema import BudgetConfig, ScheduleConfig, StreamingConfig
from dragoman.training.state import Phase

# An extended run warms up again within this share of what was added.
_REWARM_SHARE = 0.2
# A long run must meet its real task before early stopping takes its validations for stale.
_LONGEST_STREAMING_WARMUP = 2000


def total_steps(budget: BudgetConfig, updates_per_epoch: int) -> int | None:
    return math.ceil(round(budget.epochs * updates_per_epoch, 6)) if budget.epochs else budget.steps


def share_spent(phase: Phase, updates_per_epoch: int, step: int, seconds: float, reserve: float) -> float:
    """From 0 at the start of the phase to 1 at its end. `reserve` is the time that finishing will take."""
    if phase.budget.minutes:
        spent, allowed = (
            seconds - phase.first_second,
            phase.budget.minutes * 60 - reserve - phase.first_second,
        )
    else:
        spent, allowed = (
            step - phase.first_step,
            (total_steps(phase.budget, updates_per_epoch) or 0) - phase.first_step,
        )
    return min(1.0, spent / allowed) if allowed > 0 else 1.0


def share_of_peak(config: ScheduleConfig, phase: Phase, step: int, spent: float) -> float:
    """The rate for the update after `step` updates, as a share of the peak rate."""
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
