"""Cuts a recording of any length at its pauses, holding only a little of it at a time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dragoman.audio.decoding import Samples
from dragoman.audio.voice import FRAMES_A_SECOND, Mask, runs, voiced_frames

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
# A cut would sooner fall in a sound this much louder than in speech.
_VOICE_DECIBELS = 20
# In frames: a stretch without speech that is cut out, and how much of it stays with the speech on each side.
_LONG_SILENCE, _KEPT_SILENCE = 200, 40


class Piece(NamedTuple):
    offset: int  # of its first sample in the recording
    samples: Samples
    margin: int = 0  # samples to add on each side
    voiced: Mask | None = None  # by the voice detector, if that is in use

    def may_hold_speech(self, rate: int) -> bool:
        """A long pause is cut into pieces of steady noise, in which a model would only invent words."""
        if not len(self.samples) or is_silent(len(self.samples) / rate, float(np.ptp(self.samples))):
            return False
        if self.voiced is not None:
            return bool(self.voiced.any())
        if not self.margin:
            return True
        return bool(
            np.ptp(np.convolve(_decibels(self.samples, rate), _WINDOWS[0], "valid")) > _STEADY_DECIBELS
        )

    def speech(self, rate: int) -> Mask:
        """The detector is slow to notice that speech has stopped, so its frames are narrowed by loudness."""
        is_loud = loud_frames(self.samples, rate // FRAMES_A_SECOND)
        return is_loud if self.voiced is None else self.voiced & is_loud[: len(self.voiced)]

    def clearest_pause(self, rate: int, first: int, stop: int) -> int:
        """Among these frames."""
        first = max(0, first)
        return first + int(np.argmin(_busyness(self, rate)[first : max(stop, first + 1)]))

    def split(self, frames: Sequence[int], rate: int) -> list["Piece"]:
        hop, margin, voiced = rate // FRAMES_A_SECOND, int(_MARGIN_SECONDS * rate), self.voiced
        return [
            Piece(
                self.offset + start * hop,
                self.samples[start * hop : stop * hop],
                margin,
                voiced if voiced is None else voiced[start:stop],
            )
            for start, stop in pairwise([0, *frames, len(self.samples)])
        ]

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
    blocks: Iterable[Samples], rate: int, whole_seconds: float, piece_seconds: float, *, vad: bool = False
) -> Iterator[Piece]:
    """Yield pieces that join up to the recording.

    One of up to `whole_seconds` stays whole. A longer one is cut into pieces of up to `piece_seconds`.
    With `vad`, the voice detector helps to find the pauses, and a long one is a piece of its own.
    """
    longest = int(max(piece_seconds, _LONG_WORD_SECONDS) * rate)
    window = max(_PIECES_HELD * longest, int(whole_seconds * rate))
    held, offset = np.zeros(0, np.float32), 0

    def pieces(samples: Samples, longest: int) -> list[Piece]:
        whole = Piece(offset, samples, voiced=voiced_frames(samples, rate) if vad else None)
        cuts = _cuts(whole, rate, longest)
        return whole.split(cuts, rate) if cuts or offset else [whole]

    for block in blocks:
        held = np.concatenate([held, block])
        # Windows have one size, so that the cuts do not depend on how the audio arrives.
        while len(held) > window:
            # The last piece ends where the window does, not at a pause, so it waits for what follows.
            *done, rest = pieces(held[:window], longest)
            yield from done
            held, offset = held[rest.offset - offset :], rest.offset
    yield from pieces(held, window if not offset and len(held) <= whole_seconds * rate else longest)


def merged(pieces: Iterable[Piece], longest: int) -> Iterator[Piece]:
    """Join neighbours up to so many samples, for a model whose work does not depend on a piece's length."""
    held = None
    for piece in pieces:
        fits = held and len(held.samples) + len(piece.samples) <= longest
        if held and fits and not (_is_long_silence(held) or _is_long_silence(piece)):
            masks = [each.voiced for each in (held, piece) if each.voiced is not None]
            voiced = np.concatenate(masks) if masks else None
            piece = held._replace(samples=np.append(held.samples, piece.samples), voiced=voiced)
        elif held:
            yield held
        held = piece
    if held:
        yield held


def _is_long_silence(piece: Piece) -> bool:
    voiced = piece.voiced
    return voiced is not None and not voiced.any() and len(voiced) >= _LONG_SILENCE - 2 * _KEPT_SILENCE


def loud_frames(samples: Samples, frame: int) -> NDArray[np.bool_]:
    """Which frames of so many samples stand out from the quiet between words."""
    decibels = _decibels(np.pad(samples, (0, -len(samples) % frame), "edge"), frame * FRAMES_A_SECOND)
    quiet, loud = np.percentile(decibels, [5, 95])
    return decibels > max(quiet + _QUIET_SHARE * (loud - quiet), loud - _SPEECH_DECIBELS)


def _cuts(piece: Piece, rate: int, longest: int) -> list[int]:
    """The frames around each long silence, then at the clearest pause in each part that is still too long."""
    hop, cuts = rate // FRAMES_A_SECOND, []
    for start, stop in runs(~piece.voiced) if piece.voiced is not None else ():
        if stop - start >= _LONG_SILENCE:
            cuts += [start + _KEPT_SILENCE] * (start > 0) + [stop - _KEPT_SILENCE] * (
                stop < len(piece.samples) // hop
            )
    if len(piece.samples) <= longest:
        return cuts
    busyness, shortest = _busyness(piece, rate), int(_SHORTEST_PIECE_SECONDS * FRAMES_A_SECOND)
    waiting = list(pairwise([0, *(cut * hop for cut in cuts), len(piece.samples)]))
    while waiting:
        start, stop = waiting.pop()
        if stop - start > longest:
            first = start // hop + shortest
            cuts.append(cut := first + int(np.argmin(busyness[first : stop // hop - shortest])))
            waiting += [(cut * hop, stop), (start, cut * hop)]
    return sorted(cuts)


def _busyness(piece: Piece, rate: int) -> Samples:
    """For each frame. It is least in the middle of a long, quiet pause."""
    decibels = _decibels(piece.samples, rate)
    if piece.voiced is not None:
        decibels = decibels + _VOICE_DECIBELS * piece.voiced
    smooth = np.mean(
        [np.convolve(decibels, window)[len(window) // 2 :][: len(decibels)] for window in _WINDOWS], axis=0
    )
    # The slope into a pause that is out of reach must not win over a real, if shallower, one.
    is_dip = (smooth <= np.roll(smooth, 1)) & (smooth <= np.roll(smooth, -1))
    smooth[~is_dip] += np.ptp(smooth)
    return smooth


def _decibels(samples: Samples, rate: int) -> Samples:
    hop = rate // FRAMES_A_SECOND
    # Differences stress the higher frequencies, so hum does not hide a pause, nor a soft "s" pass for one.
    frames = np.diff(samples[: len(samples) // hop * hop].reshape(-1, hop))
    return 10 * np.log10(np.square(frames).mean(1) + (_FAINTEST_SOUND / 10) ** 2)
