"""XML as a tree that keeps its bytes. Of the parsers at hand, only expat tells where each thing is."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from html import escape
from typing import NoReturn
from xml.parsers import expat

from dragoman import limits
from dragoman.documents.segments import Part
from dragoman.errors import InputError


@dataclass(eq=False, slots=True)
class Node:
    """An element, or with no `name` some text or a comment. Names in the root's namespace are bare."""

    name: str
    line: int
    attributes: dict[str, str] = field(default_factory=dict)
    start: str = ""  # the start tag, or all of what is no element
    children: "list[Node]" = field(default_factory=list)
    end: str = ""
    text: str = ""

    @property
    def raw(self) -> str:
        return self.start + self.content + self.end

    @property
    def content(self) -> str:
        return "".join([child.raw for child in self.children])

    @property
    def prefix(self) -> str:
        """Such as `w:`."""
        return "".join(re.findall(r"^<([^\s/>:]+:)", self.start))

    def get(self, attribute: str) -> str:
        return self.attributes.get(attribute, "")

    def child(self, name: str) -> "Node | None":
        return next((each for each in self.children if each.name == name), None)

    def walk(self) -> "Iterator[Node]":
        yield self
        for child in self.children:
            yield from child.walk()

    def rewritten(self, rewrite: "Callable[[Node], Part | None]") -> Part:
        """As written, but for the outermost nodes that `rewrite` has something else for."""
        if (part := rewrite(self)) is not None:
            return part
        parts = [self.start, *(child.rewritten(rewrite) for child in self.children), self.end]
        return "".join(map(str, parts)) if all(isinstance(each, str) for each in parts) else parts


def with_attributes(tag: str, attributes: dict[str, str]) -> str:
    """A start tag with these set, and the others as written. An empty element's tag is opened."""
    left = dict(attributes)

    def replaced(found: re.Match[str]) -> str:
        return f' {found[1]}="{escape(left.pop(found[1]))}"' if found[1] in left else found[0]

    tag = re.sub(r"""\s([^\s=]+)\s*=\s*(?:"[^"]*"|'[^']*')""", replaced, tag[:-1].removesuffix("/"))
    return tag + "".join(f' {name}="{escape(value)}"' for name, value in left.items()) + ">"


def parse(text: str, name: str) -> Node:
    """A node with no name, whose children are the root and what is around it. Nothing outside is read."""
    # XML allows nothing before the declaration; editors do.
    source, skipped = text.lstrip().encode(), text[: len(text) - len(text.lstrip())]
    parser = expat.ParserCreate("utf-8", " ")
    path = [Node("", 1, start=skipped)]
    namespaces: list[str] = []
    # A node's bytes are known only once the next thing begins.
    pending, side, done = Node("", 1), "start", 0
    path[0].children.append(pending)

    def refuse(cause: str) -> NoReturn:
        raise InputError(cause, name, parser.CurrentLineNumber + skipped.count("\n"))

    def begin(node: Node, part: str, at: int) -> None:
        nonlocal pending, side, done
        setattr(pending, side, source[done:at].decode())
        pending, side, done = node, part, at

    def add(tag: str, attributes: dict[str, str]) -> Node:
        path[-1].children.append(
            node := Node(tag, parser.CurrentLineNumber + skipped.count("\n"), attributes)
        )
        begin(node, "start", parser.CurrentByteIndex)
        return node

    def start(tag: str, attributes: dict[str, str]) -> None:
        if len(path) > limits.XML_DEPTH:
            refuse(f"XML nests deeper than {limits.XML_DEPTH} levels")
        namespace, _, local = tag.rpartition(" ")
        namespaces[:] = namespaces or [namespace]
        named = {key.rpartition(" ")[2]: value for key, value in attributes.items()} | attributes
        path.append(add(local if namespace == namespaces[0] else f":{local}", named))

    def end(_: str) -> None:
        begin(path.pop(), "end", parser.CurrentByteIndex)

    def characters(data: str = "") -> None:
        add("", {}).text = data

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = parser.StartCdataSectionHandler = characters
    parser.DefaultHandler = lambda _: characters()
    parser.EntityDeclHandler = lambda *_: refuse("XML entity declarations are not allowed")
    parser.SkippedEntityHandler = lambda entity, _: refuse(f"XML does not define the entity &{entity};")
    try:
        parser.Parse(source, True)
    except expat.ExpatError as error:
        refuse(f"not well-formed XML: {expat.ErrorString(error.code)}, at column {error.offset + 1}")
    begin(pending, side, len(source))
    return path[0]
