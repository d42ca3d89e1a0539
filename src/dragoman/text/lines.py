"""Finding text files, and reading them line by line."""

# os.path answers False where pathlib raises, as for a forbidden folder or an unknown ~user.
# ruff: noqa: PTH110, PTH111, PTH112, PTH207

import codecs
import glob
import io
import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from math import inf
from pathlib import Path
from typing import Any, BinaryIO

from charset_normalizer import from_bytes
from xopen import xopen

from dragoman import limits
from dragoman.errors import InputError
from dragoman.storage import belongs_to_a_run

BOM = "\ufeff"
_UNICODE = ["utf_8", "utf_16", "utf_32"]
_BLOCK_BYTES = 2**18
# What a decompressor may have read but not yet used.
_READ_AHEAD_BYTES = 2**19
# Python knows these as text encodings, but they rewrite the text and can yield lone surrogates.
_ESCAPE_CODECS = {"unicode-escape", "raw-unicode-escape", "utf-7", "idna", "punycode"}
# Bad bytes become a character that no text holds, so that their line can be named.
_BAD_BYTES = "\udcff"
codecs.register_error("dragoman", lambda error: (_BAD_BYTES, error.end))


def read_lines(
    source: str | Path | BinaryIO, encoding: str | None = None, name: str | None = None
) -> Iterator[str]:
    """Yield each line of a file or pipe as soon as it has arrived, without its ending.

    `name` is what messages call the source. A stream is left open.
    """
    name = name or str(source if isinstance(source, str | Path) else getattr(source, "name", "<stream>"))
    return split_lines(read_text(source, encoding, name), name)


def read_text(source: str | Path | BinaryIO, encoding: str | None, name: str) -> Iterator[str]:
    """Yield the text in pieces of bounded size, for formats in which lines do not count."""
    return decode(read_blocks(source, name), encoding, name)


def peek(pieces: Iterator[str], characters: int) -> tuple[str, Iterator[str]]:
    """The start of a text, at least this long if the text is, and all its pieces again."""
    start = ""
    while len(start) < characters and (piece := next(pieces, None)) is not None:
        start += piece
    return start, chain([start], pieces)


def read_blocks(source: str | Path | BinaryIO, name: str) -> Iterator[bytes]:
    """Yield the unpacked bytes as they arrive. A block ends with a line, unless that is very long."""
    try:
        with ExitStack() as stack:
            if isinstance(source, str | Path):
                size = Path(source).stat().st_size
                check_size(size, size, name)
                source = stack.enter_context(Path(source).open("rb"))
            yield from _unpack(_Counted(source), name)
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError("no such file", name) from None
    except IsADirectoryError:
        raise InputError("this is a folder, and a file is needed", name) from None
    except EOFError:
        raise InputError("the compressed file is cut short; copy or download it again", name) from None
    except Exception as error:  # Each decompressor has an error class of its own.
        cause = getattr(error, "strerror", None) or f"it is damaged ({error})"
        raise InputError(f"cannot be read: {cause}", name) from None


class _Counted(io.RawIOBase):
    """Counts the bytes taken from a stream. It has no name, so xopen goes by content and not by suffix."""

    def __init__(self, stream: BinaryIO):
        self._read = getattr(stream, "read1", stream.read)
        self.count = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        block = self._read(len(buffer))
        # xopen looks at the first read alone, which may be short in a pipe.
        while not self.count and 0 < len(block) < 6 and b"\n" not in block and (more := self._read(1)):
            block += more
        buffer[: len(block)] = block
        self.count += len(block)
        if not block:
            self._read = lambda size: b""  # A terminal would wait for a second end of input.
        return len(block)


def _unpack(packed: _Counted, name: str) -> Iterator[bytes]:
    size = 0
    # Blocks wait while the ratio may be too high, so that a refusal precedes the slow work on their lines.
    waiting: list[bytes] = []
    with xopen(io.BufferedReader(packed, _BLOCK_BYTES), "rb", threads=0) as plain:
        while block := plain.read1(_BLOCK_BYTES):  # type: ignore[attr-defined]
            if not block.rstrip(b"\0").endswith(b"\n"):
                block += plain.readline(_BLOCK_BYTES)
            size += len(block)
            check_size(size, packed.count, name)
            waiting.append(block)
            if size <= max(packed.count, limits.COMPRESSION_RATIO * (packed.count - _READ_AHEAD_BYTES)):
                yield from waiting
                waiting.clear()
    yield from waiting


def check_size(unpacked: int, stored: int, name: str) -> None:
    if unpacked > limits.CORPUS_FILE_BYTES:
        raise InputError(f"larger than the limit of {limits.CORPUS_FILE_BYTES:,} bytes; split it", name)
    if unpacked > max(limits.COMPRESSION_ALLOWANCE_BYTES, limits.COMPRESSION_RATIO * stored):
        raise InputError(
            f"unpacks to more than {limits.COMPRESSION_RATIO} times its size, which is the limit; "
            "if it is real text, unpack it first",
            name,
        )


