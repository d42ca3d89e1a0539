"""Translation units, streamed from TMX. No entity is resolved and no DTD is fetched."""

import html
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import NoReturn

from charset_normalizer.utils import any_specified_encoding
from lxml import etree

from dragoman import limits
from dragoman.corpora.tables import Row
from dragoman.errors import InputError
from dragoman.text import languages
from dragoman.text.lines import BOM, decode
from dragoman.text.scripts import has_unspaced_script

# These hold the markup of the original document, not its words.
_NATIVE_CODE = {"bpt", "ept", "ph", "it", "ut"}
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_BREAK_TYPE = re.compile(r"(x-)?(lb|pb|cb|br|tab|\w*break)", re.IGNORECASE)
# In HTML, in other XML, and in RTF or a program's string.
_BREAK_CODE = re.compile(r"</?(br|p|div|li|td|(\w+:)?tab)\b|\\(n|t|line|par|tab)\b", re.IGNORECASE)
_MARKUP = re.compile(r"[<>\\]")
_INSIDE_A_WORD = re.compile(r"shy|wbr|hyphen|\\-")
_CONTROL = re.compile(r"[\0-\x08\v\f\x0e-\x1f\ufffe\uffff]")
# CDATA is matched only to be left as it is.
_REFERENCE = re.compile(r"(?s:<!\[CDATA\[.*?\]\]>)|&(?!(amp|lt|gt|quot|apos);)(#x?[\da-fA-F]{1,8}|\w+);")
_PARTS = [f"{{*}}{spelt}" for name in ("tmx", "header", "tu") for spelt in (name, name.upper(), name.title())]
# A non-character stands in for what XML does not allow, so that only its unit is lost.
_ILLEGAL = "\ufdd0"
_NOT_TMX = "this XML is not TMX: it does not open with <tmx>"
_standard_tag = lru_cache(maxsize=256)(languages.standard)


def is_xml(start: bytes) -> bool:
    return bool(re.match(rb"[^!-~]*<(\?xml|!DOCTYPE|tmx\b)", start[:1000].replace(b"\0", b"")))


class Tmx:
    """One row for each `<tu>`, with its segments by language tag. To be iterated once.

    `source_lang` is the one that the file's header names, and is known once a row has been read.
    """

    def __init__(self, blocks: Iterator[bytes], file: str, encoding: str | None = None):
        self.file = file
        self.source_lang: str | None = None
        start = next(blocks, b"")
        declared = any_specified_encoding(start.partition(b">")[0])
        self._pieces = decode(chain([start], blocks) if start else [], encoding or declared, file)
        self._line = 1

    def __iter__(self) -> Iterator[Row]:
        parser = etree.XMLPullParser(
            ("start", "end"),
            tag=_PARTS,
            encoding="utf-8",
            resolve_entities=False,
            remove_comments=True,
            remove_pis=True,
        )
        root = unit = None
        skipped_lines = since_event = 0
        started = ended = False
        for piece in _legal(self._pieces):
            if not started:
                # XML allows nothing before the declaration; editors do.
                text = piece.lstrip(BOM).lstrip()
                skipped_lines += piece.count("\n") - text.count("\n")
                piece, started = text, bool(text)
            with suppress(etree.XMLSyntaxError):  # The log has it, and those that lxml does not raise.
                parser.feed(piece.encode())
            since_event += len(piece)
            for event, element in parser.read_events():
                since_event, self._line = 0, element.sourceline + skipped_lines
                if root is None:
                    root = self._root_of(element)
                elif event == "start":
                    continue
                elif (name := _name(element.tag)) == "tu":
                    yield self._unit(unit := element)
                elif name == "header":
                    source = element.get("srclang") or "*all*"
                    self.source_lang = None if source.lower() == "*all*" else _standard_tag(source)
                ended = event == "end" and element is root
            if root is not None and root.xpath("/".join("*" * limits.XML_DEPTH)):
                self._refuse(f"XML nests deeper than {limits.XML_DEPTH} levels")
            if unit is not None:  # Those before it are done with, and would fill the memory.
                del unit.getparent()[: unit.getparent().index(unit)]
            for error in parser.feed_error_log.filter_from_fatals():
                self._line = error.line + skipped_lines
                self._refuse(f"not well-formed XML: {error.message}")
            if since_event > limits.LINE_CHARACTERS:
                cause = f"a unit, tag or comment is longer than {limits.LINE_CHARACTERS:,} characters"
                self._refuse(_NOT_TMX if root is None else cause)
        if started and not ended:
            self._refuse(_NOT_TMX if root is None else "not well-formed XML: the file is cut short")

    def _refuse(self, cause: str) -> NoReturn:
        raise InputError(cause, self.file, self._line)

    def _root_of(self, element: etree._Element) -> etree._Element:
        if _name(element.tag) != "tmx" or element.getparent() is not None:
            self._refuse(_NOT_TMX)
        dtd = element.getroottree().docinfo.internalDTD
        if dtd is not None and dtd.entities():
            self._refuse("XML entity declarations are not allowed")
        return element

    def _unit(self, unit: etree._Element) -> Row:
        cells: dict[str, str] = {}
        for segment in unit.iter("{*}seg", "{*}SEG", "{*}Seg"):
            variant = segment.getparent()
            # TMX 1.1 and 1.2 say `lang`.
            language = variant.get(_XML_LANG) or variant.get("lang")
            if not language:
                return Row(self._line, {}, "a segment with no xml:lang")
            text = _words(segment)
            if len(text) > limits.LINE_CHARACTERS:
                self._refuse(f"a segment is longer than the limit of {limits.LINE_CHARACTERS:,} characters")
            if _ILLEGAL in text:
                fault = "a control character, or an entity that XML does not define such as &nbsp;"
                return Row(self._line, {}, fault, text=text.replace(_ILLEGAL, "\ufffd"))
            # A unit may offer alternatives in one language. The first is the preferred one.
            cells.setdefault(_standard_tag(language), text)
        return Row(self._line, cells)


