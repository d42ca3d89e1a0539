"""Takes the text out of plain text or HTML, and puts its translation in the same layout."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Mapping
from itertools import accumulate, groupby
from typing import NamedTuple

import regex

from dragoman.text.units import split_units

_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")
# Whatever is left open runs to the end, as in a browser. That also keeps the search linear.
_MARKUP = re.compile(
    r"""<!--.*?(?:-->|\Z)
      | <(?P<raw>script|style|textarea)(?=[\s/>]).*?(?:</(?P=raw)\s*>|\Z)
      | <(?P<slash>/?)(?P<name>[a-z][^\s/>]*+)(?:=\s*+"[^"]*+"?|=\s*+'[^']*+'?|[^>])*+>?
      | <[!?/][^>]*+>?""",
    re.VERBOSE | re.DOTALL | re.IGNORECASE,
)
_INLINE = re.compile(
    "a|abbr|b|bdi|big|cite|del|dfn|em|font|g|i|ins|mark|q|s|small|span|strong|sub|sup|time|u"
)
_VOID = re.compile("area|base|br|col|embed|hr|img|input|link|meta|source|track|wbr")
_CODE = re.compile("code|kbd|math|pre|samp|svg|var")
_MARKED_TO_KEEP = re.compile(r"""\stranslate\s*=\s*["']?no\b|["'\s=]notranslate["'\s>]""", re.IGNORECASE)
_LETTER = re.compile(r"[^\W\d_]")
_MOST_TOKENS_A_PASSAGE = 200

_CORE = regex.compile(r"\w(?:.*\w)?", regex.DOTALL)
_SHORTEST_STEM, _LONGEST_ENDING = 3, 2
_TELLING_BYTES = 4
# Against 1 for a span whose words all match: a span of twice the length, and one a whole text away.
_LENGTH_COST, _DISTANCE_COST = 0.3, 0.5


class PlainText:
    """Each line is translated on its own, and the white space around it stays."""

    def __init__(self, source: str):
        self._source = source
        self.texts: list[str] = _LINE.findall(source)

    def translated(self, translations: Mapping[str, str]) -> str:
        return _LINE.sub(lambda line: translations[line[0]], self._source)


class Html:
    """Tags, comments and code stay exactly as written."""

    def __init__(self, source: str):
        self._parts: list[str | _Passage] = []
        for is_kept, group in groupby(_tokens(source), lambda token: token.kind == "kept"):
            tokens = list(group)
            self._parts += [each.source for each in tokens] if is_kept else _parts(tokens)
        self.texts = [text for part in self._parts if isinstance(part, _Passage) for text in part.texts]

    def translated(self, translations: Mapping[str, str]) -> str:
        return "".join(
            each if isinstance(each, str) else each.translated(translations) for each in self._parts
        )


class _Token(NamedTuple):
    kind: str  # "text"; "open" or "close", for a tag within a sentence; or "kept"
    source: str


class _Marked(NamedTuple):
    """Words with the tags around them."""

    before: str
    text: str
    after: str
    start: int  # in the units of their passage


class _Passage:
    """Text with inline tags, such as links. A model needs the whole sentence, so they go back later."""

    def __init__(self, elements: list[list[_Token]]):
        self._source = ""
        self._marked: list[_Marked] = []
        start = 0
        for element in elements:
            sources, at = [each.source for each in element], len(element) // 2
            text = _words(sources[at])
            if at:
                self._marked.append(_Marked("".join(sources[:at]), text, "".join(sources[at + 1 :]), start))
            self._source += sources[at]
            start += max(len(split_units(text)), bool(at))
        self._length = max(1, start)
        self.texts = [_words(self._source), *(each.text for each in self._marked)]

    def translated(self, translations: Mapping[str, str]) -> str:
        whole = translations[self.texts[0]]
        if not self._marked:
            return _in_place_of(self._source, _escaped(whole))
        placing = Placing(whole, self._length)
        spans = {
            each: placing.span_of(each.text, each.start, translations[each.text]) for each in self._marked
        }
        result, done = "", 0
        for (start, end), each in sorted((span, each) for each, span in spans.items() if span):
            result += _escaped(whole[done:start]) + each.before + _escaped(whole[start:end]) + each.after
            done = end
        # A link must not be lost, even if the translation has no word left for it.
        left = [each for each, span in spans.items() if not span]
        rest = "".join(f" {each.before}{_escaped(translations[each.text])}{each.after}" for each in left)
        return _in_place_of(self._source, result + _escaped(whole[done:]) + rest)


def _tokens(source: str) -> Iterator[_Token]:
    done, kept_name, kept_depth = 0, "", 0
    for match in _MARKUP.finditer(source):
        if match.start() > done:
            yield _Token("kept" if kept_depth else "text", source[done : match.start()])
        done, name, closes = match.end(), (match["name"] or "").lower(), bool(match["slash"])
        is_empty = not name or _VOID.fullmatch(name) or match[0].endswith("/>")
        kind = "kept"
        if is_empty:
            pass
        elif kept_depth:
            kept_depth += (name == kept_name) * (-1 if closes else 1)
        elif not closes and (_CODE.fullmatch(name) or _MARKED_TO_KEEP.search(match[0])):
            kept_name, kept_depth = name, 1
        elif _INLINE.fullmatch(name):
            kind = "close" if closes else "open"
        yield _Token(kind, match[0])
    if done < len(source):
        yield _Token("kept" if kept_depth else "text", source[done:])


def _parts(tokens: list[_Token]) -> Iterator[str | _Passage]:
    """An element that is not within a sentence, such as a link in a menu, is opened up."""
    for fits, group in groupby(_outermost(tokens), _fits_in_passage):
        elements = list(group)
        if fits and any(_has_words(each[0]) for each in elements):
            yield _Passage(elements)
            continue
        for first, *rest in elements:
            yield first.source
            if rest:
                yield from _parts(rest[:-1])
                yield rest[-1].source


def _outermost(tokens: list[_Token]) -> Iterator[list[_Token]]:
    """The tokens of each element. Text between elements is on its own, as is a tag without its partner."""
    ends, opened = {}, []
    for index, token in enumerate(tokens if len(tokens) <= _MOST_TOKENS_A_PASSAGE else []):
        if token.kind == "open":
            opened.append(index)
        elif token.kind == "close" and opened:
            ends[opened.pop()] = index
    start = 0
    while start < len(tokens):
        stop = ends.get(start, start) + 1
        yield tokens[start:stop]
        start = stop


def _fits_in_passage(element: list[_Token]) -> bool:
    depth = len(element) // 2
    is_simple = [each.kind for each in element] == [*["open"] * depth, "text", *["close"] * depth]
    return is_simple and (not depth or _has_words(element[depth]))


def _has_words(token: _Token) -> bool:
    return token.kind == "text" and bool(_LETTER.search(_unescaped(token.source)))


def _words(source: str) -> str:
    return " ".join(_unescaped(source).split())


def _unescaped(source: str) -> str:
    # No character has such a number, and Python refuses to read one of thousands of digits.
    return html.unescape(re.sub(r"&#[0-9]{100,};?", "\ufffd", source))


def _escaped(text: str) -> str:
    return html.escape(text, quote=False)


def _in_place_of(source: str, translation: str) -> str:
    """With the white space that was around the source."""
    text = _unescaped(source)
    return text[: len(text) - len(text.lstrip())] + translation + text[len(text.rstrip()) :]


class Placing:
    """Guesses where some words of a source went in its translation. No word is given out twice."""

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
