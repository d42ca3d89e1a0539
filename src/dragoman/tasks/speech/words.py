"""From the times of tokens to the times of words."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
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

    def later(self, seconds: float) -> Word:
        return replace(self, start=round(self.start + seconds, 3), end=round(self.end + seconds, 3))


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
    for match in _WORD.finditer(text):
        own = spans[bisect_right(ends, match.start()) : bisect_left(ends, match.end()) + 1]
        first, last = (start - margin + frame * frame_seconds for frame in (own[0].start, own[-1].stop))
        first = max(start, min(first, end - frame_seconds))
        last = min(end, max(last, first + frame_seconds))
        words.append(
            Word(match[0], round(first, 3), round(last, 3), round(min(span.probability for span in own), 4))
        )
    return words
