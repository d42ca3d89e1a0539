"""Decoding with libsndfile: WAV, FLAC, MP3, Ogg, Opus, SPHERE and more."""

from __future__ import annotations

import io
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from dragoman import limits
from dragoman.errors import InputError

# A lossy codec needs the frames before a point to decode it rightly.
_LEAD_IN_SECONDS = 1
_SKIP_FRAMES = 2**14
_HEADER_BYTES = 2**13
_END_TAG_BYTES = 2**10
# An MP3's length is estimated from its first frame, whose bit rate can be 40 times that of the rest.
_MP3_SIZE_FACTOR = 64
_STDERR_LOCK = threading.Lock()


class _Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after every read, which garbles MP3 and fails on a wrong length.
        return False


class SndfileDecoder:
    def __init__(self, file: BinaryIO):
        self._file = file
        self._size = os.fstat(file.fileno()).st_size
        self._amended: _Amended | None = None
        self._sound = self._open()
        self.rate: int = self._sound.samplerate
        self.channels: int = self._sound.channels

    def blocks(self, first: int, size: int) -> Iterator[NDArray[np.float32]]:
        for block in self._declared_blocks(first, size):
            first += len(block)
            yield block
        # libsndfile stops at the length that the header gives, even if the audio goes on.
        if first >= self._sound.frames and (amended := self._with_longer_header()):
            self._amended = amended
            self._reopen()
            yield from self._declared_blocks(first, size)

    def close(self) -> None:
        self._sound.close()

    def _open(self) -> _Sound:
        (self._amended or self._file).seek(0)
        # A descriptor has no suffix to be guessed from. It is a copy, since libsndfile closes it on failure.
        return _Sound(self._amended or os.dup(self._file.fileno()))

    def _reopen(self) -> None:
        self._sound.close()
        try:
            self._sound = self._open()
        except soundfile.LibsndfileError as error:
            raise InputError(f"the audio is damaged: {error.error_string}") from None

    def _declared_blocks(self, first: int, size: int) -> Iterator[NDArray[np.float32]]:
        if first >= self._sound.frames:
            return
        position = 0
        if first:
            # The MP3 decoder complains of the first frames after a seek, which are thrown away anyway.
            with _muted_stderr() if self._sound.format == "MP3" else nullcontext():
                position = self._seek_before(first)
                while len(skipped := self._read(min(first - position, _SKIP_FRAMES), position)):
                    position += len(skipped)
        while position >= first and len(block := self._read(size, position)):
            yield block
            position += len(block)

    def _seek_before(self, frame: int) -> int:
        if self._sound.format in ("MP3", "OGG"):
            frame -= _LEAD_IN_SECONDS * self.rate
        try:
            return self._sound.seek(frame) if frame > 0 else 0
        except soundfile.LibsndfileError:
            # Some codecs cannot seek, and FLAC cannot near a cut. The error sticks, so start again.
            self._reopen()
            return 0

    def _read(self, frames: int, position: int) -> NDArray[np.float32]:
        block = np.empty((min(frames, self._sound.frames - position), self.channels), np.float32)
        try:
            return self._sound.read(out=block) if len(block) else block
        except soundfile.LibsndfileError as error:
            # An error with nothing left to read is a file cut short, which counts as far as it goes.
            if self._file.tell() < self._size:
                raise InputError(f"the audio is damaged: {error.error_string}") from None
            return block[: max(0, self._sound.tell() - position)]

    def _with_longer_header(self) -> _Amended | None:
        """For a WAV that was written to a pipe, and an MP3 that has no index or was joined with `cat`."""
        if self._sound.format in ("WAV", "WAVEX"):
            if self._size > limits.WAV_FILE_BYTES:
                raise InputError("a WAV file cannot hold more than 4 GiB; convert it to FLAC")
            head = b"" if self._sound.frames else self._bytes_at(0)
            is_complete = int.from_bytes(head[4:8], "little") == self._size - 8
            if not is_complete and (empty := re.search(rb"data(\0{4})", head)):
                return _Amended(self._file, self._size, empty.start(1), b"\xff" * 4)
        elif self._sound.format == "MP3" and self._size - self._file.tell() > _END_TAG_BYTES:
            tag = self._bytes_at(0)
            start = 10 + sum(b << 7 * (3 - i) for i, b in enumerate(tag[6:10])) if tag[:3] == b"ID3" else 0
            if frame_count := re.search(rb"(?:Xing|Info)\0\0\0.(....)", self._bytes_at(start), re.DOTALL):
                return _Amended(self._file, self._size, start + frame_count.start(1), b"\x0f\xff\xff\xff")
            return _Amended(self._file, _MP3_SIZE_FACTOR * self._size, 0, b"")
        return None

    def _bytes_at(self, offset: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(_HEADER_BYTES)


class _Amended(io.RawIOBase):
    """A file that claims another size, or has a few bytes replaced."""

    def __init__(self, file: BinaryIO, size: int, offset: int, replacement: bytes):
        self._file, self._size = file, size
        self._replaced = dict(enumerate(replacement, offset))

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            return self._file.seek(self._size + offset)
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        start = self._file.tell()
        content = bytearray(self._file.read(len(buffer)))
        if not content and start == self._size - len(buffer):
            content = bytearray(len(buffer))  # The MP3 decoder looks for a tag at the very end.
        for offset, byte in self._replaced.items():
            if 0 <= offset - start < len(content):
                content[offset - start] = byte
        buffer[: len(content)] = content
        return len(content)


def open_sndfile(file: BinaryIO) -> SndfileDecoder | None:
    """None if libsndfile does not know the format."""
    try:
        return SndfileDecoder(file)
    except soundfile.LibsndfileError:
        return None


@contextmanager
def _muted_stderr() -> Iterator[None]:
    if sys.__stderr__ is None:  # Descriptor 2 may then be any file.
        yield
        return
    with _STDERR_LOCK, open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as saved:  # noqa: PTH123
        try:
            os.dup2(nowhere.fileno(), 2)
            yield
        finally:
            os.dup2(saved.fileno(), 2)
