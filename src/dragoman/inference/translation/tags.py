"""Puts a source's inline tags into its translation. The model never sees them, so they stay well formed.

A short phrase is found by its own translation. A longer one, or a gap, keeps its place in the sentence.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
import regex

from dragoman.text.scripts import word_spans

_CORE = regex.compile(r"[\w\p{Co}](?:.*[\w\p{Co}])?", regex.DOTALL)
_WORD = regex.compile(r"\w+|\p{Co}")
_PRIVATE = regex.compile(r"\p{Co}")
_MOST_PHRASE_WORDS = 8
# A phrase is sought among so many words on either side of its expected place.
_REACH = 60
_SHORTEST_STEM, _LONGEST_ENDING = 3, 2
_TELLING_BYTES = 4
# Against 1 for words that all match: twice the expected length, and a place so many characters away.
_LENGTH_COST, _FAR = 0.3, 300
# A gap moves so many characters to follow a comma or a full stop.
_PULL_OF_PUNCTUATION = 8

Range = tuple[int, int]


@dataclass(eq=False)
class Tag:
    """A pair of tags around some of the source or, with no `closing`, a gap between two words."""

    start: int
    stop: int
    opening: str
    closing: str | None = None
    inside: "list[Tag]" = field(default_factory=list)
    is_space: bool = False  # a gap that has no other white space to part its words

    def flattened(self) -> list[tuple[int, str]]:
        """Each tag and its place, in the source's order."""
        inside = [each for tag in self.inside for each in tag.flattened()]
        return [(self.start, self.opening), *inside, (self.stop, self.closing or "")]

    @property
    def holds_a_gap(self) -> bool:
        return any(each.closing is None or each.holds_a_gap for each in self.inside)


def phrases(tags: Iterable[Tag], source: str, sentences: Sequence[Range]) -> Iterator[Tag]:
    """The pairs whose words need a translation of their own."""
    for tag in tags:
        text = source[tag.start : tag.stop]
        is_short = 0 < len(list(word_spans(text))) <= _MOST_PHRASE_WORDS and not tag.holds_a_gap
        is_within = any(start <= tag.start and tag.stop <= stop for start, stop in sentences)
        if is_short and is_within and (tag.start, tag.stop) not in sentences:
            yield tag
        yield from phrases(tag.inside, source, sentences)


