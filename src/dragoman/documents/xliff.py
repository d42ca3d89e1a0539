"""XLIFF 1.2 and 2. A unit with no translation gets a `<target>` that asks for review."""

import logging
import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from dragoman.documents.html import escape
from dragoman.documents.segments import Kind, Part, Piece, Segments, message_pieces
from dragoman.documents.xml import Node, parse, with_attributes
from dragoman.text.languages import same_language, standard

_REVIEW_1 = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
# Version 2 has no state that asks for review; "translated" is the one before "reviewed".
_REVIEW_2 = {"state": "translated", "subState": "dragoman:needs-review"}
_UNTRANSLATED = ("new", "needs-translation", "initial")
_HALVES = {
    **dict.fromkeys(("bpt", "bx", "sc", "sm"), Kind.OPEN),
    **dict.fromkeys(("ept", "ex", "ec", "em"), Kind.CLOSE),
    "it": Kind.HIDDEN,
}
_LINE_BREAK = re.compile(r"(xlf:|x-)?(lb|br)|LINE_BREAK.*")
# Angular writes each half of a pair of tags as a placeholder.
_NAMED_HALF = re.compile(r"(?:(START)|CLOSE)_(.*?)(?:_\d+)?")

log = logging.getLogger(__name__)


class Unit(NamedTuple):
    """A `<trans-unit>`, or a `<segment>` of version 2."""

    node: Node
    source: Node
    target: Node | None
    state: str
    declaring: Node  # the element that names its languages

    @property
    def languages(self) -> tuple[str, str]:
        named = self.declaring.get
        own = self.target.get("lang") if self.target else ""
        return named("source-language") or named("srcLang"), named("target-language") or named(
            "trgLang"
        ) or own

    @property
    def needs_review(self) -> bool:
        return self.state in _UNTRANSLATED or "needs-" in self.state + self.node.get("subState")

    @property
    def is_translated(self) -> bool:
        """Some tools fill a new target with a copy of the source."""
        content = self.target.content.strip() if self.target else ""
        is_copy = self.state in _UNTRANSLATED and content == self.source.content.strip()
        has_content = self.target and any(
            each.text.strip() or each.name not in ("", "mrk", "target") for each in self.target.walk()
        )
        return bool(has_content) and not is_copy


def read_units(text: str, segments: Segments) -> tuple[Node, list[Unit]]:
    """The whole file, and the units that are meant to be translated."""

    def units(node: Node, declaring: Node, translate: str) -> Iterator[Unit]:
        translate = node.get("translate") or translate
        if node.name in ("trans-unit", "segment"):
            source, target = node.child("source"), node.child("target")
            if source is None:
                segments.refuse(f"this <{node.name}> has no <source>", node.line)
            if translate != "no" and node.get("restype") != "x-gettext-domain-header":
                yield Unit(
                    node, source, target, node.get("state") or (target or node).get("state"), declaring
                )
            return
        for child in node.children:
            yield from units(child, child if child.get("source-language") else declaring, translate)

    tree = parse(text, segments.name)
    root = next(each for each in tree.children if each.name)
    if root.name != "xliff":
        segments.refuse(f"this XML is not XLIFF: it opens with <{root.name}>, not <xliff>", root.line)
    return tree, list(units(root, root, "yes"))


def read_xliff(text: str, segments: Segments) -> Part:
    tree, units = read_units(text, segments)
    for (source, target), line in {unit.languages: unit.declaring.line for unit in units}.items():
        segments.check_target(target, line)
        if source and segments.source_lang and not same_language(source, segments.source_lang):
            log.warning(
                "%s says it is in %s, but the model reads %s.", segments.name, source, segments.source_lang
            )
    new = {
        unit.node: unit
        for unit in units
        if not (unit.is_translated or segments.skips(unit.source.content, unit.node.line))
    }
    root = next(each for each in tree.children if each.name)
    if new and root.get("srcLang") and not root.get("trgLang") and segments.target_lang:
        # Version 2 requires it once there is a target.
        root.start = with_attributes(root.start, {"trgLang": standard(segments.target_lang)})
    return tree.rewritten(lambda node: _with_target(new[node], segments) if node in new else None)


def _with_target(unit: Unit, segments: Segments) -> Part:
    node, is_first_version = unit.node, unit.node.name == "trans-unit"
    source = node.child("seg-source") or unit.source
    is_preserved = "preserve" in (node.get("space"), source.get("space"))
    translation = segments.add(_pieces(source, Kind.BREAK if is_preserved else Kind.WRAP), _escape)
    start = f"<{source.prefix}target" + ' xml:space="preserve"' * (source.get("space") == "preserve") + ">"
    tag = with_attributes(unit.target.start if unit.target else start, _REVIEW_1 if is_first_version else {})
    target = [tag, translation, f"</{(unit.target or source).prefix}target>"]
    unapproved = {"approved": "no"} if node.get("approved") else {}
    parts: list[Part] = [with_attributes(node.start, unapproved if is_first_version else _REVIEW_2)]
    indent = ""
    for child in node.children:
        parts.append(target if child is unit.target else child.raw)
        if child is source and not unit.target:
            parts += [indent, target]
        indent = indent + child.start if child.start.isspace() else ""
    return [*parts, node.end]


def _pieces(parent: Node, line_end: Kind) -> Iterator[Piece]:
    kept_until = None  # the id of the <sm translate="no"> that is in force
    for is_text, group in groupby(parent.children, lambda node: not node.name):
        if is_text:
            text = "".join(node.text for node in group)
            yield from (
                [Piece(Kind.WORD, _escape(text))] if kept_until else message_pieces(text, _escape, line_end)
            )
            continue
        for node in group:
            name = node.get("rid") or node.get("startRef") or node.get("id")
            if kept_until or node.get("translate") == "no" or node.get("mtype") == "protected":
                if node.name in ("sm", "em") and kept_until in (None, name):
                    kept_until = name if node.name == "sm" else None
                yield Piece(Kind.WORD, node.raw)
            elif node.name in ("g", "pc", "mrk") and node.end:
                is_segment = node.get("mtype") == "seg"
                yield Piece(Kind.STOP if is_segment else Kind.OPEN, node.start, name=node.name)
                yield from _pieces(node, line_end)
                yield Piece(Kind.STOP if is_segment else Kind.CLOSE, node.end, name=node.name)
            elif node.name in _HALVES:
                yield Piece(_HALVES[node.name], node.raw, name=f"#{name}")
            elif half := _NAMED_HALF.fullmatch(name):
                yield Piece(Kind.OPEN if half[1] else Kind.CLOSE, node.raw, name=half[2])
            else:
                is_break = any(map(_LINE_BREAK.fullmatch, (node.get("ctype"), node.get("subType"), name)))
                yield Piece(Kind.BREAK if is_break else Kind.WORD, node.raw)


def _escape(text: str) -> str:
    return escape(text).replace("\r", "&#13;")
