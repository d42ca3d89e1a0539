"""Puts a source's inline tags into its translation. The model never sees them, so they stay well formed.

A short phrase is found by its own translation. A longer one, or a gap, keeps its place in the sentence.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import itemgetter

import regex

from dragoman.text.scripts import word_spans

_WORD = regex.compile(r"\w+|[^\s.,]")
_WORDLIKE = regex.compile(r"[\w\p{Co}]")
_PRIVATE = regex.compile(r"\p{Co}")
_MOST_PHRASE_WORDS = 16
# A tag's place is sought among so many words on either side of where it is expected.
_REACH = 60
# Against 1 for words that match wholly: e times the expected length, and a place so many characters away.
_LENGTH_COST, _FAR = 0.15, 500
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
        index = bisect_right(sentences, tag.start, key=itemgetter(0)) - 1
        if (
            is_short
            and index >= 0
            and tag.stop <= sentences[index][1]
            and (tag.start, tag.stop) != sentences[index]
        ):
            yield tag
        yield from phrases(tag.inside, source, sentences)


class Placing:
    """`sentences` has each one's range in the source and the target; `alone`, what `phrases` became."""

    def __init__(
        self, source: str, target: str, sentences: Sequence[tuple[Range, Range]], alone: Mapping[Tag, str]
    ):
        self._source, self._target, self._alone = source, target, alone
        self._sentences, self._words = sentences, list(word_spans(target))

    def tagged(self, tags: Sequence[Tag], start: int, stop: int) -> str:
        """This range of the translation, with these tags."""
        places: dict[Tag, Range] = {}
        done = start
        for tag in (each for each in tags if each.closing is not None and each not in self._alone):
            first = self._edge(tag.start, 0, done, stop)
            places[tag] = self._own_part(tag, first, done := self._edge(tag.stop, 1, first, stop))
        taken = sorted(places.values())
        for tag in (each for each in tags if each in self._alone):
            places[tag] = self._own_part(tag, *self._phrase(tag, start, stop, taken) or (stop, stop))
            insort(taken, places[tag])
        # Gaps keep their order, also against those within the longer pairs.
        done, ordered = start, [each for each in tags if each not in self._alone]
        limits = deque([*(places[each][0] for each in ordered if each in places), stop])
        for tag in ordered:
            if tag in places:
                limits.popleft()
            else:
                places[tag] = (at := self._gap(tag.start, done, limits[0], taken)), at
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

    def _own_part(self, tag: Tag, start: int, stop: int) -> Range:
        """The longest part that has no masked span from outside the pair, such as another element."""
        masks = set(_PRIVATE.findall(self._target, start, stop)) - set(self._source[tag.start : tag.stop])
        if not masks:
            return start, stop
        parts = regex.compile(rf"[^\s{''.join(masks)}]+(?:\s+[^\s{''.join(masks)}]+)*")
        found = (each.span() for each in parts.finditer(self._target, start, stop))
        return max(found, key=lambda part: part[1] - part[0], default=(start, start))

    def _sentence(self, position: int) -> tuple[Range, Range]:
        index = bisect_right(self._sentences, position, key=lambda each: each[0][0]) - 1
        return self._sentences[max(0, index)] if self._sentences else ((0, 0), (0, 0))

    def _expected(self, position: int) -> float:
        (start, stop), (first, last) = self._sentence(position)
        return first + (last - first) * min(1, max(0, position - start) / max(1, stop - start))

    def _near(self, position: int, start: int, stop: int) -> list[Range]:
        """The words around where this place of the source went, cut to fit."""
        at = bisect_right(self._words, min(max(self._expected(position), start), stop), key=itemgetter(1))
        words = ((max(a, start), min(b, stop)) for a, b in self._words[max(0, at - _REACH) : at + _REACH])
        return [(a, b) for a, b in words if a < b]

    def _edge(self, position: int, side: int, start: int, stop: int) -> int:
        """The start or end of the word that is nearest to where this place of the source went."""
        expected, edges = self._expected(position), [word[side] for word in self._near(position, start, stop)]
        return min(edges, key=lambda edge: abs(edge - expected), default=start)

    def _gap(self, position: int, start: int, stop: int, taken: list[Range]) -> int:
        if not position or position >= len(self._source):
            return stop if position else start
        if not _WORDLIKE.search(self._source, position):
            return max(start, min(stop, len(self._target.rstrip(self._source[position:]))))
        expected = self._expected(position)
        # Not the last word, so that both sides get some.
        ends = [end for _, end in self._near(position, start, stop) if end < len(self._target)]
        pull = 0 if self._source[position - 1].isalnum() else _PULL_OF_PUNCTUATION
        return min(
            (end for end in ends if not _overlaps(end, end, taken)),
            key=lambda end: abs(end - expected) + pull * self._target[end - 1].isalnum(),
            default=start,
        )

    def _phrase(self, tag: Tag, start: int, stop: int, taken: list[Range]) -> Range | None:
        """The free words of its sentence that are most like the phrase or its own translation."""
        phrase, expected = self._source[tag.start : tag.stop], self._expected(tag.start)
        _, sentence = self._sentence(tag.start)
        start, stop = max(start, sentence[0]), min(stop, sentence[1])
        # Punctuation stays outside, unless the source had it inside.
        marks = regex.escape("".join({each for each in phrase[0] + phrase[-1] if not each.isalnum()}))
        words = [
            core.span()
            for word in self._near(tag.start, start, stop)
            for core in regex.finditer(rf"[\w\p{{Co}}{marks}]+", self._target, pos=word[0], endpos=word[1])
        ]
        grams = [_trigrams(self._target[slice(*word)]) for word in words]
        models, length = (_trigrams(phrase), _trigrams(self._alone[tag])), self._expected(tag.stop) - expected
        worth: dict[Range, float] = {}
        for first, (begin, _) in enumerate(words):
            seen: set[str] = set()
            for (_, end), more in zip(
                words[first : first + 2 * _MOST_PHRASE_WORDS], grams[first:], strict=False
            ):
                if _overlaps(begin, end, taken):
                    break
                seen |= more
                worth[begin, end] = (
                    max(2 * len(seen & each) / (len(seen) + len(each) or 1) for each in models)
                    - _LENGTH_COST * abs(math.log((end - begin) / max(1, length)))
                    - abs(begin - expected) / _FAR
                )
        return max(worth, key=worth.__getitem__, default=None)


def _overlaps(start: int, stop: int, taken: list[Range]) -> bool:
    """`taken` is in order, and its ranges are apart."""
    index = bisect_left(taken, stop, key=itemgetter(0))
    return index > 0 and start < taken[index - 1][1]


def _trigrams(text: str) -> set[str]:
    """Of each word. A word alone may have another case or ending than in a sentence."""
    words = (
        f" {word} " for span in word_spans(text) for word in _WORD.findall(text[slice(*span)].casefold())
    )
    return {word[index : index + 3] for word in words for index in range(len(word) - 2)}
