"""YAML as plain data. Every scalar stays text until the schema types it, so `no` can be Norwegian."""

from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import yaml

from dragoman import limits
from dragoman.errors import InputError
from dragoman.storage import read_bytes

_NULLS = ("", "~", "null", "Null", "NULL")

Value = str | list[str] | None


@dataclass
class Document:
    """Values by dotted key, and the line that each stands on."""

    values: dict[str, Value] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)


def read_document(path: Path) -> Document:
    root = _compose(read_bytes(path, limits.SETTINGS_FILE_BYTES), str(path))
    document = Document()
    if root is not None:
        if not isinstance(root, yaml.MappingNode):
            raise InputError("a recipe is a mapping of keys to values, such as `seed: 1`", path, _line(root))
        _collect(root, "", document, str(path))
    return document


def read_value(text: str, origin: str) -> Value:
    """The value in `--set KEY=VALUE`: a list in brackets, null, or the text as it is."""
    text = text.strip()
    if not text.startswith(("[", "'", '"')):
        return None if text in _NULLS else text
    node = _compose(text.encode(errors="surrogatepass"), origin)
    assert node is not None
    return _value(node, origin)


def read_section(path: Path, kind: str) -> dict[str, str] | None:
    """In a HyperPyYAML file, the plain arguments of the first object of this class. Nothing is built."""

    def items(node: yaml.Node | None) -> dict[str, yaml.Node]:
        return (
            {str(key.value): value for key, value in node.value} if isinstance(node, yaml.MappingNode) else {}
        )

    def text(node: yaml.Node) -> str:
        node = top.get(str(node.value).strip("<>"), node) if node.tag == "!ref" else node
        return node.tag.removeprefix("!name:") if node.tag.startswith("!name:") else str(node.value)

    try:
        top = items(yaml.compose(read_bytes(path, limits.SETTINGS_FILE_BYTES), yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        raise InputError("not valid YAML", path) from None
    section = next((each for each in top.values() if each.tag.endswith(f".{kind}")), None)
    if section is None:
        return None
    return {key: text(each) for key, each in items(section).items() if isinstance(each, yaml.ScalarNode)}


class _Loader(yaml.BaseLoader):
    def scan_to_next_token(self) -> None:
        """YAML allows tabs around a value and before a comment, but PyYAML skips only spaces."""
        super().scan_to_next_token()
        while self.peek() == "\t":
            width = next(index for index in count() if self.peek(index) not in " \t")
            if self.allow_simple_key and not self.flow_level and self.peek(width) not in "#\r\n\0":
                return  # Indentation, where a tab is an error.
            self.forward(width)
            super().scan_to_next_token()


def _compose(content: bytes, origin: str) -> yaml.Node | None:
    try:
        _check_bounds(content, origin)
        return yaml.compose(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        raise InputError(f"not valid YAML: {error.problem}", origin, line) from None
    except yaml.reader.ReaderError as error:
        if error.encoding == "unicode":  # The position counts characters here, and bytes otherwise.
            line = content.decode(errors="ignore").count("\n", 0, error.position) + 1
            raise InputError("not valid YAML: it holds a control character", origin, line) from None
        line = content.count(b"\n", 0, error.position) + 1
        raise InputError("this is not UTF-8; save the recipe as UTF-8", origin, line) from None


def _check_bounds(content: bytes, origin: str) -> None:
    depth = 0
    for number, event in enumerate(yaml.parse(content, _Loader)):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        tag = getattr(event, "tag", None)
        if depth > limits.YAML_DEPTH:
            raise InputError(f"nested deeper than the limit of {limits.YAML_DEPTH}", origin, _line(event))
        if number > limits.YAML_ITEMS:
            raise InputError(f"more than the limit of {limits.YAML_ITEMS:,} items", origin, _line(event))
        if tag and not tag.endswith((":str", ":int", ":float", ":bool")):
            raise InputError(f"a recipe is plain data, so it cannot hold the tag {tag}", origin, _line(event))


def _collect(mapping: yaml.MappingNode, prefix: str, document: Document, origin: str) -> None:
    for key_node, node in mapping.value:
        if not isinstance(key_node, yaml.ScalarNode):
            raise InputError("a key must be a plain name", origin, _line(key_node))
        key = prefix + key_node.value
        # Keys have two levels at most, which also bounds what aliases can expand to.
        if isinstance(node, yaml.MappingNode) and not prefix:
            _collect(node, key + ".", document, origin)
        elif key in document.values:
            raise InputError(f"{key} is already set on line {document.lines[key]}", origin, _line(key_node))
        elif len(document.values) > limits.YAML_ITEMS:
            raise InputError(f"more than the limit of {limits.YAML_ITEMS:,} items", origin, _line(key_node))
        else:
            document.values[key], document.lines[key] = _value(node, origin), _line(key_node)


def _value(node: yaml.Node, origin: str) -> Value:
    if isinstance(node, yaml.ScalarNode):
        return None if not node.style and node.value in _NULLS else node.value
    if isinstance(node, yaml.SequenceNode) and all(isinstance(item, yaml.ScalarNode) for item in node.value):
        return [item.value for item in node.value]
    raise InputError("a value or a flat list is expected here; check the indentation", origin, _line(node))


def _line(item: yaml.Node | yaml.Event) -> int:
    return item.start_mark.line + 1 if item.start_mark else 1
