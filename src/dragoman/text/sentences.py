"""Cutting a text that is too long for a model, at the least harmful places."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

# Latin, then Devanagari, Arabic, Urdu, Armenian, Ethiopic, Burmese and Khmer.
_STOPS = ".!?…" + "।॥؟۔։።፧။។"
_SENTENCE_END = re.compile(
    rf"""
      [。！？｡][。！？｡!?]*+ [”’」』）》】)]*+ (?!と|@@)       # needs no space after it
    | (?<![{_STOPS}]) [{_STOPS}]++
      (?: ["'”“’‘»«)\]]*+ (?:\s[”)\]](?=\s|$))*+ (?=\s)
        | (?<=[!?]) (?=[\u3040-\u9fff]) )
    """,
    re.VERBOSE,
)
_QUOTE = re.compile('"|&quot;')
_LONE_QUOTE = re.compile(r' (?:"|&quot;)(?= |$)')
_NEXT_CHARACTER = re.compile(r"\s*+(.?)")
_WORD_CHARACTER = re.compile(r"\w")
_FIRST_LETTER = re.compile(r"[^\W\d_]")
# Matched against the few characters before a full stop.
_ABBREVIATION = re.compile(
    r"""(?<![\w'’.-])(?:
        (?:[^\W\d_]{1,2}\.)*[A-Za-zÀ-žΑ-ωА-я]                      # J., U.S., z.B.
      | mrs?|ms|dr|prof|st|jr|sr|sra|mme|vs|cf|nr|bzw|ca|approx
      | (?:am|im|vom|zum|de[rnms])\ \d{1,2}                         # German ordinals: am 3. Mai
    )$""",
    re.VERBOSE | re.IGNORECASE,
)
_CLAUSE_END = re.compile(rf"[,;:–—،؛{_STOPS}](?=\s)|[，、；：](?!@@)")
_WORD_END = re.compile(r"\S(?<!@@)(?=\s)")
_TOKEN_END = re.compile(r"\S(?=\s)")


def split_to_fit(text: str, fits: Callable[[str], bool]) -> list[str]:
    """`[text]` if it fits. Otherwise its sentences, each cut further if it must be.

    Only the white space at the cuts is dropped. A single character is returned even if it does not fit.
    """
    if fits(text):
        return [text]
    pieces = []
    for sentence in split_sentences(text):
        pieces += [sentence] if fits(sentence) else _cut(sentence, fits, _CUTS)
    return pieces or [text]


def split_sentences(text: str) -> list[str]:
    """A stretch with no letter or digit, such as a closing emoji, stays with the sentence before it."""
    ends = [*_sentence_ends(text), len(text)]
    cuts = [start for start, end in pairwise(ends) if _WORD_CHARACTER.search(text, start, end)]
    return [
        sentence for start, end in pairwise([0, *cuts, len(text)]) if (sentence := text[start:end].strip())
    ]


def _sentence_ends(text: str) -> Iterator[int]:
    start = counted = quotes = 0
    for stop in _SENTENCE_END.finditer(text):
        end = stop.end()
        if _continues(text, start, stop):
            continue
        # In tokenised text, only the count so far tells a closing quote from an opening one.
        quotes += len(_QUOTE.findall(text, counted, end))
        counted = end
        if quotes % 2 and (quote := _LONE_QUOTE.match(text, end)):
            end = quote.end()
        yield (start := end)


def _continues(text: str, start: int, stop: re.Match[str]) -> bool:
    """Whether the sentence that began at `start` goes on after `stop`."""
    before = text[max(0, stop.start() - 16) : stop.start()]
    if before.endswith(" "):
        return before.endswith("@@ ")
    if stop.group() == "." and _ABBREVIATION.search(before):
        return True
    # A small letter after the stop means nothing in text that starts its sentences with one.
    first = _FIRST_LETTER.search(text, start, start + 16)
    following = _NEXT_CHARACTER.match(text, stop.end())
    return bool(first and first.group().isupper() and following and following.group(1).islower())


def _ends_of(pattern: re.Pattern[str]) -> Callable[[str], Sequence[int]]:
    return lambda text: [match.end() for match in pattern.finditer(text)]


def _letter_ends(text: str) -> Sequence[int]:
    """Positions that do not part a letter from its accents, or the halves of a joined emoji."""
    return [
        i
        for i in range(1, len(text))
        if unicodedata.category(text[i])[0] != "M" and "\u200d" not in text[i - 1 : i + 1]
    ]


def _character_ends(text: str) -> Sequence[int]:
    return range(1, len(text))


# Ways to find places to cut, best first.
_CUTS = (_ends_of(_CLAUSE_END), _ends_of(_WORD_END), _ends_of(_TOKEN_END), _letter_ends, _character_ends)


def _cut(text: str, fits: Callable[[str], bool], cuts: Sequence[Callable[[str], Sequence[int]]]) -> list[str]:
    """Cut a text that does not fit into long pieces, using a worse kind of cut only where needed."""
    if not cuts:
        return [text]
    bounds = [0, *(end for end in cuts[0](text) if end < len(text)), len(text)]
    if len(bounds) == 2:
        return _cut(text, fits, cuts[1:])
    pieces = []
    first = 0
    while first < len(bounds) - 1:
        last = _reach(text, bounds, first, fits)
        piece = text[bounds[first] : bounds[max(last, first + 1)]].strip()
        if piece:
            pieces += [piece] if last > first else _cut(piece, fits, cuts[1:])
        first = max(last, first + 1)
    return pieces


def _reach(text: str, bounds: Sequence[int], first: int, fits: Callable[[str], bool]) -> int:
    """The furthest bound that a piece from `bounds[first]` can reach; `first` if none.

    The stride doubles and then halves, so the cost follows the length of the piece, not of the text.
    """
    last, stride, growing = first, 1, True
    while stride:
        if last + stride < len(bounds) and fits(text[bounds[first] : bounds[last + stride]].strip()):
            last += stride
        else:
            growing = False
        stride = stride * 2 if growing else stride // 2
    return last
