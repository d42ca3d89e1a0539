"""Cuts a recording of any length at its pauses, holding only a little of it at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from dragoman.data.audio.decoding import Samples

_FRAMES_A_SECOND = 100
# Loudness is averaged over both spans: the long one prefers long pauses, the short one finds their middle.
_SPANS = (15, 51)
_SHORTEST_PIECE_SECONDS = 0.5
_PIECES_HELD = 4
_SHORTEST_WORD_SECONDS = 0.1
_FAINTEST_SOUND = 1e-4  # about three steps of 16-bit audio
_MARGIN_SECONDS, _EDGE_SECONDS = 0.2, 0.03


class Piece(NamedTuple):
    offset: int  # of its first sample in the recording
    samples: Samples
    margin: int = 0  # samples to add on each side

    def with_margins(self, rate: int) -> Samples:
        """Draw out the pauses that were cut: a model expects some quiet, and may need it to finish a word."""
        edge = int(_EDGE_SECONDS * rate)
        before = np.pad(self.samples[:edge], (self.margin, 0), "reflect")[: self.margin]
        after = np.pad(self.samples[-edge:], (0, self.margin), "reflect")[edge:]
        return np.concatenate([before, self.samples, after])


def is_silent(seconds: float, swing: float) -> bool:
    """Too short or too faint to hold a word. `swing` is from the lowest sample to the highest."""
    return seconds < _SHORTEST_WORD_SECONDS or swing < _FAINTEST_SOUND


def cut_at_pauses(
    blocks: Iterable[Samples], rate: int, whole_seconds: float, piece_seconds: float
) -> Iterator[Piece]:
    """Yield pieces that join up to the recording.

    One of up to `whole_seconds` stays whole. A longer one is cut into pieces of up to `piece_seconds`.
    """
    longest = int(max(piece_seconds, 3 * _SHORTEST_PIECE_SECONDS) * rate)
    window = max(_PIECES_HELD * longest, int(whole_seconds * rate))
    held, offset, margin = np.zeros(0, np.float32), 0, int(_MARGIN_SECONDS * rate)
    for block in blocks:
        held = np.concatenate([held, block])
        # Windows have one size, so that the cuts do not depend on how the audio arrives.
        while len(held) > window:
            # The last piece ends where the window does, not at a pause, so it waits for what follows.
            *pieces, (rest, _) = _pieces(held[:window], rate, longest)
            yield from (Piece(offset + start, held[start:stop], margin) for start, stop in pieces)
            held, offset = held[rest:], offset + rest
    if not offset and len(held) <= whole_seconds * rate:
        yield Piece(0, held)
    else:
        yield from (
            Piece(offset + start, held[start:stop], margin) for start, stop in _pieces(held, rate, longest)
        )


def _pieces(samples: Samples, rate: int, longest: int) -> list[tuple[int, int]]:
    """Cut at the clearest pause, and again in each part that is still too long."""
    hop = rate // _FRAMES_A_SECOND
    # Differences stress the higher frequencies, so hum does not hide a pause, nor a soft "s" pass for one.
    frames = np.diff(samples[: len(samples) // hop * hop].reshape(-1, hop))
    decibels = 10 * np.log10(np.square(frames).mean(1) + (_FAINTEST_SOUND / 10) ** 2)
    windows = [np.hanning(span) / np.hanning(span).sum() for span in _SPANS]
    loudness = np.mean([np.convolve(decibels, window, "same") for window in windows], axis=0)
    # The slope into a pause that is out of reach must not win over a real, if shallower, one.
    is_dip = (loudness <= np.roll(loudness, 1)) & (loudness <= np.roll(loudness, -1))
    loudness[~is_dip] += np.ptp(loudness)
    margin = int(_SHORTEST_PIECE_SECONDS * _FRAMES_A_SECOND)

    def cut(start: int, stop: int) -> list[tuple[int, int]]:
        if stop - start <= longest:
            return [(start, stop)]
        first = start // hop + margin
        middle = hop * (first + int(np.argmin(loudness[first : stop // hop - margin])))
        return cut(start, middle) + cut(middle, stop)

    return cut(0, len(samples))
