"""Cuts a recording of any length at its pauses, holding only a little of it at a time."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dragoman.audio.decoding import Samples

_FRAMES_A_SECOND = 100
# Loudness is averaged over both windows: the long one prefers long pauses, the short one finds their middle.
_WINDOWS = [np.hanning(span) / np.hanning(span).sum() for span in (15, 51)]
_SHORTEST_PIECE_SECONDS = 0.25
_LONG_WORD_SECONDS = 1.5
_PIECES_HELD = 4
_SHORTEST_WORD_SECONDS = 0.1
_FAINTEST_SOUND = 1e-4  # about three steps of 16-bit audio
_STEADY_DECIBELS = 6
_QUIET_SHARE, _SPEECH_DECIBELS = 0.25, 40
_MARGIN_SECONDS, _EDGE_SECONDS = 0.1, 0.03


class Piece(NamedTuple):
    offset: int  # of its first sample in the recording
    samples: Samples
    margin: int = 0  # samples to add on each side

    def may_hold_speech(self, rate: int) -> bool:
        """A long pause is cut into pieces of steady noise, in which a model would only invent words."""
        if not len(self.samples) or is_silent(len(self.samples) / rate, float(np.ptp(self.samples))):
            return False
        if not self.margin:
            return True
        return bool(
            np.ptp(np.convolve(_decibels(self.samples, rate), _WINDOWS[0], "valid")) > _STEADY_DECIBELS
        )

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
    longest = int(max(piece_seconds, _LONG_WORD_SECONDS) * rate)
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
    if not offset and len(held) <= max(whole_seconds * rate, longest):
        yield Piece(0, held)
    else:
        yield from (
            Piece(offset + start, held[start:stop], margin) for start, stop in _pieces(held, rate, longest)
        )


def merged(pieces: Iterable[Piece], longest: int) -> Iterator[Piece]:
    """Join neighbours up to so many samples, for a model whose work does not depend on a piece's length."""
    held = None
    for piece in pieces:
        if held and len(held.samples) + len(piece.samples) <= longest:
            piece = held._replace(samples=np.concatenate([held.samples, piece.samples]))
        elif held:
            yield held
        held = piece
    if held:
        yield held


def loud_frames(samples: Samples, frame: int) -> NDArray[np.bool_]:
    """Which frames of so many samples stand out from the quiet between words."""
    decibels = _decibels(np.pad(samples, (0, -len(samples) % frame), "edge"), frame * _FRAMES_A_SECOND)
    quiet, loud = np.percentile(decibels, [5, 95])
    return decibels > max(quiet + _QUIET_SHARE * (loud - quiet), loud - _SPEECH_DECIBELS)


def _pieces(samples: Samples, rate: int, longest: int) -> list[tuple[int, int]]:
    """Cut at the clearest pause, and again in each part that is still too long."""
    hop, decibels = rate // _FRAMES_A_SECOND, _decibels(samples, rate)
    loudness = np.mean([np.convolve(decibels, window, "same") for window in _WINDOWS], axis=0)
    # The slope into a pause that is out of reach must not win over a real, if shallower, one.
    is_dip = (loudness <= np.roll(loudness, 1)) & (loudness <= np.roll(loudness, -1))
    loudness[~is_dip] += np.ptp(loudness)
    shortest = int(_SHORTEST_PIECE_SECONDS * _FRAMES_A_SECOND)
    pieces, waiting = [], [(0, len(samples))]
    while waiting:
        start, stop = waiting.pop()
        if stop - start <= longest:
            pieces.append((start, stop))
        else:
            first = start // hop + shortest
            middle = hop * (first + int(np.argmin(loudness[first : stop // hop - shortest])))
            waiting += [(middle, stop), (start, middle)]
    return pieces


def _decibels(samples: Samples, rate: int) -> Samples:
    hop = rate // _FRAMES_A_SECOND
    # Differences stress the higher frequencies, so hum does not hide a pause, nor a soft "s" pass for one.
    frames = np.diff(samples[: len(samples) // hop * hop].reshape(-1, hop))
    return 10 * np.log10(np.square(frames).mean(1) + (_FAINTEST_SOUND / 10) ** 2)