@lru_cache(maxsize=256)
def _name(tag: object) -> str:
    """A tag without its namespace. An entity has none."""
    return tag.rpartition("}")[2].lower() if isinstance(tag, str) else ""


def _legal(pieces: Iterator[str]) -> Iterator[str]:
    rest = ""
    for piece in pieces:
        piece = rest + piece
        # A reference may be cut in two.
        cut = re.search(r"&#?\w*$", piece[-40:])
        rest = cut[0] if cut else ""
        piece = _CONTROL.sub(_ILLEGAL, piece.removesuffix(rest))
        yield _REFERENCE.sub(_stand_in, piece) if "&" in piece else piece
    yield rest


def _stand_in(found: re.Match[str]) -> str:
    if number := re.fullmatch(r"&#(?:x(\w+)|(\d+));", found[0]):
        code = int(number[1], 16) if number[1] else int(number[2])
        if code in (9, 10, 13) or 32 <= code < 0xD800 or 0xE000 <= code < 0xFFFE or 0xFFFF < code < 0x110000:
            return found[0]
    return found[0] if found[0].startswith("<") else _ILLEGAL


def _words(element: etree._Element) -> str:
    """The text of a segment. A line feed stands for each tag that parts words."""
    text = element.text or ""
    for child in element:
        name, code, after = _name(child.tag), child.text or "", child.tail or ""
        if name not in _NATIVE_CODE:
            text += _words(child) if name else _ILLEGAL
        elif _BREAK_TYPE.fullmatch(child.get("type", "")) or _BREAK_CODE.search(code):
            text += "\n"
        elif name == "ph" and code and not len(child) and not _MARKUP.search(code):
            text += html.unescape(code)  # A placeholder, such as {name} or %s.
        elif name == "ph" and _are_words(text[-1:], after[:1]) and not _INSIDE_A_WORD.search(code):
            text += "\n"
        text += after
    return text


def _are_words(before: str, after: str) -> bool:
    """Whether two characters would run two words together."""
    return bool(re.fullmatch(r"[\w.,;:!?]\w", before + after)) and not has_unspaced_script(before + after)
