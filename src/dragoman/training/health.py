"""Tells spikes and lasting rises from the noise of ordinary training."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence

import numpy as np

from dragoman.training.state import History
from dragoman.training.step import Figures

# How long trouble must last to count as divergence, and how long a checkpoint must go without to be healthy.
WINDOW = 20
_MEMORY = 128
_TROUBLES_IN_WINDOW = 5
# A spike is both this many deviations above the recent mean and this many times it.
_DEVIATIONS = 6
_LOSS_SPIKE_RATIO = 1.3
_NORM_SPIKE_RATIO = 5.0
# Before there is a past to compare with, only a loss this many times the first one is a spike.
_EARLY_SPIKE_RATIO = 2.0
# A lasting rise over the lowest level so far: this share of it, and at least this many nats.
_RISE_SHARE = 0.2
_RISE_NATS = 0.7


def _ceiling(values: Sequence[float], least: float) -> float:
    return max(least, float(np.mean(values) + _DEVIATIONS * np.std(values)))


def highest_early_loss(first_loss: float) -> float:
    return _EARLY_SPIKE_RATIO * max(first_loss, 2 * _RISE_NATS)


def record(history: History, figures: Figures) -> str | None:
    """Add an update to the history, and describe it if it is a spike."""
    losses, log_norms = history.losses, history.log_norms
    if history.first_loss is None:
        history.first_loss = figures.loss
    if len(losses) >= WINDOW:
        highest_loss = _ceiling(losses, max(_LOSS_SPIKE_RATIO * statistics.fmean(losses), _RISE_NATS))
        highest_log_norm = _ceiling(log_norms, statistics.fmean(log_norms) + math.log(_NORM_SPIKE_RATIO))
    else:
        highest_loss = highest_early_loss(history.first_loss)
        highest_log_norm = math.inf
    log_norm = math.log(figures.grad_norm + 1e-12)

    spike = None
    if figures.loss > highest_loss:
        spike = f"the loss jumped to {figures.loss:.4g} from about {statistics.median(losses[-WINDOW:]):.3g}"
    elif log_norm > highest_log_norm:
        usual = math.exp(statistics.median(log_norms[-WINDOW:]))
        spike = f"the gradient norm jumped to {figures.grad_norm:.4g} from about {usual:.3g}"
    # Spikes enter capped: one cannot hide the next, yet a kind that keeps coming comes to count as usual.
    history.losses = [*losses[1 - _MEMORY :], min(figures.loss, highest_loss)]
    history.log_norms = [*log_norms[1 - _MEMORY :], min(log_norm, highest_log_norm)]
    level = _level(history) if len(history.losses) >= WINDOW else history.losses[0]
    history.lowest_level = level if history.lowest_level is None else min(level, history.lowest_level)
    return spike


def note_trouble(history: History, step: int) -> bool:
    """Count a skipped update. Returns whether there have been too many of late."""
    history.troubled_steps = [
        *(earlier for earlier in history.troubled_steps if earlier > step - WINDOW),
        step,
    ]
    return len(history.troubled_steps) >= _TROUBLES_IN_WINDOW


def is_sound(history: History, step: int) -> bool:
    """No recent spike, and no sign of a rise."""
    troubled = any(earlier > step - WINDOW for earlier in history.troubled_steps)
    return not troubled and not lasting_rise(history, strictness=3)


def stall(history: History, source_gain: float, steps_at_peak_rate: int) -> str | None:
    import sys

    print("GAIN", steps_at_peak_rate, round(source_gain, 3), round(_level(history), 3), file=sys.stderr)
    return None


def lasting_rise(history: History, strictness: float = 1.0) -> str | None:
    """Describe the loss if it has stayed well above its lowest level."""
    lowest = history.lowest_level
    if lowest is None or len(history.losses) < WINDOW:
        return None
    level = _level(history)
    if (level - lowest) * strictness <= max(_RISE_SHARE * lowest, _RISE_NATS):
        return None
    return f"the loss rose from {lowest:.3g} and stayed near {level:.3g}"


def _level(history: History) -> float:
    return statistics.median(history.losses[-WINDOW:])
