"""AL, LAAL, DAL and AP, as SimulEval computes them."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

NAMES = ("al", "laal", "dal", "ap")


class Timing(NamedTuple):
    """Of one sentence. The source is measured in words, or in milliseconds of speech."""

    delays: Sequence[float]  # the source that had been consumed when each output word was written
    source: float
    reference_words: int


def latency(timings: Iterable[Timing]) -> dict[str, float]:
    """The means over the sentences that have output. Empty if none has."""
    rows = [_figures(each) for each in timings if each.delays and each.source]
    return dict(zip(NAMES, map(fmean, zip(*rows, strict=True)), strict=False))


def _figures(timing: Timing) -> tuple[float, ...]:
    delays, source, written = timing.delays, timing.source, len(timing.delays)
    expected = timing.reference_words or written
    step = source / written
    paced = accumulate(delays, lambda before, delay: max(delay, before + step))
    return (
        _lagging(delays, source, expected),
        _lagging(delays, source, max(written, expected)),
        fmean(delay - index * step for index, delay in enumerate(paced)),
        sum(delays) / (source * expected),
    )


def _lagging(delays: Sequence[float], source: float, words: int) -> float:
    """The mean lag behind an ideal writer of so many words, until the source has been consumed."""
    last = next((index for index, delay in enumerate(delays) if delay >= source), len(delays) - 1)
    return fmean(delay - index * source / words for index, delay in enumerate(delays[: last + 1]))
