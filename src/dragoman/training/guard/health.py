"""Tells spikes and lasting rises from the noise of ordinary training."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from dragoman.training.state import History
from dragoman.training.step import StepMetrics

# Spikes are judged against at least this many updates, and counted within as many.
WINDOW = 20
_MEMORY = 128
_TROUBLES_IN_WINDOW = 5
# A spike is both this many deviations above the recent mean and this many times it.
_DEVIATIONS = 6
_DEVIATION_OVER_MEDIAN = 1.48  # of the absolute ones, in a normal distribution
_LOSS_SPIKE_RATIO = 1.3
_NORM_SPIKE_RATIO = 5.0
# Before there is a past to compare with, only a loss this many times that of guessing is a spike.
_EARLY_SPIKE_RATIO = 2.0
# A rise over the lowest probe so far: this share of it, and at least this many nats.
_RISE_SHARE = 0.25
_RISE_NATS = 0.7
_HIGHEST_PROBE = 1e30  # JSON cannot hold infinity
# A model reads its source once the right one lowers its loss by this share. After the warm-up it has to
# make its way there, from the first of these step counts on, and arrive by the second.
_READING_GAIN = 0.05
_READING_STEPS = (100, 200)


def _ceiling(values: Sequence[float], least: float) -> float:
    return max(least, float(np.mean(values) + _DEVIATIONS * np.std(values)))


def _without_outliers(losses: list[float]) -> list[float]:
    """A spike among the first updates goes unseen, and at its full height would hide all later ones."""
    median = statistics.median(losses)
    deviation = _DEVIATION_OVER_MEDIAN * statistics.median(abs(loss - median) for loss in losses)
    return [min(loss, max(_LOSS_SPIKE_RATIO * median, median + _DEVIATIONS * deviation)) for loss in losses]


def record(history: History, metrics: StepMetrics, chance_loss: float) -> str | None:
    """Add an update to the history, and describe it if it is a spike."""
    losses, log_norms = history.losses, history.log_norms
    if len(losses) == WINDOW:
        losses = _without_outliers(losses)
    if len(losses) >= WINDOW:
        highest_loss = _ceiling(losses, max(_LOSS_SPIKE_RATIO * statistics.fmean(losses), _RISE_NATS))
        highest_log_norm = _ceiling(log_norms, statistics.fmean(log_norms) + math.log(_NORM_SPIKE_RATIO))
    else:
        highest_loss = _EARLY_SPIKE_RATIO * max(chance_loss, losses[0] if losses else metrics.loss)
        highest_log_norm = math.inf
    log_norm = math.log(metrics.grad_norm + 1e-12)

    spike = None
    if metrics.loss > highest_loss:
        spike = f"the loss jumped to {metrics.loss:.4g} from about {statistics.median(losses[-WINDOW:]):.3g}"
    elif log_norm > highest_log_norm:
        usual = math.exp(statistics.median(log_norms[-WINDOW:]))
        spike = f"the gradient norm jumped to {metrics.grad_norm:.4g} from about {usual:.3g}"
    # Spikes enter capped: one cannot hide the next, yet a kind that keeps coming comes to count as usual.
    history.losses = [*losses[1 - _MEMORY :], min(metrics.loss, highest_loss)]
    history.log_norms = [*log_norms[1 - _MEMORY :], min(log_norm, highest_log_norm)]
    return spike


def note_trouble(history: History, step: int) -> bool:
    """Count a skipped update. Returns whether there have been too many of late."""
    history.troubled_steps = [each for each in history.troubled_steps if each > step - WINDOW] + [step]
    return len(history.troubled_steps) >= _TROUBLES_IN_WINDOW


def record_probe(history: History, loss: float) -> str | None:
    """Add the loss on the fixed examples, and describe it if it is high for the second time in a row.

    Training losses are no use for this: they move by a nat or more with the length of a batch's sentences.
    """
    loss = min(loss, _HIGHEST_PROBE)
    if history.first_probe is None:
        history.first_probe = loss
    lowest = history.lowest_probe = loss if history.lowest_probe is None else min(loss, history.lowest_probe)
    was_high = history.probe_rise > 1
    rise = history.probe_rise = (loss - lowest) / max(_RISE_SHARE * lowest, _RISE_NATS)
    if was_high and rise > 1:
        return f"the loss on a fixed set of examples rose from {lowest:.3g} and stayed near {loss:.3g}"
    return None


def ended_badly(history: History, loss: float) -> str | None:
    first = history.first_probe
    if first is None or loss <= _EARLY_SPIKE_RATIO * max(first, 2 * _RISE_NATS):
        return None
    return f"the loss on a fixed set of examples ended at {loss:.4g}, having started at {first:.3g}"


def is_sound(history: History, step: int) -> bool:
    """No recent spike, and no sign of a rise."""
    return history.probe_rise < 1 / 3 and all(earlier <= step - WINDOW for earlier in history.troubled_steps)


def record_gain(history: History, gain: float, steps_since_warmup: float) -> str | None:
    """Add the share of the loss that the right source saves, and describe it if it is overdue."""
    history.reads_source = gain >= _READING_GAIN
    first, last = _READING_STEPS
    if steps_since_warmup >= first and gain < _READING_GAIN * min(1, steps_since_warmup / last):
        return f"the model ignores its input: the right one lowers its loss by only {max(0, gain):.1%}"
    return None
