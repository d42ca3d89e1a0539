"""From the bytes of a file or pipe to pieces of text: compression, byte-order marks and encodings."""

from __future__ import annotations

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from dragoman import limits
from dragoman.errors import InputError

_BLOCK_BYTES = 2**16
# What a decompressor may have read but not yet used.
_READ_AHEAD_BYTES = 2**13
_UTF8_EVIDENCE_BYTES = 2**20
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}
# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_BINARY_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Office file such as .xlsx; unpack it, or save it as CSV UTF-8",
    b"\xd0\xcf\x11\xe0": "an Office file such as .xls; save it as CSV UTF-8",
    b"PAR1\x15": "a Parquet file; convert it to JSON Lines",
    b"%PDF-": "a PDF file; extract its text",
    b"\x28\xb5\x2f\xfd": "compressed with Zstandard; unpack it with zstd -d",
    b"\x1f\x8b": "compressed twice; unpack it once",
}
# Python knows these as text encodings, but they rewrite the text and can yield lone surrogates.
_ESCAPE_CODECS = {"unicode-escape", "raw-unicode-escape", "utf-7", "idna", "punycode"}
_CONTROL_BYTES = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_XML_ENCODING = re.compile(rb"""\s*<\?xml[^>]*\sencoding\s*=\s*["']([\w.-]+)""")


def read_text(source: str | Path | BinaryIO, encoding: str | None, name: str) -> Iterator[str]:
    """Yield the text in pieces of bounded size, as it arrives. The source is read once, from the front."""
    encoding = None if encoding is None else _codec_name(encoding)
    try:
        with ExitStack() as stack:
            is_file = isinstance(source, str | Path) and Path(source).is_file()
            if isinstance(source, str | Path):
                source = stack.enter_context(_open(Path(source), name))
            yield from _decode(_unpack(_Bytes(source), name), encoding, name, is_file)
    except FileNotFoundError:
        raise InputError("no such file", name) from None
    except EOFError:
        raise InputError("the compressed file is cut short; copy or download it again", name) from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or f"it is damaged ({error})"
        raise InputError(f"cannot be read: {cause}", name) from None


def peek(pieces: Iterator[str], characters: int) -> tuple[str, Iterator[str]]:
    """The start of a text, at least this long if the text is, and all its pieces again."""
    start = ""
    while len(start) < characters and (piece := next(pieces, None)) is not None:
        start += piece
    return start, chain([start], pieces)


def _open(path: Path, name: str) -> BinaryIO:
    if path.is_dir():
        raise InputError("this is a folder, and a file is needed", name)
    _check_size(path.stat().st_size, name)
    return path.open("rb")


def _check_size(size: int, name: str) -> None:
    if size > limits.CORPUS_FILE_BYTES:
        raise InputError(f"larger than the limit of {limits.CORPUS_FILE_BYTES:,} bytes; split it", name)


class _Bytes:
    """A stream whose start can be looked at without seeking, and that waits no longer than it must."""

    def __init__(self, stream: BinaryIO):
        self._read = getattr(stream, "read1", stream.read)
        self._held = b""
        self.count = 0

    def _hold_more(self) -> bool:
        block = self._read(_BLOCK_BYTES)
        self._held += block
        return bool(block)

    def head(self, signatures: Iterable[bytes]) -> bytes:
        """The first bytes: enough of them to tell whether the stream opens with one of the signatures."""
        while any(len(self._held) < len(mark) and mark.startswith(self._held) for mark in signatures):
            if not self._hold_more():
                self._read = lambda size: b""  # A terminal would wait for a second end of input.
                break
        return self._held

    def read1(self, size: int) -> bytes:
        if not self._held:
            self._hold_more()
        block, self._held = self._held[:size], self._held[size:]
        self.count += len(block)
        return block

    def read(self, size: int) -> bytes:
        block = self.read1(min(size, _READ_AHEAD_BYTES))
        # gzip takes a short read of its two-byte signature for damage.
        return block + self.read1(1) if len(block) == 1 < size else block


def _unpack(packed: _Bytes, name: str) -> Iterator[bytes]:
    """Yield blocks of plain bytes. The first is long enough to show a signature or byte-order mark."""
    head = packed.head(_DECOMPRESSORS)
    opener = next((opener for mark, opener in _DECOMPRESSORS.items() if head.startswith(mark)), None)
    plain = _Bytes(opener(packed)) if opener else packed
    plain.head([*_BYTE_ORDER_MARKS, *_BINARY_FORMATS])
    # Blocks wait while the ratio is too high, so that a refusal comes before the slow work on their lines.
    waiting: list[bytes] = []
    while block := plain.read1(2 * _BLOCK_BYTES):
        _check_size(plain.count, name)
        waiting.append(block)
        used = packed.count - _READ_AHEAD_BYTES
        if plain.count <= max(4 * _BLOCK_BYTES, limits.COMPRESSION_RATIO * used):
            yield from waiting
            waiting.clear()
        elif plain.count > limits.COMPRESSION_ALLOWANCE_BYTES:
            raise InputError(
                f"unpacks to more than {limits.COMPRESSION_RATIO} times its size, which is the limit; "
                "if it is real text, unpack it first",
                name,
            )
    yield from waiting


