"""CommonMark with GitHub's extensions. pulldown-cmark tells where in the file each thing is."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import pyromark
import regex

from dragoman import limits
from dragoman.documents.html import Markup, escape, unescape
from dragoman.documents.segments import Kind, Part, Piece, Segments, render, text_pieces

_EXTENSIONS = (
    "TABLES FOOTNOTES STRIKETHROUGH TASKLISTS HEADING_ATTRIBUTES MATH GFM "
    "YAML_STYLE_METADATA_BLOCKS PLUSES_DELIMITED_METADATA_BLOCKS"
)
_EMPHASIS = {"Emphasis", "Strong", "Strikethrough"}
_LEAVES = {
    **dict.fromkeys(("Code", "InlineMath", "DisplayMath"), Kind.WORD),
    **{"FootnoteReference": Kind.HIDDEN, "SoftBreak": Kind.WRAP, "HardBreak": Kind.BREAK},
}
_INLINE = {*_EMPHASIS, *_LEAVES, "Link", "Image", "Text", "InlineHtml"}
# What site generators read before or beside Markdown: admonitions, tags, variables, wiki links, bare URLs.
_VERBATIM = re.compile(
    r"(^(?::::|!!! |\?\?\?\+? ).*|^\[TOC\]$|\{%[^{}]*%\}|\{:[^{}]*\})"
    r"|\{\{[^{}]*\}\}|\[\[[^][]*\]\]|\b(?:https?://|www\.)[^\s<]*[^\s<.,;:!?)'\"]|(?<!\w):[a-z_]+:(?!\w)"
)
_ESCAPED = re.compile(r"\\([!-/:-@[-`{-~])|&#?\w+;")
_LINE_START = "(?:^|\ufdd3[0-9]+\ufdd4)[ ]*"
_SYNTAX = regex.compile(
    rf"""[\\`*\[\]|~] | (?<![^\W_])_ | _(?![^\W_]) | <(?!\s) | &(?=\#?\w+;)
      | !(?=[\ufdd0\ufdd2]) | (?<=\s)\#(?=\#*$)
      | (?<={_LINE_START}) (?:[>\#] | [-+=:](?![\w.]))
      | (?<={_LINE_START}[0-9]{{1,9}}) [.)](?=\s|$|\ufdd3)""",
    regex.VERBOSE,
)
# Halves of surrogate pairs, which no text holds, stand outside the delimiters of emphasis for a while.
_BEFORE, _AFTER = "\ud800", "\ud801"
_TOO_CLOSE = regex.compile(rf"[^\W_](?={_BEFORE}(?:_|[*~]++\W))|(?<=(?:_|[^\w*~][*~]+){_AFTER})[^\W_]")


class _Node(NamedTuple):
    name: str
    start: int  # in bytes of UTF-8
    end: int
    details: Any
    children: "list[_Node]"


def read_markdown(text: str, segments: Segments) -> Part:
    options = pyromark.Options(sum(pyromark.Options[f"ENABLE_{name}"] for name in _EXTENSIONS.split()))
    source = text.encode()
    path = [_Node("", 0, len(source), None, [])]
    # The parser does not take CR alone for the end of a line.
    for event, span in pyromark.events_with_range(re.sub("\r(?!\n)", "\n", text), options=options):
        name, details = _named(event)
        if name == "End":
            path.pop()
            continue
        name, details = _named(details) if (opens := name == "Start") else (name, details)
        path[-1].children.append(node := _Node(name, span["start"], span["end"], details, []))
        path += [node] * opens
        if len(path) > limits.XML_DEPTH:
            line = source.count(b"\n", 0, node.start) + 1
            segments.refuse(f"Markdown nests deeper than {limits.XML_DEPTH} levels", line)
    reader, done = _Reader(source, segments), 0
    parts: list[Part] = []
    for start, end, part in reader.blocks(path[0]):
        parts += [reader.raw(done, start), part]
        done = end
    return [*parts, reader.raw(done, len(source))]


def _named(event: str | Mapping[str, Any]) -> tuple[str, Any]:
    return (event, None) if isinstance(event, str) else next(iter(event.items()))


class _Reader:
    def __init__(self, source: bytes, segments: Segments):
        self._source, self._segments, self._markup = source, segments, Markup(segments)

    def raw(self, start: int, end: int) -> str:
        return self._source[start:end].decode()

    def blocks(self, parent: _Node) -> Iterator[tuple[int, int, Part]]:
        """Each stretch that has text, and what is to replace it."""
        for is_inline, group in groupby(parent.children, lambda node: node.name in _INLINE):
            nodes = list(group)
            if is_inline:
                start, end = self._start(nodes[0]), self._end(nodes[-1])
                first = len(self._segments.texts)
                part = partial(_with_emphasis, self._add(nodes, start, end))
                self._markup.end_paragraph()
                yield start, end, self._segments.if_changed(first, part, self.raw(start, end))
                continue
            for node in nodes:
                if node.name == "HtmlBlock":
                    yield node.start, node.end, self._html(node)
                elif node.name not in ("CodeBlock", "MetadataBlock"):
                    yield from self.blocks(node)

    def _start(self, node: _Node) -> int:
        """The parser leaves out the backslash of an escape."""
        return node.start - (node.name == "Text" and self._source[node.start - 1 : node.start] == b"\\")

    def _end(self, node: _Node) -> int:
        """It also leaves out the brackets that end `[label][]`."""
        is_collapsed = node.name in ("Link", "Image") and node.details["link_type"] == "Collapsed"
        return node.end + 2 * (is_collapsed and self._source[node.end : node.end + 2] == b"[]")

    def _add(self, nodes: list[_Node], start: int, end: int) -> Part:
        return self._segments.add(self._pieces(nodes, start, end), _escape, "…")

    def _pieces(self, nodes: list[_Node], done: int, stop: int) -> Iterator[Piece]:
        for is_text, group in groupby(nodes, lambda node: node.name == "Text"):
            run = list(group)
            for node in [run[0]._replace(end=run[-1].end)] if is_text else run:
                start, end = max(done, self._start(node)), self._end(node)
                if start > done:
                    # Trailing spaces, or the indentation and > that continue a list or a quote.
                    yield Piece(self._markup.kept or Kind.SPACE, self.raw(done, start))
                yield from self._inline(node, start, end)
                done = end
        if done < stop:
            yield Piece(Kind.HIDDEN, self.raw(done, stop))

    def _inline(self, node: _Node, start: int, end: int) -> Iterator[Piece]:
        raw = self.raw(start, end)
        if node.name == "InlineHtml":
            # A tag that spans the lines of a quote has a > on each.
            is_quoted = "\n" in raw and ">" in raw[:-1]
            yield from [Piece(Kind.HIDDEN, raw)] if is_quoted else self._markup.pieces(raw)
        elif self._markup.kept:
            yield Piece(self._markup.kept, raw)
        elif node.name == "Text":
            yield from _text(raw)
        elif not node.children or (node.details and node.details["link_type"] in ("Autolink", "Email")):
            yield Piece(_LEAVES.get(node.name, Kind.WORD), raw)
        else:
            inner = self._start(node.children[0]), self._end(node.children[-1])
            opening, closing = self.raw(start, inner[0]), self.raw(inner[1], end)
            if node.name in _EMPHASIS:
                opening, closing = _BEFORE + opening, closing + _AFTER
            elif node.details["link_type"] in ("Shortcut", "Collapsed"):
                # Its text is also the label of its target, which stays.
                closing = f"][{node.details['id']}]"
            if node.name == "Image":
                yield Piece(Kind.HIDDEN, [opening, self._add(node.children, *inner), closing])
                return
            name = "a" if node.name == "Link" else node.name
            yield Piece(Kind.OPEN, opening, name=name)
            yield from self._pieces(node.children, *inner)
            yield Piece(Kind.CLOSE, closing, name=name)

    def _html(self, block: _Node) -> Part:
        """Within a quote, the > that opens each line is passed off as white space."""
        raw, done, masked = self.raw(block.start, block.end), block.start, ""
        for line in block.children:
            masked += self.raw(done, line.start).replace(">", "\x1f") + self.raw(line.start, line.end)
            done = line.end
        first = len(self._segments.texts)
        pieces = self._markup.pieces(masked + self.raw(done, block.end))
        part = self._segments.add(pieces, escape)
        return self._segments.if_changed(first, lambda texts: render(part, texts).replace("\x1f", ">"), raw)


def _text(raw: str) -> Iterator[Piece]:
    def plain(text: str) -> str:
        return _ESCAPED.sub(lambda found: found[1] or unescape(found[0]), text)

    done = 0
    for found in _VERBATIM.finditer(raw):
        yield from text_pieces(raw[done : found.start()], plain)
        yield Piece(Kind.STOP if found[1] else Kind.WORD, found[0])
        done = found.end()
    yield from text_pieces(raw[done:], plain)


def _escape(text: str) -> str:
    # Two code spans that touch would be read as one.
    return _SYNTAX.sub(r"\\\g<0>", re.sub("(\ufdd2[0-9]+\ufdd4)(?=\ufdd2)", r"\1 ", text))


def _with_emphasis(part: Part, texts: Sequence[str]) -> str:
    """Some emphasis does not count if it touches a letter, or other emphasis. It may touch a reference."""
    text = _TOO_CLOSE.sub(lambda letter: f"&#{ord(letter[0])};", render(part, texts))
    return text.replace(_AFTER + _BEFORE, "<!---->").replace(_BEFORE, "").replace(_AFTER, "")
