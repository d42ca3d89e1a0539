"""Translation units, streamed from TMX. No entity is resolved and no DTD is fetched."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NoReturn
from xml.parsers import expat

from dragoman import limits
from dragoman.corpora.tables import Row
from dragoman.errors import InputError
from dragoman.text import languages
from dragoman.text.lines import BOM

# These hold the markup of the original document, not its words.
_NATIVE_CODE = {"bpt", "ept", "ph", "it", "ut"}
_standard_tag = lru_cache(maxsize=256)(languages.standard)


class Tmx:
    """One row for each `<tu>`, with its segments by language tag. To be iterated once.

    `source_lang` is the one that the file's header names, and is known once a row has been read.
    """

    def __init__(self, pieces: Iterable[str], file: str):
        self.file = file
        self.source_lang: str | None = None
        self._pieces = pieces
        self._skipped_lines = 0
        self._since_event = 0
        self._open_tags: list[str] = []
        self._finished: list[Row] = []
        self._unit = Row(0, {})
        self._language: str | None = None
        self._segment: list[str] | None = None
        self._segment_length = 0

        self._parser = expat.ParserCreate()
        self._parser.buffer_text = True
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.CharacterDataHandler = self._text
        self._parser.SkippedEntityHandler = self._unknown_entity
        self._parser.EntityDeclHandler = lambda *_: self._refuse("XML entity declarations are not allowed")

    def __iter__(self) -> Iterator[Row]:
        started = False
        for piece in self._pieces:
            if not started:
                # Expat allows nothing before the XML declaration; editors do.
                text = piece.lstrip(BOM).lstrip()
                self._skipped_lines += piece.count("\n") - text.count("\n")
                piece, started = text, bool(text)
            yield from self._feed(piece, final=False)
        if started:
            yield from self._feed("", final=True)

    def _feed(self, text: str, final: bool) -> list[Row]:
        if self._since_event > limits.LINE_CHARACTERS:
            self._refuse(f"a tag or comment is longer than {limits.LINE_CHARACTERS:,} characters")
        self._since_event += len(text)
        try:
            self._parser.Parse(text, final)
        except expat.ExpatError as error:
            cause = "the file is cut short" if final else expat.ErrorString(error.code)
            self._refuse(f"not well-formed XML: {cause}")
        rows, self._finished = self._finished, []
        return rows

    @property
    def _line(self) -> int:
        return self._parser.CurrentLineNumber + self._skipped_lines

    def _refuse(self, cause: str) -> NoReturn:
        raise InputError(cause, self.file, self._line) from None

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        tag = name.rpartition(":")[2].lower()
        if not self._open_tags and tag != "tmx":
            self._refuse(f"this XML is not TMX: it opens with <{name}>, not <tmx>")
        if len(self._open_tags) == limits.XML_DEPTH:
            self._refuse(f"XML nests deeper than {limits.XML_DEPTH} levels")
        self._open_tags.append(tag)
        self._since_event = 0
        if tag == "header":
            source = attributes.get("srclang", "*all*")
            self.source_lang = None if source.lower() in ("*all*", "") else _standard_tag(source)
        elif tag == "tu":
            self._unit = Row(self._line, {})
        elif tag == "tuv":
            # TMX 1.1 and 1.2 say `lang`.
            self._language = _standard_tag(attributes.get("xml:lang") or attributes.get("lang", ""))
        elif tag == "seg":
            self._segment, self._segment_length = [], 0

    def _text(self, text: str) -> None:
        self._since_event = 0
        if self._segment is not None and _NATIVE_CODE.isdisjoint(self._open_tags):
            self._segment.append(text)
            self._segment_length += len(text)
            if self._segment_length > limits.LINE_CHARACTERS:
                self._refuse(f"a segment is longer than the limit of {limits.LINE_CHARACTERS:,} characters")

    def _unknown_entity(self, name: str, is_parameter: bool) -> None:
        if self._segment is not None and _NATIVE_CODE.isdisjoint(self._open_tags):
            self._unit = self._unit._replace(fault="an entity that XML does not define, such as &nbsp;")

    def _end(self, name: str) -> None:
        tag = self._open_tags.pop()
        if tag == "seg" and self._segment is not None:
            if self._language:
                # A unit may offer alternatives in one language. The first is the preferred one.
                self._unit.cells.setdefault(self._language, "".join(self._segment))
            else:
                self._unit = self._unit._replace(fault="a segment with no xml:lang")
            self._segment = None
        elif tag == "tuv":
            self._language = None
        elif tag == "tu":
            self._finished.append(self._unit._replace(cells={}) if self._unit.fault else self._unit)
            self._unit = Row(self._line, {})
