"""Takes the text out of plain text or HTML, and puts its translation in the same layout."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Mapping
from difflib import SequenceMatcher
from itertools import groupby
from typing import NamedTuple

from dragoman.data.units import has_unspaced_script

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
_LONGEST_MARKED_PASSAGE = 1000
_LEAST_SHARE_FOUND = 0.6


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
        self._parts = [
            _Passage(list(tokens)) if in_passage else "".join(each.source for each in tokens)
            for in_passage, tokens in groupby(_tokens(source), lambda token: token.kind != "kept")
        ]
        self.texts = [text for part in self._parts if isinstance(part, _Passage) for text in part.texts]

    def translated(self, translations: Mapping[str, str]) -> str:
        return "".join(
            part if isinstance(part, str) else part.translated(translations) for part in self._parts
        )


class _Token(NamedTuple):
    kind: str  # "text"; "open" or "close", for a tag within a sentence; or "kept"
    source: str


class _Marked(NamedTuple):
    """Words with the tags around them."""

    before: str
    text: str
    after: str


class _Passage:
    """Text with only inline tags in it, such as links.

    A model needs the whole sentence, but tells nothing of where a link's words went. So those are
    also translated alone, and looked for in the sentence. Failing that, the pieces are joined as they are.
    """

    def __init__(self, tokens: list[_Token]):
        self._tokens = tokens
        self._text = "".join(each.source for each in tokens if each.kind == "text")
        pieces = [_words(each.source) for each in tokens if _has_words(each)]
        is_worth_trying = len(pieces) > 1 and len(self._text) <= _LONGEST_MARKED_PASSAGE
        self._marked = _marked_words(tokens) if is_worth_trying else None
        self.texts = pieces + ([_words(self._text)] if self._marked else [])

    def translated(self, translations: Mapping[str, str]) -> str:
        if self._marked and (whole := _with_marks(translations[self.texts[-1]], self._marked, translations)):
            return _in_place_of(self._text, whole)
        return "".join(
            _in_place_of(each.source, _escaped(translations[_words(each.source)]))
            if _has_words(each)
            else each.source
            for each in self._tokens
        )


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


def _marked_words(tokens: list[_Token]) -> list[_Marked] | None:
    """None unless every outermost element is closed, and holds one stretch of words."""
    found, element, depth = [], list[_Token](), 0
    for token in tokens:
        depth += {"open": 1, "close": -1}.get(token.kind, 0)
        if depth or token.kind != "text":
            element.append(token)
        if element and depth <= 0:
            texts = [index for index, each in enumerate(element) if each.kind == "text"]
            if depth or len(texts) != 1 or not _has_words(element[texts[0]]):
                return None
            sources, at = [each.source for each in element], texts[0]
            found.append(_Marked("".join(sources[:at]), _words(sources[at]), "".join(sources[at + 1 :])))
            element = []
    return None if depth else found


def _with_marks(sentence: str, marked: list[_Marked], translations: Mapping[str, str]) -> str | None:
    places = []
    for each in marked:
        if not (place := _place_of(translations[each.text], sentence)):
            return None
        places.append((*place, each))
    result, done = "", 0
    for start, end, each in sorted(places):
        if start < done:
            return None
        result += _escaped(sentence[done:start]) + each.before + _escaped(sentence[start:end]) + each.after
        done = end
    return result + _escaped(sentence[done:])


def _place_of(words: str, sentence: str) -> tuple[int, int] | None:
    """Where the words are, if in one place only. Their case and their ending may differ there."""
    wanted, folded = words.lower().strip(" .。"), sentence.lower()
    start, _, size = SequenceMatcher(None, folded, wanted, autojunk=False).find_longest_match()
    found = folded[start : start + size]
    start, found = start + len(found) - len(found.lstrip()), found.strip()
    if (
        len(folded) != len(sentence)
        or len(found) <= _LEAST_SHARE_FOUND * len(wanted)
        or folded.count(found) > 1
    ):
        return None
    end = start + len(found)
    while _is_within_word(sentence, end):
        end += 1
    return None if _is_within_word(sentence, start) else (start, end)


def _is_within_word(text: str, at: int) -> bool:
    return 0 < at < len(text) and text[at - 1 : at + 1].isalnum() and not has_unspaced_script(text[at])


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