def _codec_name(encoding: str) -> str:
    try:
        "".encode(encoding)
        codec = codecs.lookup(encoding).name
        if codec not in _ESCAPE_CODECS:
            return codec.removesuffix("-sig")
    except (LookupError, ValueError):
        pass
    raise InputError(f"{encoding!r} is not a text encoding; --encoding takes names such as utf-8 or cp1252")


def _wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, if the zero bytes lie where those put them in line endings, spaces and ASCII."""
    if b"\0" not in head:
        return None
    for encoding in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(head)
        except UnicodeError:
            continue
        plain = sum(character < "\x7f" for character in text)
        line_ends = "\n" in text and 4 * text.count("\n") > head.count(b"\n") and head.count(b"\0") > 1
        if not re.search(r"[\x00-\x08]", text) and (line_ends or 2 * plain > len(text)):
            return encoding
    return None


def _choose_encoding(head: bytes, given: str | None, name: str) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    for mark, what in _BINARY_FORMATS.items():
        if head.startswith(mark):
            raise InputError(f"not a text file: it is {what}", name)
    if head[257:263] in (b"ustar\0", b"ustar "):
        raise InputError("not a text file: it is a tar archive; unpack it", name)

    wide = _wide_encoding(head)
    if given and given.startswith(("utf-16", "utf-32")):
        if wide and wide.startswith(given):
            return wide
        if wide is None and given.endswith(("-le", "-be")) and (b"\0" in head or b"\n" not in head):
            return given
        raise InputError(f"does not look like {given}; try --encoding {wide or 'utf-8'}", name)
    if wide:
        raise InputError(f"looks like {wide} with no byte-order mark; if so, give --encoding {wide}", name)
    if len(_CONTROL_BYTES.findall(head)) > max(2, len(head) // 16):
        raise InputError("not a text file: it holds binary data (for UTF-16 text, give --encoding)", name)
    return given or _declared_encoding(head, name) or "utf-8"


def _declared_encoding(head: bytes, name: str) -> str | None:
    declared = _XML_ENCODING.match(head)
    if not declared:
        return None
    try:
        encoding = _codec_name(declared[1].decode())
    except InputError as error:
        raise InputError(error.cause, name, 1) from None
    # The declaration was just read as ASCII, so one that says UTF-16 is left over from a conversion.
    return None if encoding.startswith(("utf-16", "utf-32")) else encoding


def _decode(blocks: Iterator[bytes], given: str | None, name: str, is_file: bool) -> Iterator[str]:
    head = next(blocks, b"")
    if not head:
        return
    encoding = _choose_encoding(head, given, name)
    decoder = codecs.getincrementaldecoder(encoding)()
    line_feeds = returns = 0
    may_be_utf8 = not encoding.startswith("utf-")
    advice = (
        "repair the line, or name the file's encoding with --encoding "
        "(Western text from Windows is often cp1252)"
    )
    for block in chain([head], blocks, [b""]):
        # One --encoding serves all files, so some may be UTF-8. Up to here, ASCII read the same in both.
        if may_be_utf8 and not block.isascii():
            may_be_utf8 = False
            block, is_utf8 = _try_utf8(block, blocks, is_file)
            if is_utf8:
                advice = f"the lines before are UTF-8, not {encoding}, so convert the file to one encoding"
                encoding, decoder = "utf-8", codecs.getincrementaldecoder("utf-8")()
        text, valid = _decode_block(decoder, block)
        line_feeds += text.count("\n")
        returns += 0 if line_feeds else text.count("\r")
        yield text
        if not valid:
            cause = f"has bytes that are not valid {encoding.upper()}; {advice}"
            raise InputError(cause, name, (line_feeds or returns) + 1)


def _try_utf8(block: bytes, blocks: Iterator[bytes], is_file: bool) -> tuple[bytes, bool]:
    """The block with some that follow, and whether they are UTF-8, as other text hardly ever is for long."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    held = bytearray(block)
    while _decode_block(decoder, block)[1]:
        # Whoever writes to a pipe may be waiting for the answer to a line.
        if not block or len(held) > _UTF8_EVIDENCE_BYTES or (not is_file and block.endswith(b"\n")):
            return bytes(held), True
        block = next(blocks, b"")
        held += block
    return bytes(held), False


def _decode_block(decoder: codecs.IncrementalDecoder, block: bytes) -> tuple[str, bool]:
    """The text up to the first bad byte, and whether there was none. An empty block ends the input."""
    state = decoder.getstate()
    try:
        return decoder.decode(block, final=not block), True
    except UnicodeError:
        decoder.setstate(state)
    text = ""
    try:
        for index in range(len(block)):
            text += decoder.decode(block[index : index + 1])
    except UnicodeError:
        pass
    return text, False
