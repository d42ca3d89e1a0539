"""Audio from a pipe: raw 16-bit little-endian mono samples, or a WAV file."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator

import numpy as np

from dragoman.audio.decoding import SAMPLE_RATE, Resampler, Samples, mono_samples
from dragoman.errors import InputError

_NAME = "standard input"
_BLOCK_BYTES = 2**16
_HEADER_BYTES = 2**20
_LARGEST_FIRST_STEP = 10_000
_EXTENSIBLE = 0xFFFE
# By WAV's format tag and bits.
_TYPES = {(1, 16): "<i2", (1, 32): "<i4", (3, 32): "<f4", (3, 64): "<f8"}
_OTHER_FORMATS = (
    b"fLaC",
    b"OggS",
    b"ID3",
    b"\x1aE\xdf\xa3",
    b"NIST",
    b"FORM",
    b".snd",
    b"RF64",
    b"RIFX",
    b"caff",
    b"#!AMR",
)
_CONVERT = "name the file instead, or convert it: ffmpeg -i FILE -f s16le -ac 1 -ar 16000 -"


def piped_blocks(pipe: io.BufferedIOBase, raw_rate: int | None, rate: int) -> Iterator[Samples]:
    """Yield mono samples at `rate` as soon as they arrive."""
    try:
        held = pipe.read(12)
        dtype, channels, given_rate, left = (
            "<i2",
            1,
            SAMPLE_RATE if raw_rate is None else raw_rate,
            float("inf"),
        )
        if held.startswith(b"RIFF") and held.endswith(b"WAVE"):
            (dtype, channels, given_rate, left), held = _wav_header(pipe), b""
        elif held.startswith(_OTHER_FORMATS) or held[4:8] == b"ftyp" or _is_mpeg(held):
            raise InputError(f"only raw samples or WAV can be piped; {_CONVERT}")
        resampler, frame = Resampler(given_rate, rate), np.dtype(dtype).itemsize * channels
        while True:
            block = pipe.read1(int(min(_BLOCK_BYTES, left)))
            held, left = held + block, left - len(block)
            whole = len(held) // frame * frame
            if whole:
                yield resampler.push(mono_samples(np.frombuffer(held[:whole], dtype).reshape(-1, channels)))
            if not block:
                break
            held = held[whole:]
        yield resampler.finish()
    except InputError as error:
        raise InputError(error.cause, _NAME) from None


def _is_mpeg(start: bytes) -> bool:
    """An MP3 or AAC frame. Raw audio can begin alike, but does not then leap, or fall silent at once."""
    headers = (b"\xff\xfb", b"\xff\xfa", b"\xff\xf3", b"\xff\xf2", b"\xff\xe3", b"\xff\xf1", b"\xff\xf9")
    if len(start) < 4 or not start.startswith(headers):
        return False
    first, second = struct.unpack_from("<hh", start)
    return abs(first - second) > _LARGEST_FIRST_STEP or start[4:12] == bytes(8)


def _wav_header(pipe: io.BufferedIOBase) -> tuple[str, int, int, float]:
    """The type of the samples, the channels, the rate and the bytes that follow."""
    found, read = None, 0
    while len(header := pipe.read(8)) == 8:
        name, size = struct.unpack("<4sI", header)
        if name == b"data" and found:
            # A recorder cannot know the length, so it writes none or a huge one.
            return *found, size if 0 < size < 2**31 - 2**16 else float("inf")
        if (read := read + 8 + size) > _HEADER_BYTES:
            break
        content = pipe.read(size + size % 2)
        if name == b"fmt " and len(content) >= 16:
            tag, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", content)
            tag = int.from_bytes(content[24:26], "little") if tag == _EXTENSIBLE else tag
            if (tag, bits) not in _TYPES or not channels:
                raise InputError(f"piped WAV must hold 16- or 32-bit integers, or floats; {_CONVERT}")
            found = _TYPES[tag, bits], channels, rate
    raise InputError("the WAV header is damaged or cut short")
