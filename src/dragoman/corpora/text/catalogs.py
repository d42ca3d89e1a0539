"""The reviewed translations in a PO or XLIFF file."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from dragoman.documents.document import decoded
from dragoman.documents.po import read_messages
from dragoman.documents.segments import Segments
from dragoman.documents.xliff import read_units
from dragoman.documents.xml import Node


class Entry(NamedTuple):
    """An untranslated one has an empty target, and a language that is not named is empty too."""

    line: int
    source: str
    target: str
    is_fuzzy: bool
    languages: tuple[str, str]


def is_xliff(start: bytes) -> bool:
    return bool(re.match(rb"(?s)[^!-~]*(<[?!].*)?<(\w+:)?xliff\s", start[:4000].replace(b"\0", b"")))


def read_entries(content: bytes, format: str, file: str, encoding: str | None) -> Iterator[Entry]:
    segments = Segments(file)
    text = decoded(content, format, segments, encoding)
    return _po_entries(text, segments) if format == "po" else _xliff_entries(text, segments)


def _po_entries(text: str, segments: Segments) -> Iterator[Entry]:
    header, messages = read_messages(text, segments)
    languages = header.get("x-source-language", ""), header["language"]
    for each in messages:
        # The last form is taken for the plural, and the first of two for the singular.
        keys = [key for key in each.fields if key.startswith("msgstr")]
        pairs = {"msgid": keys[0]} if keys == ["msgstr"] or len(keys) == 2 else {}
        pairs |= {"msgid_plural": keys[-1]} if "msgid_plural" in each.fields else {}
        for source, target in pairs.items():
            yield Entry(each.line, each.text(source), each.text(target), each.is_fuzzy, languages)


def _xliff_entries(text: str, segments: Segments) -> Iterator[Entry]:
    for unit in read_units(text, segments)[1]:
        source, target = (
            re.sub(" +", " ", _words(side)) if side else "" for side in (unit.source, unit.target)
        )
        yield Entry(unit.node.line, source, target * unit.is_translated, unit.needs_review, unit.languages)


def _words(node: Node) -> str:
    """Markup is left out, as it is from TMX, and a placeholder such as {name} stays."""
    if node.name in ("ph", "x"):
        code = node.get("equiv-text") or node.get("equiv") or "".join(each.text for each in node.children)
        return code if code and not re.search(r"[<>\\]", code) else " "
    is_markup = node.name in ("bpt", "ept", "it")
    return "" if is_markup else node.text + "".join(map(_words, node.children))
