"""Cuts a recording of any length at its pauses, holding only a little of it at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from dragoman.data.audio.decoding import Samples

_FRAMES_A_SECOND = 100
# Loudness is averaged over both spans: the long one prefers long pauses, the short one finds their middle.
_SPANS = (15, 51)
_SHORTEST_PIECE_SECONDS = 0.5
_PIECES_HELD = 4
_SHORTEST_WORD_SECONDS = 0.1
_FAINTEST_SOUND = 1e-4  # about three steps of 16-bit audio


def is_silent(seconds: float, swing: float) -> bool:
    """Too short or too faint to hold a word. `swing` is from the lowest sample to the highest."""
    return seconds < _SHORTEST_WORD_SECONDS or swing < _FAINTEST_SOUND


def cut_at_pauses(
    blocks: Iterable[Samples], rate: int, whole_seconds: float, piece_seconds: float
) -> Iterator[tuple[int, Samples]]:
    """Yield pieces that join up to the recording, each with the index of its first sample.

    One of up to `whole_seconds` stays whole. A longer one is cut into pieces of up to `piece_seconds`.
    """
    longest = int(max(piece_seconds, 3 * _SHORTEST_PIECE_SECONDS) * rate)
    window = max(_PIECES_HELD * longest, int(whole_seconds * rate))
    held, offset = np.zeros(0, np.float32), 0
    for block in blocks:
        held = np.concatenate([held, block])
        # Windows have one size, so that the cuts do not depend on how the audio arrives.
        while len(held) > window:
            # The last piece ends where the window does, not at a pause, so it waits for what follows.
            *pieces, (rest, _) = _pieces(held[:window], rate, longest)
            yield from ((offset + start, held[start:stop]) for start, stop in pieces)
            held, offset = held[rest:], offset + rest
    if not offset and len(held) <= whole_seconds * rate:
        yield 0, held
    else:
        yield from ((offset + start, held[start:stop]) for start, stop in _pieces(held, rate, longest))


def _pieces(samples: Samples, rate: int, longest: int) -> list[tuple[int, int]]:
    """Cut at the clearest pause, and again in each part that is still too long."""
    hop = rate // _FRAMES_A_SECOND
    # Differences stress the higher frequencies, so hum does not hide a pause, nor a soft "s" pass for one.
    frames = np.diff(samples[: len(samples) // hop * hop].reshape(-1, hop))
    decibels = 10 * np.log10(np.square(frames).mean(1) + (_FAINTEST_SOUND / 10) ** 2)
    loudness = sum(
        np.convolve(decibels, np.hanning(span) / np.hanning(span).sum(), "same") for span in _SPANS
    )
    margin = int(_SHORTEST_PIECE_SECONDS * _FRAMES_A_SECOND)

    def cut(start: int, stop: int) -> list[tuple[int, int]]:
        if stop - start <= longest:
            return [(start, stop)]
        first = start // hop + margin
        middle = hop * (first + int(np.argmin(np.asarray(loudness)[first : stop // hop - margin])))
        return cut(start, middle) + cut(middle, stop)

    return cut(0, len(samples))
