"""Rows from a manifest that is one JSON value: a list of objects, or SpeechBrain's objects by id."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator

from dragoman import limits
from dragoman.corpora.tables import Row, json_row
from dragoman.errors import InputError
from dragoman.text.lines import BOM

_LIST = re.compile(r"\s*\[\s*[{\]]")
_BY_ID = re.compile(r'\s*\{\s*"(?!audio"|wav"|recording")[^"]*"\s*:\s*\{')
_OBJECT_A_LINE = re.compile(r"\}\s*[\r\n]\s*\{")
_KEY = re.compile(r'\s*("(?:[^"\\]++|\\.)*+")\s*:')
_SPACE = re.compile(r"\s*")
_JSON = json.JSONDecoder(parse_int=str, strict=False)


def is_json_document(start: str) -> bool:
    start = start.lstrip(BOM)
    return bool(_LIST.match(start) or (_BY_ID.match(start) and not _OBJECT_A_LINE.search(start)))


def document_rows(pieces: Iterable[str], file: str) -> Iterator[Row]:
    """Take the items one by one, since `json.loads` would lose their lines and hide an id that repeats."""
    text = _whole(pieces, file)
    at = _skip_space(text, 0)
    closer = "]" if text[at] == "[" else "}"
    at, line, counted = _skip_space(text, at + 1), 1, 0
    try:
        while not text.startswith(closer, at):
            line, counted = line + text.count("\n", counted, at), at
            key = _KEY.match(text, at) if closer == "}" else None
            start = _skip_space(text, key.end()) if key else at
            end = _JSON.raw_decode(text, start)[1]
            row = json_row(text[start:end], file, line)
            if key and not row.fault:
                row.cells["id"] = _JSON.raw_decode(text, key.start(1))[0]
            yield row
            at = _skip_space(text, end)
            if text.startswith(",", at):
                at = _skip_space(text, at + 1)
            elif not text.startswith(closer, at):
                raise json.JSONDecodeError(f"Expecting ',' or '{closer}'", text, at)
        if (at := _skip_space(text, at + 1)) < len(text):
            raise json.JSONDecodeError("Extra data", text, at)
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg}", file, error.lineno) from None
    except RecursionError:
        raise InputError(f"JSON nests deeper than {limits.JSON_DEPTH} levels", file, line) from None


def _whole(pieces: Iterable[str], file: str) -> str:
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        if (size := size + len(piece)) > limits.JSON_DOCUMENT_CHARACTERS:
            raise InputError(
                f"one JSON value may have {limits.JSON_DOCUMENT_CHARACTERS:,} characters at most; "
                "write it as JSON Lines",
                file,
            )
    return "".join(held).lstrip(BOM)


def _skip_space(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at