class Placing:
    """`sentences` has each one's range in the source and the target; `alone`, what `phrases` became."""

    def __init__(
        self, source: str, target: str, sentences: Sequence[tuple[Range, Range]], alone: Mapping[Tag, str]
    ):
        self._source, self._target, self._alone = source, target, alone
        self._anchors = np.array(sentences or [((0, 0), (0, 0))]).transpose(1, 0, 2).reshape(2, -1)
        self._words = np.array(list(word_spans(target)), int).reshape(-1, 2)

    def tagged(self, tags: Sequence[Tag], start: int, stop: int) -> str:
        """This range of the translation, with these tags."""
        places: dict[Tag, Range] = {}
        done = start
        for tag in (each for each in tags if each.closing is not None and each not in self._alone):
            first = self._edge(tag.start, 0, done, stop)
            places[tag] = first, (done := self._edge(tag.stop, 1, first, stop))
        for tag in (each for each in tags if each in self._alone):
            places[tag] = self._phrase(tag, start, stop, list(places.values())) or (stop, stop)
        # Gaps keep their order, also against those within the longer pairs.
        done, ordered = start, [each for each in tags if each not in self._alone]
        for index, tag in enumerate(ordered):
            if tag not in places:
                limit = next((places[each][0] for each in ordered[index:] if each in places), stop)
                places[tag] = (at := self._gap(tag.start, done, limit, places.values())), at
            done = places[tag][1]

        text, done = "", start
        for tag in sorted(tags, key=places.__getitem__):
            first, last = places[tag]
            # A link must keep some words, even if the translation has none left for it.
            spare = _PRIVATE.sub("", self._alone.get(tag, "")) if first == last else ""
            words = self.tagged(tag.inside, first, last) + spare
            text += self._target[done:first] + " " * bool(spare) + tag.opening + words + (tag.closing or "")
            done = last + (tag.is_space and self._target[last:stop].startswith(" "))
        return text + self._target[done:stop]

    def _expected(self, position: int) -> float:
        return float(np.interp(position, *self._anchors))

    def _between(self, start: int, stop: int) -> list[Range]:
        """The words there, cut to fit."""
        starts, stops = self._words.T
        first, last = np.searchsorted(stops, start, "right"), np.searchsorted(starts, stop)
        return [(a, b) for a, b in self._words[first:last].clip(start, stop).tolist() if a < b]

    def _near(self, position: int, start: int, stop: int) -> list[Range]:
        at = min(max(round(self._expected(position)), start), stop)
        nearest = int(np.searchsorted(self._words[:, 1], at))
        window = self._words[max(0, nearest - _REACH) : nearest + _REACH]
        return self._between(max(start, window.min(initial=stop)), min(stop, window.max(initial=start)))

    def _edge(self, position: int, side: int, start: int, stop: int) -> int:
        """The start or end of the word that is nearest to where this place of the source went."""
        expected, edges = self._expected(position), [word[side] for word in self._near(position, start, stop)]
        return min(edges, key=lambda edge: abs(edge - expected), default=start)

    def _gap(self, position: int, start: int, stop: int, taken: Iterable[Range]) -> int:
        if not position or position >= len(self._source):
            return stop if position else start
        expected, taken = self._expected(position), list(taken)
        # Not the last word, so that both sides get some.
        ends = [end for _, end in self._near(position, start, stop) if end < len(self._target)]
        pull = 0 if self._source[position - 1].isalnum() else _PULL_OF_PUNCTUATION
        return min(
            (end for end in ends if not any(first < end < last for first, last in taken)),
            key=lambda end: abs(end - expected) + pull * self._target[end - 1].isalnum(),
            default=start,
        )

    def _phrase(self, tag: Tag, start: int, stop: int, taken: list[Range]) -> Range | None:
        """The free words that best match the phrase's own translation, and failing that its place."""
        phrase, alone = self._source[tag.start : tag.stop], self._alone[tag]
        expected, length = self._expected(tag.start), max(1, len(list(word_spans(alone))))
        words, wanted = self._near(tag.start, start, stop), _stems(f"{alone} {phrase}")
        matches = [0, *accumulate(_weight(_stems(self._target[slice(*word)]) & wanted) for word in words)]
        windows = {
            (words[first][0], words[first + size - 1][1]): (
                (matches[first + size] - matches[first]) / max(size, (size + length) / 2)
                - _LENGTH_COST * abs(size - length) / length
                - abs(words[first][0] - expected) / _FAR
            )
            for size in range(1, length + 3)
            for first in range(len(words) - size + 1)
        }
        free = (each for each in windows if not any(a < each[1] and each[0] < b for a, b in taken))
        if not (best := max(free, key=windows.__getitem__, default=None)):
            return None
        # Punctuation stays outside, unless the source had it inside.
        core = _CORE.search(self._target, *best)
        return (
            core.start() if core and _CORE.match(phrase[0]) else best[0],
            core.end() if core and _CORE.match(phrase[-1]) else best[1],
        )


def _weight(shared_stems: set[str]) -> float:
    """A short word, such as an article, says little about where a phrase is."""
    return min(1.0, max((len(stem.encode()) for stem in shared_stems), default=0) / _TELLING_BYTES)


def _stems(text: str) -> set[str]:
    """A word alone may have another case or ending than in a sentence."""
    words = (word for span in word_spans(text) for word in _WORD.findall(text[slice(*span)].casefold()))
    return {
        word[: max(_SHORTEST_STEM, len(word) - cut)] for word in words for cut in range(_LONGEST_ENDING + 1)
    }
