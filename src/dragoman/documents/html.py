"""HTML, whole or as it occurs in Markdown. It is cut into tokens and not rebuilt, so tags stay as written."""

import html
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from html.parser import HTMLParser
from itertools import accumulate, pairwise
from typing import NamedTuple

from dragoman.documents.segments import Kind, Part, Piece, Segments, text_pieces
from dragoman.text.languages import same_language, standard


def _names(names: str) -> set[str]:
    return set(names.split())


# These end a sentence, as do custom elements. Any other is within one, as in a browser.
_BLOCKS = _names(
    """
    address area article aside audio base blockquote body button canvas caption center col colgroup datalist
    dd details dialog div dl dt embed fieldset figcaption figure footer form frame frameset h1 h2 h3 h4 h5
    h6 head header hgroup hr html iframe label legend li link main map menu meta nav noscript object ol
    optgroup option p pre script search section select source style summary table tbody td template textarea
    tfoot th thead title tr track ul video xmp
    """
)
_VOID = _names("area base br col embed hr img input link meta param source track wbr")
_VOID_KINDS = {"br": Kind.BREAK, "input": Kind.WORD}
_KEPT = _names("code kbd math pre rp rt samp script style svg textarea tt var xmp")
_CELLS = _names("p td th")
# The elements that a start tag closes, as their end tags may be left out.
_CLOSES = {
    **dict.fromkeys(_names("blockquote div dl h1 h2 h3 h4 h5 h6 ol p pre section table ul"), _names("p")),
    **dict.fromkeys(("dd", "dt"), _names("p dd dt")),
    **{"li": {"p", "li"}, "option": {"option"}, "td": _CELLS, "th": _CELLS, "tr": _CELLS | {"tr"}},
}
_TEXT_ATTRIBUTES = _names("alt title placeholder label aria-label aria-description aria-placeholder")
_TEXT_META = re.compile("((og|twitter):)?(description|title|image:alt)|keywords", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""(?<=[\s"'/])([^\s"'/=>]++)\s*+=\s*+(?:"([^"]*)"|'([^']*)'|([^\s>]+))""")
# Browsers show these as one space, and server-side templates fill in the others.
_SPACES = re.compile("[ \t\r\n\f\x1f]+")
_TEMPLATE = re.compile(r"(\{\{[^{}]*\}\}|\{%[^{}]*%\}|<%[^<]*?%>)")

escape = partial(html.escape, quote=False)


class _Token(NamedTuple):
    at: int
    kind: str  # "text", "start", "end", "empty" or "other"
    tag: str = ""
    attributes: Sequence[tuple[str, str | None]] = ()


class _Tokenizer(HTMLParser):
    CDATA_CONTENT_ELEMENTS = ("script", "style", "textarea", "xmp")  # type: ignore[misc]

    def __init__(self, source: str):
        super().__init__()
        self._lines = [0, *accumulate(len(line) + 1 for line in source.split("\n"))]
        self.tokens: list[_Token] = []
        # Python cannot read a number of thousands of digits, nor every <![section]>. Offsets stay the same.
        source = re.sub(r"&(?=#[0-9]{100})", " ", source).replace("<![", "<! ")
        # The "<" lets the last text out. `close` would too, but takes quadratic time on unfinished tags.
        self.feed(source + "<")
        self._add("other")

    def _add(self, kind: str, tag: str = "", attributes: Sequence[tuple[str, str | None]] = ()) -> None:
        line, column = self.getpos()
        if not (kind == "text" and self.tokens and self.tokens[-1].kind == "text"):
            self.tokens.append(_Token(self._lines[line - 1] + column, kind, tag, attributes))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add("empty" if tag in _VOID else "start", tag, attrs)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add("empty", tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        self._add("end", tag)

    def handle_data(self, data: str) -> None:
        self._add("text")

    def handle_comment(self, data: str) -> None:
        self._add("other")

    handle_decl = handle_pi = handle_comment  # type: ignore[assignment]


class Markup:
    """Follows which elements are open, to know whether the text at hand is to be kept."""

    def __init__(self, segments: Segments, *, attributes: bool = True):
        self._segments, self._has_attributes = segments, attributes
        # Each with the kind of piece that its whole content is, or None where that is translated.
        self._open: list[tuple[str, Kind | None]] = []
        self._counts: Counter[str] = Counter()

    @property
    def kept(self) -> Kind | None:
        return self._open[-1][1] if self._open else None

    def end_paragraph(self) -> None:
        while self._open and (self.kept is Kind.WORD or _is_inline(self._open[-1][0])):
            self._pop()

    def pieces(self, source: str, *, whole: bool = False) -> Iterator[Piece]:
        tokens = _Tokenizer(source).tokens
        # What is never closed runs to the end, as in a browser.
        rest = source[tokens[-1].at :]
        if whole and rest.strip() not in ("", "<"):
            line = source.count("\n", 0, tokens[-1].at) + 1
            self._segments.refuse("a tag, quote, comment or script that begins here is never closed", line)
        for token, following in pairwise(tokens):
            raw = source[token.at : following.at]
            if token.kind == "text" and not self.kept:
                yield from _text(raw)
            elif token.kind == "end":
                yield self._end(token.tag, raw)
            elif token.tag:
                yield self._start(token, raw)
            else:
                yield Piece(self.kept or Kind.HIDDEN, raw)
        yield from [Piece(Kind.STOP, rest)] if rest else []

    def _pop(self) -> tuple[str, Kind | None]:
        self._counts[self._open[-1][0]] -= 1
        return self._open.pop()

    def _start(self, token: _Token, raw: str) -> Piece:
        tag, attributes = token.tag, {name: (value or "").lower() for name, value in token.attributes}
        while self._open and self._open[-1][0] in _CLOSES.get(tag, ()):
            self._pop()
        outer = kept = self.kept
        is_marked = (
            attributes.get("translate") == "no" or "notranslate" in attributes.get("class", "").split()
        )
        if outer is Kind.STOP and attributes.get("translate") == "yes":
            kept = None
        if not kept and (is_marked or tag in _KEPT):
            kept = Kind.WORD if _is_inline(tag) else Kind.STOP
        is_plain = is_marked or (outer and kept) or not self._has_attributes
        written = raw if is_plain else self._with_attributes(raw, tag, attributes)
        if token.kind == "start":
            self._open.append((tag, kept))
            self._counts[tag] += 1
        kind = Kind.OPEN if token.kind == "start" else _VOID_KINDS.get(tag, Kind.HIDDEN)
        return Piece(outer or kept or (kind if _is_inline(tag) else Kind.STOP), written, name=tag)

    def _end(self, tag: str, raw: str) -> Piece:
        kept = None
        if self._counts[tag]:
            name = ""
            while name != tag:
                name, kept = self._pop()
        return Piece(self.kept or kept or (Kind.CLOSE if _is_inline(tag) else Kind.STOP), raw, name=tag)

    def _with_attributes(self, raw: str, tag: str, attributes: dict[str, str]) -> Part:
        names = _TEXT_ATTRIBUTES
        if tag == "input" and attributes.get("type") in ("button", "reset", "submit"):
            names = names | {"value"}
        if tag == "meta" and _TEXT_META.fullmatch(attributes.get("name") or attributes.get("property", "")):
            names = names | {"content"}
        parts: list[Part] = []
        done = 0
        for found in _ATTRIBUTE.finditer(raw):
            name, group = found[1].lower(), found.lastindex or 0
            value: Part = found[group]
            if name in names:
                first, quotes = len(self._segments.texts), '"' * (group == 4)
                translated = self._segments.add(
                    _text(found[group]), partial(_in_quotes, "'" if group == 3 else '"')
                )
                value = self._segments.if_changed(first, [quotes, translated, quotes], value)
            elif name in ("lang", "xml:lang"):
                value = self._language(found[group], tag)
            parts += [raw[done : found.start(group)], value]
            done = found.end(group)
        return [*parts, raw[done:]]

    def _language(self, named: str, tag: str) -> str:
        source, target = self._segments.source_lang, self._segments.target_lang
        is_source = named and (same_language(named, source) if source else tag == "html")
        return standard(target) if target and is_source else named


def read_html(text: str, segments: Segments) -> Part:
    return segments.add(Markup(segments).pieces(text, whole=True), escape)


def read_fragment(text: str, segments: Segments) -> Part:
    """Any part of a page. Nothing is refused, and tags stay whole, as LibreTranslate's clients expect."""
    return segments.add(Markup(segments, attributes=False).pieces(text), escape)


def _is_inline(tag: str) -> bool:
    return tag not in _BLOCKS and "-" not in tag


def unescape(raw: str) -> str:
    return _SPACES.sub(" ", html.unescape(re.sub(r"&#[0-9]{100,};?", "\ufffd", raw)))


def _text(raw: str) -> Iterator[Piece]:
    for index, each in enumerate(_TEMPLATE.split(raw)):
        if index % 2:
            yield Piece(Kind.HIDDEN if each.startswith("{%") else Kind.WORD, each)
            continue
        for run in re.split("((?:&nbsp;|&#160;|&#x[aA]0;)+)", each):
            pieces = text_pieces(run, unescape)
            yield from (
                piece._replace(kind=Kind.SPACE) if piece.text.isspace() else piece for piece in pieces
            )


def _in_quotes(quote: str, text: str) -> str:
    return escape(text).replace(quote, html.escape(quote))
