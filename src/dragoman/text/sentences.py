"""Cutting text into sentences, and one that is too long for a model at the least harmful places.

sentencex knows each language's abbreviations. It sees only the word on either side of a full stop, since
it misreads tokenised text, and withdraws a boundary when a quote closes, which is too late in a live stream.
"""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import regex
import sentencex

from dragoman.text.languages import primary
from dragoman.text.scripts import HAN, KANA

# Latin, then Devanagari, Arabic, Urdu, Armenian, Ethiopic, Burmese and Khmer.
_STOPS = ".!?…" + "।॥؟۔։።፧။។"
_SENTENCE_END = regex.compile(
    rf"""
      [。！？｡][。！？｡!?]*+ [”’」』）》】)]*+ (?!と|@@)       # needs no space after it
    | (?<![{_STOPS}]) [{_STOPS}]++
      (?: ["'”“’‘»«)\]]*+ (?:\s[”)\]](?=\s|$))*+ (?=\s)
        | (?<=[!?]) (?=[{HAN}{KANA}]) )
    """,
    regex.VERBOSE,
)
_QUOTE = regex.compile('"|&quot;')
_LONE_QUOTE = regex.compile(r' (?:"|&quot;)(?= |$)')
_NEXT_WORD = regex.compile(r"\s*+(\w{0,20})")
_LAST_WORD = regex.compile(r"(?<![\w'’.-])\w+$")
_WORD_CHARACTER = regex.compile(r"[\p{L}\p{N}_]")
_FIRST_LETTER = regex.compile(r"\p{L}")
_LIST_MARK = regex.compile(r"\W*+(?:\d{1,3}(?:\.\d{1,3})*|[IVX]{1,4}) ?")
# Whatever the language, and whatever follows. Matched against the few characters before a full stop.
_NEVER_LAST = regex.compile(
    r"""(?<![\w'’.-])(?:
        (?:\p{L}{1,2}\.)*[A-Za-zÀ-žΑ-ωА-я]                         # J., U.S., z.B.
      | mrs?|ms|dr|prof|st|jr|sr|sra|mme|vs|cf|nr|bzw|ca|approx
      | (?:am|im|vom|beim|zu[mr]|de[rnms]|die|das)\ \d{1,2}         # German ordinals: im 19. Jahrhundert
    )$""",
    regex.VERBOSE | regex.IGNORECASE,
)
_UNLIKE_A_WORD = regex.compile(r"[b-df-hj-np-tv-xz]+|[\p{Lo}\p{M}]+", regex.IGNORECASE)
_CLAUSE_END = regex.compile(rf"[,;:–—،؛{_STOPS}](?=\s)|[，、；：](?!@@)")
_WORD_END = regex.compile(r"\S(?<!@@)(?=\s)")
_TOKEN_END = regex.compile(r"\S(?=\s)")


def split_to_fit(text: str, fits: Callable[[str], bool], language: str | None = None) -> list[str]:
    """`[text]` if it fits. Otherwise its sentences, each cut further if it must be.

    Only the white space at the cuts is dropped. A single character is returned even if it does not fit.
    """
    if fits(text):
        return [text]
    pieces = []
    for sentence in split_sentences(text, language):
        pieces += [sentence] if fits(sentence) else _cut(sentence, fits, _CUTS)
    return pieces or [text]


def split_sentences(text: str, language: str | None = None) -> list[str]:
    """A stretch with no letter or digit, such as a closing emoji, stays with the sentence before it."""
    ends = [*_sentence_ends(text, language), len(text)]
    cuts = [start for start, end in pairwise(ends) if _WORD_CHARACTER.search(text, start, end)]
    return [
        sentence for start, end in pairwise([0, *cuts, len(text)]) if (sentence := text[start:end].strip())
    ]


def ends_sentence(text: str, next_word: str, language: str | None = None) -> bool:
    """Whether a new sentence would begin with `next_word`, if it came after `text` and a space."""
    return split_sentences(f"{text} {next_word}", language)[-1:] == [next_word.strip()]


def _sentence_ends(text: str, language: str | None) -> Iterator[int]:
    start = counted = quotes = 0
    for stop in _SENTENCE_END.finditer(text):
        end = stop.end()
        if _continues(text, start, stop, language):
            continue
        # In tokenised text, only the count so far tells a closing quote from an opening one.
        quotes += len(_QUOTE.findall(text, counted, end))
        counted = end
        if quotes % 2 and (quote := _LONE_QUOTE.match(text, end)):
            end = quote.end()
        yield (start := end)


def _continues(text: str, start: int, stop: regex.Match[str], language: str | None) -> bool:
    """Whether the sentence that began at `start` goes on after `stop`."""
    before = text[max(0, stop.start() - 16) : stop.start()]
    following = _NEXT_WORD.match(text, stop.end())[1]
    if stop[0] == "." and _LIST_MARK.fullmatch(text, start, stop.start()):
        return True
    if before.endswith(" "):
        return before.endswith("@@ ")
    if stop[0] == "." and _is_abbreviated(before, following, language):
        return True
    # A small letter after the stop means nothing in text that starts its sentences with one.
    first = _FIRST_LETTER.search(text, start, start + 16)
    return bool(first and first[0].isupper() and following[:1].islower())


def _is_abbreviated(before: str, following: str, language: str | None) -> bool:
    """Whether a full stop between these belongs to an abbreviation or an ordinal."""
    if _NEVER_LAST.search(before):
        return True
    if not (following and (last := _LAST_WORD.search(before))):
        return False
    word, language = last[0], primary(language or "en")
    if word.isdecimal():
        return is_day(word, following)
    if following[0].isdecimal():
        # In German, sentencex would end no sentence before a number.
        return _is_one_sentence(word, "Number", language)
    # The lists also hold plain words, such as "me", "bien" and "Bart". Before a word, the shape must agree.
    is_title = word.istitle() and word != "No" and language != "de"
    return bool(is_title or _UNLIKE_A_WORD.fullmatch(word)) and _is_one_sentence(word, following, language)


def is_day(number: str, following: str) -> bool:
    """Whether a full stop between these is a date's. Only in German is there a capital after it: 12. Juli."""
    return len(number) <= 2 and following.isalpha() and _is_one_sentence(number, following, "de")


def _is_one_sentence(word: str, following: str, language: str) -> bool:
    return len(sentencex.segment(language, f"{word}. {following.capitalize()}")) == 1


def _ends_of(pattern: regex.Pattern[str]) -> Callable[[str], Sequence[int]]:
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
