"""Decoding with libsndfile: WAV, FLAC, Ogg, SPHERE and more. It is quick, and seeks to the sample."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from dragoman import limits
from dragoman.audio import ffmpeg
from dragoman.audio.notices import CUT_SHORT, UNREAD, Fault
from dragoman.errors import InputError

_SKIP_FRAMES = 2**14
_END_TAG_BYTES = 2**14
# A recorder that writes to a pipe cannot know the length, so it gives none or one this huge.
_UNKNOWN_BYTES = 2**31 - 2**24
_UNKNOWN_FRAMES = 2**40
# libsndfile mends a length that is too great, and says so only in its log.
_LOGGED_BYTES = re.compile(r"(?m)^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+)(?: \(should be (\d+))?")


class _Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after every read, which fails on a wrong length.
        return False


class SndfileDecoder:
    tracks = None

    def __init__(self, file: BinaryIO):
        self._file = file
        self._size = os.fstat(file.fileno()).st_size
        self._sound = self._open()
        self.rate: int = self._sound.samplerate
        self.channels: int = self._sound.channels
        self.faults: list[Fault] = []

    def reads_it_whole(self) -> bool:
        if self._sound.format == "OGG":
            # It would close up gaps, and stop after the first of several streams.
            return ffmpeg.clock_of(self._file.name) is ffmpeg.Clock.STEADY
        is_streamed = not self._sound.frames and self._size - self._file.tell() > ffmpeg.TAG_BYTES
        return not is_streamed and not self._sound.subtype.startswith("MPEG")

    def blocks(self, first: int, size: int) -> Iterator[NDArray[np.float32]]:
        """About `size` frames by channels at a time, from frame `first` to the end."""
        if self._sound.format in ("WAV", "WAVEX") and self._size > limits.WAV_FILE_BYTES:
            raise InputError("a WAV file cannot hold more than 4 GiB; convert it to FLAC")
        position = self._seek_before(min(first, self._sound.frames))
        while len(skipped := self._read(min(first - position, _SKIP_FRAMES), position)):
            position += len(skipped)
        while position >= first and len(block := self._read(size, position)):
            yield block
            position += len(block)
        declared, present = logged_bytes(self._sound)
        if position < self._sound.frames < _UNKNOWN_FRAMES or declared > present + ffmpeg.TAG_BYTES:
            self.faults.append(Fault(CUT_SHORT, position / self.rate))
        elif self._size - self._file.tell() > _END_TAG_BYTES and self._sound.format != "OGG":
            self.faults.append(Fault(UNREAD, position / self.rate))

    def close(self) -> None:
        self._sound.close()

    def _open(self) -> _Sound:
        self._file.seek(0)
        # A descriptor has no suffix to be guessed from. It is a copy, since libsndfile closes it on failure.
        return _Sound(os.dup(self._file.fileno()))

    def _seek_before(self, frame: int) -> int:
        if self._sound.format == "OGG":
            frame -= ffmpeg.LEAD_IN_SECONDS * self.rate
        try:
            return self._sound.seek(frame) if frame > 0 else 0
        except soundfile.LibsndfileError:
            # Some codecs cannot seek, and FLAC cannot near a cut. The error sticks, so start again.
            self._sound.close()
            self._sound = self._open()
            return 0

    def _read(self, frames: int, position: int) -> NDArray[np.float32]:
        block = np.empty((min(frames, self._sound.frames - position), self.channels), np.float32)
        try:
            return self._sound.read(out=block) if len(block) else block
        except soundfile.LibsndfileError as error:
            # An error with nothing left to read is a file cut short, which counts as far as it goes.
            if self._file.tell() < self._size:
                when = max(position, self._sound.tell()) / self.rate
                raise InputError(f"the audio is damaged at {when:.1f} s: {error.error_string}") from None
            return block[: max(0, self._sound.tell() - position)]


def logged_bytes(sound: soundfile.SoundFile) -> tuple[int, int]:
    """How much audio the header declares, or 0 if it does not say; and how much of that the file holds."""
    found = _LOGGED_BYTES.search(sound.extra_info)
    if not found or int(found[1]) >= _UNKNOWN_BYTES:
        return 0, 0
    return int(found[1]), int(found[2] or found[1])
