"""From the times of tokens to the times of words."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from os.path import commonprefix

from dragoman.decoding.ctc import Span

# A Chinese or Japanese character counts as a word, with any punctuation after it.
_IDEOGRAPH = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_WORD = re.compile(rf"[^\w\s]*[{_IDEOGRAPH}][^\w\s]*|[^\s{_IDEOGRAPH}]+")


@dataclass(frozen=True)
class Word:
    """Times are seconds into the file. `confidence` is CTC's probability for its least likely token."""

    word: str
    start: float
    end: float
    confidence: float


def timed_words(
    tokens: Sequence[int],
    spans: Sequence[Span] | None,
    text_of: Callable[[Sequence[int]], str],
    frame_seconds: float,
    start: float,
    end: float,
) -> list[Word]:
    """The words of audio that runs from `start` to `end`. With no spans, tokens are spread evenly."""
    if spans is None:
        spans = [Span(index, index + 1, 0.0) for index in range(len(tokens))]
        frame_seconds = (end - start) / len(tokens)
    text = text_of(tokens)
    # How much of the text is complete after each token. A byte may complete nothing.
    prefixes = (text_of(tokens[:count]) for count in range(1, len(tokens) + 1))
    ends = list(accumulate((len(commonprefix([text, prefix])) for prefix in prefixes), max))  # noqa: RUF071
    words = []
    for match in _WORD.finditer(text):
        own = spans[bisect_right(ends, match.start()) : bisect_left(ends, match.end()) + 1]
        times = (min(end, start + frame * frame_seconds) for frame in (own[0].start, own[-1].stop))
        first, last = (round(time, 3) for time in times)
        words.append(Word(match[0], first, last, round(min(span.probability for span in own), 4)))
    return words
