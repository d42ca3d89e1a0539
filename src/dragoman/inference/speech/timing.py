"""From the frames of tokens to the times of words."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from os.path import commonprefix

import numpy as np

from dragoman.audio.voice import FRAMES_A_SECOND, Mask, runs
from dragoman.decoding.hypotheses import Span
from dragoman.inference.results import Word
from dragoman.inference.speech.phrases import spread_over
from dragoman.text.scripts import word_spans

# In frames. A shorter silence is the closure of a consonant, not a pause.
_LONGEST_CLOSURE = 20
# How far a word's sound may reach before its first token, and after its last.
_ONSET, _TAIL = 30, 50
_SHORTEST_WORD = 2


def timed_words(
    tokens: Sequence[int],
    spans: Sequence[Span] | None,
    text_of: Callable[[Sequence[int]], str],
    frame_seconds: float,
    start: float,
    end: float,
    margin: float,
) -> list[Word]:
    """The words of audio from `start` to `end`, whose frames begin `margin` seconds early.

    With no spans, the tokens are spread evenly.
    """
    if spans is None:
        spans = [Span(index, index + 1, 0.0) for index in range(len(tokens))]
        frame_seconds, margin = (end - start) / len(tokens), 0
    text = text_of(tokens)
    # How much of the text is complete after each token. A byte may complete nothing.
    prefixes = (text_of(tokens[:count]) for count in range(1, len(tokens) + 1))
    ends = list(accumulate((len(commonprefix([text, prefix])) for prefix in prefixes), max))  # noqa: RUF071
    words = []
    for begin, stop in word_spans(text):
        own = spans[bisect_right(ends, begin) : bisect_left(ends, stop) + 1]
        first, last = (start - margin + frame * frame_seconds for frame in (own[0].start, own[-1].stop))
        first = max(start, min(first, end - frame_seconds))
        last = min(end, max(last, first + frame_seconds))
        words.append(
            Word(
                text[begin:stop],
                round(first, 3),
                round(last, 3),
                round(min(span.probability for span in own), 4),
            )
        )
    return words


def spread_over_speech(text: str, is_speech: Mask, start: float, confidence: float) -> list[Word]:
    """The mask begins at `start` seconds."""
    stretches = start + np.array(runs(is_speech, _LONGEST_CLOSURE) or [(0, len(is_speech))]) / FRAMES_A_SECOND
    spoken = [Word("", first, last, round(confidence, 4)) for first, last in stretches.round(3).tolist()]
    return spread_over(text, spoken)


def on_speech(words: Sequence[Word], is_speech: Mask, start: float) -> list[Word]:
    """Keep each word within one stretch of speech, and let the words of a stretch fill it.

    Attention strays into pauses, and CTC marks a token with a peak far shorter than its sound.
    The mask begins at `start` seconds.
    """
    stretches = np.array(runs(is_speech, _LONGEST_CLOSURE))
    if not (words and len(stretches)):
        return list(words)
    frames = ((np.array([(each.start, each.end) for each in words]) - start) * FRAMES_A_SECOND).round()
    # The overlap with each stretch, or less than nothing by the distance from it.
    overlaps = np.minimum(frames[:, 1:], stretches[:, 1]) - np.maximum(frames[:, :1], stretches[:, 0])
    homes = np.where(overlaps.max(1) > -_ONSET, overlaps.argmax(1), -1)
    for home, members in groupby(range(len(words)), homes.__getitem__):
        if home >= 0:
            own = list(members)
            frames[own] = _filling(frames[own], *stretches[home])
    # Words stay in order, whatever their stretches.
    frames[1:, 0] = np.maximum(frames[1:, 0], np.maximum.accumulate(frames[:-1, 0]))
    frames[:, 1] = np.maximum(frames[:, 1], frames[:, 0] + _SHORTEST_WORD)
    times = (start + frames / FRAMES_A_SECOND).round(3).tolist()
    return [replace(word, start=first, end=last) for word, (first, last) in zip(words, times, strict=True)]


def _filling(frames: np.ndarray, first: int, stop: int) -> np.ndarray:
    starts, ends = frames[:, 0].clip(first, max(first, stop - _SHORTEST_WORD)), frames[:, 1].clip(first, stop)
    starts[0] = max(first, starts[0] - _ONSET)
    return np.stack([starts, np.minimum(ends + _TAIL, [*starts[1:], stop])], 1)
