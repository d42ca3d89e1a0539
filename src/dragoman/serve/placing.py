"""Guesses where some words of a source went in its translation, since a model does not say."""

from __future__ import annotations

from itertools import accumulate

import regex

from dragoman.text.units import split_units

_CORE = regex.compile(r"\w(?:.*\w)?", regex.DOTALL)
_SHORTEST_STEM, _LONGEST_ENDING = 3, 2
_TELLING_BYTES = 4
# Against 1 for a span whose words all match: a span of twice the length, and one a whole text away.
_LENGTH_COST, _DISTANCE_COST = 0.3, 0.5


class Placing:
    """No word of the translation is given out twice."""

    def __init__(self, translation: str, source_units: int):
        self._translation = translation
        self._spans: list[tuple[int, int]] = []
        for unit in map(str.strip, split_units(translation)):
            if (start := translation.find(unit, self._spans[-1][1] if self._spans else 0)) >= 0:
                self._spans.append((start, start + len(unit)))
        self._stems = [_stems(translation[start:end]) for start, end in self._spans]
        self._taken = [False] * len(self._spans)
        self._growth = len(self._spans) / source_units

    def span_of(self, words: str, first_unit: int, translated_alone: str) -> tuple[int, int] | None:
        """The characters that best match the words' own translation, and failing that their place."""
        wanted = {stem for unit in split_units(f"{translated_alone} {words}") for stem in _stems(unit)}
        matches = [0, *accumulate(_weight(stems & wanted) for stems in self._stems)]
        taken = [0, *accumulate(self._taken)]
        length, count = max(1.0, len(split_units(words)) * self._growth), len(self._spans)

        def worth(window: tuple[int, int]) -> float:
            first, stop = window
            return (
                (matches[stop] - matches[first]) / (stop - first)
                - _LENGTH_COST * abs(stop - first - length) / length
                - _DISTANCE_COST * abs(first - first_unit * self._growth) / count
            )

        sizes = range(max(1, round(length) - 1), round(length) + 2)
        windows = ((first, first + size) for size in sizes for first in range(count - size + 1))
        best = max((each for each in windows if taken[each[0]] == taken[each[1]]), key=worth, default=None)
        if best is None:
            return None
        first, stop = best
        self._taken[first:stop] = [True] * (stop - first)
        start, end = self._spans[first][0], self._spans[stop - 1][1]
        # Punctuation stays outside, unless the source had it inside.
        if core := _CORE.search(self._translation, start, end):
            start, end = (
                core.start() if words[0].isalnum() else start,
                core.end() if words[-1].isalnum() else end,
            )
        return start, end


def _weight(shared_stems: set[str]) -> float:
    """A short word, such as an article, says little about where a phrase is."""
    return min(1.0, max((len(stem.encode()) for stem in shared_stems), default=0) / _TELLING_BYTES)


def _stems(unit: str) -> set[str]:
    """A word alone may have another case or ending than in a sentence."""
    core = _CORE.search(unit.casefold())
    word = core[0] if core else unit
    return {
        word,
        *(word[:size] for size in range(max(_SHORTEST_STEM, len(word) - _LONGEST_ENDING), len(word))),
    }
