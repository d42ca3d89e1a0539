"""Finding text files, and reading them line by line."""

# os.path answers False where pathlib raises, as for a forbidden folder or an unknown ~user.
# ruff: noqa: PTH110, PTH111, PTH112, PTH207

from __future__ import annotations

import glob
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from dragoman import limits
from dragoman.errors import InputError
from dragoman.text.rawtext import read_text

BOM = "\ufeff"


def read_lines(
    source: str | Path | BinaryIO, encoding: str | None = None, name: str | None = None
) -> Iterator[str]:
    """Yield each line of a file or pipe as soon as it has arrived, without its ending.

    `name` is what messages call the source. A stream is left open.
    """
    name = name or str(source if isinstance(source, str | Path) else getattr(source, "name", "<stream>"))
    return split_lines(read_text(source, encoding, name), name)


def split_lines(pieces: Iterable[str], name: str) -> Iterator[str]:
    """Cut text at LF or CRLF, or at CR if it has no LF at all."""
    ending = None  # Unknown until the first LF, or until more text than a line may hold has had none.
    rest = ""
    count = 0
    for piece in pieces:
        rest += piece
        if "\n" in piece:
            if ending == "\r":
                raise InputError("lines end in CR up to here, then in LF; use one ending", name, count + 1)
            ending = "\n"
        elif ending is None and len(rest) > limits.LINE_CHARACTERS + 2:
            ending = "\r"
        if ending:
            *lines, rest = rest.split(ending)
            for line in lines:
                count += 1
                yield _checked(line, name, count)
            _checked(rest, name, count + 1)
    *lines, rest = rest.split(ending or "\r")
    for number, line in enumerate([*lines, rest] if rest.lstrip(BOM) else lines, count + 1):
        yield _checked(line, name, number)


def _checked(line: str, name: str, number: int) -> str:
    # Files joined with `cat` keep their byte-order marks, so any line may open with one.
    line = line.removesuffix("\r").lstrip(BOM)
    if len(line) > limits.LINE_CHARACTERS:
        raise InputError(
            f"the line is longer than the limit of {limits.LINE_CHARACTERS:,} characters", name, number
        )
    return line


def clean(text: str) -> str:
    """Trim and put in NFC. Nothing else about the text changes."""
    return unicodedata.normalize("NFC", text.strip())


def one_line(text: str) -> str:
    """A line break in a cell or segment becomes a space, since a sentence is one line everywhere else."""
    return " ".join(filter(None, map(str.strip, text.split("\n")))) if "\n" in text else text


def expand(patterns: Sequence[str], *, folders: bool = False) -> list[Path]:
    """The files that names and globs stand for: patterns in the order given, the matches of each sorted.

    With `folders` those count too, except under `**`, which also matches what is in them.
    """
    files: list[Path] = []
    for pattern in patterns:
        if not pattern:
            raise InputError("a file name is empty")
        name = pattern if os.path.lexists(pattern) else os.path.expanduser(pattern)
        if os.path.isdir(name) and not folders:
            raise InputError("this is a folder; name the files in it, or give a glob", pattern)
        if os.path.exists(name):
            files.append(Path(name))
            continue
        matches = [Path(match) for match in glob.glob(name, recursive=True)]
        if not folders or "**" in name:
            matches = [path for path in matches if not path.is_dir()]
        if not matches:
            raise InputError("no such file" if glob.escape(name) == name else "no file matches", pattern)
        files += sorted(matches, key=_stem_first)
    return files


def uncompressed_name(path: str | Path) -> Path:
    """`train.de` for `train.de.gz`."""
    path = Path(path)
    return path.with_suffix("") if path.suffix.lower() in (".gz", ".bz2", ".xz") else path


def _stem_first(path: Path) -> tuple[Path, str, str]:
    # By whole names, `a.extra.en` would follow `a.en` but `a.extra.fr` precede `a.fr`, and so be mispaired.
    return path.parent, uncompressed_name(path).stem, path.name


def single_line(text: str) -> str:
    """With byte fallback a model can emit a line break."""
    return clean(text.replace("\r", " ").replace("\n", " "))