def decode(blocks: Iterable[bytes], encoding: str | None, name: str) -> Iterator[str]:
    """One --encoding serves all of a command's files, so it yields to a byte-order mark or to valid UTF-8."""
    encoding = _codec_name("utf-8" if encoding is None else encoding)
    decoder = codecs.getincrementaldecoder(encoding)("dragoman")
    all_ascii = True
    line_feeds = returns = 0
    for index, block in enumerate(chain(blocks, [b""])):
        if all_ascii and not (all_ascii := block.isascii()):
            # A block that stops at the byte of a line feed lacks that feed's zeros in UTF-16 and UTF-32.
            for match in from_bytes(block + bytes(-len(block) % 4), cp_isolation=_UNICODE, threshold=inf):
                encoding = _codec_name(match.encoding)
                decoder = codecs.getincrementaldecoder(encoding)("dragoman")
        try:
            text, is_bad, _ = decoder.decode(block, final=not block).partition(_BAD_BYTES)
        except UnicodeError:
            cause = f"has no byte-order mark; give --encoding {encoding}-le or {encoding}-be"
            raise InputError(cause, name) from None
        if index == 0:
            _check_is_text(block, text, name)
        line_feeds += text.count("\n")
        returns += 0 if line_feeds else text.count("\r")
        yield text
        if is_bad:
            raise InputError(
                f"has bytes that are not valid {encoding.upper()}; repair the line, or name the file's one "
                "encoding with --encoding (Western text from Windows is often cp1252)",
                name,
                (line_feeds or returns) + 1,
            )


def _check_is_text(block: bytes, text: str, name: str) -> None:
    """Any bytes decode as something, so zeros and lost line feeds are all that shows a wrong width."""
    if text.count("\0") > max(1, len(text) // 64):
        cause = "not a text file: it holds binary data (for UTF-16 text, give --encoding utf-16-le)"
        raise InputError(cause, name)
    if block.isascii() and b"\n" in block and b"\0" not in block and "\n" not in text:
        raise InputError("has no lines in this --encoding; try --encoding utf-8", name)


def _codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)
        if (codec := codecs.lookup(encoding).name) not in _ESCAPE_CODECS:
            return codec
    except (LookupError, ValueError):
        pass
    raise InputError(f"{encoding!r} is not a text encoding; --encoding takes names such as utf-8 or cp1252")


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
            yield from _trimmed(lines, name, count)
            count += len(lines)
            _trimmed([rest], name, count)
    *lines, rest = rest.split(ending or "\r")
    yield from _trimmed([*lines, rest] if rest.lstrip(BOM) else lines, name, count)


def _trimmed(lines: list[str], name: str, lines_before: int) -> list[str]:
    # Files joined with `cat` keep their byte-order marks, so any line may open with one.
    lines = [line.removesuffix("\r").lstrip(BOM) for line in lines]
    for number, line in enumerate(lines, lines_before + 1):
        if len(line) > limits.LINE_CHARACTERS:
            cause = f"the line is longer than the limit of {limits.LINE_CHARACTERS:,} characters"
            raise InputError(cause, name, number)
    return lines


def clean(text: str) -> str:
    """Trim and put in NFC. Nothing else about the text changes."""
    return unicodedata.normalize("NFC", text.strip())


def one_line(text: str) -> str:
    """A line break in a cell or segment becomes a space, since a sentence is one line everywhere else."""
    return " ".join(filter(None, map(str.strip, text.split("\n")))) if "\n" in text else text


def single_line(text: str) -> str:
    """With byte fallback a model can emit a line break."""
    return clean(text.replace("\r", " ").replace("\n", " "))


def excerpt(text: str, length: int) -> str:
    """The start of a user's text, quoted and safe to print."""
    return repr(text if len(text) <= length else f"{text[: length - 1]}…")


def expand(patterns: Sequence[str], *, folders: bool = False) -> list[Path]:
    """The files that names and globs stand for: patterns in the order given, the matches of each sorted.

    With `folders` those count too, except under `**`, which also matches what is in them.
    A glob never matches what a run has written, which may lie beside the run's data.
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
        matches = [path for path in matches if not belongs_to_a_run(path)]
        if not folders or "**" in name:
            matches = [path for path in matches if not path.is_dir()]
        if not matches:
            raise InputError("no such file" if glob.escape(name) == name else "no file matches", pattern)
        files += sorted(matches, key=_stem_first)
    return files


def uncompressed_name(path: str | Path) -> Path:
    """`train.de` for `train.de.gz`."""
    path = Path(path)
    return path.with_suffix("") if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zst") else path


def _stem_first(path: Path) -> tuple[Path, str, str]:
    # By whole names, `a.extra.en` would follow `a.en` but `a.extra.fr` precede `a.fr`, and so be mispaired.
    return path.parent, uncompressed_name(path).stem, path.name
