"""From the times of tokens to the times of words."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from os.path import commonprefix
from typing import TYPE_CHECKING

from dragoman.decoding.hypotheses import Span
from dragoman.errors import InputError

if TYPE_CHECKING:
    pass
if TYPE_CHECKING:
    pass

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


@dataclass(frozen=True)
class Translation:
    """`score` is the log-probability over length ** length_penalty; `truncated` means a limit cut it.

    With `n_best`, `alternatives` holds that many distinct translations, best first, this one included.
    With `wait_k`, `delays` holds for each word of the text how many source words had been read by then.
    """

    text: str
    score: float
    truncated: bool
    alternatives: tuple[Translation, ...] = ()
    delays: tuple[int, ...] = ()


@dataclass(frozen=True)
class Transcript:
    """`score`, `truncated` and `alternatives` are as in `Translation`; only the best has `words`.

    `error` says why the audio could not be read. The text is then empty. With `chunk_ms`, `delays`
    holds for each word of the text how many milliseconds had been heard when it was committed.
    """

    id: str
    text: str
    words: tuple[Word, ...] = ()
    score: float = 0.0
    truncated: bool = False
    alternatives: tuple[Transcript, ...] = ()
    error: str | None = None
    seconds: float = 0.0
    delays: tuple[float, ...] = ()


@dataclass(frozen=True)
class Update:
    """What a push changed. Joined, a stream's `committed` texts are its whole output, spaces included."""

    committed: str  # new, and never taken back
    tentative: str  # the present guess at what follows it; it replaces the last one
    ended: bool = False  # an utterance, or the stream
    words: tuple[Word, ...] = ()  # those in `committed`, from a recogniser
    heard: Update | None = None  # where speech is being translated: the recogniser's update


def added_text(written: str, text: str) -> str:
    """What `text` has beyond `written`, even if detokenising has since moved a space."""
    if text.startswith(written):
        return text[len(written) :]
    letters = [index for index, character in enumerate(text) if not character.isspace()]
    count = len("".join(written.split()))
    return text[letters[count - 1] + 1 :] if count <= len(letters) else ""


def check_open(finished: bool) -> None:
    if finished:
        raise InputError("this stream has finished; start another with stream()")
