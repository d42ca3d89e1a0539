"""Audio files as frames at their own rate: by libsndfile where it reads them whole, otherwise by FFmpeg."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
import soundfile
from numpy.typing import NDArray

from dragoman import limits
from dragoman.errors import InputError

Frames = NDArray[np.float32]  # as [frames, channels]

# Only containers that hold their own audio. Playlists, such as HLS and concat, would open other files.
_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,"
    "nistsphere,ogg,shn,tta,w64,wav,wv"
)
_ONE_FILE_ONLY = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
# A lossy codec needs the frames before a point to decode it rightly.
_LEAD_IN_SECONDS = 1
_SKIP_FRAMES = 2**14
_TAG_BYTES = 2**10
_UNKNOWN = "not audio in a known format, or it is damaged (playlists are not followed)"


def open_decoder(file: BinaryIO) -> Decoder:
    # libsndfile stops at an MP3's estimated length, or where its rate changes, and prints complaints.
    if Path(file.name).suffix.lower() != ".mp3":
        with suppress(soundfile.LibsndfileError):
            decoder = SndfileDecoder(file)
            if decoder.reads_it_whole():
                return decoder
            decoder.close()
    return FfmpegDecoder(file)


class _Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        # Otherwise soundfile seeks after every read, which fails on a wrong length.
        return False


class SndfileDecoder:
    """WAV, FLAC, Ogg, SPHERE and more. It is the quicker one, and seeks to the sample."""

    def __init__(self, file: BinaryIO):
        self._file = file
        self._size = os.fstat(file.fileno()).st_size
        self._sound = self._open()
        self.rate: int = self._sound.samplerate
        self.channels: int = self._sound.channels

    def reads_it_whole(self) -> bool:
        # A WAV that was written to a pipe gives its length as 0.
        is_streamed = not self._sound.frames and self._size - self._file.tell() > _TAG_BYTES
        return not is_streamed and not self._sound.subtype.startswith("MPEG")

    def blocks(self, first: int, size: int) -> Iterator[Frames]:
        """About `size` frames at a time, from frame `first` to the end."""
        if self._sound.format in ("WAV", "WAVEX") and self._size > limits.WAV_FILE_BYTES:
            raise InputError("a WAV file cannot hold more than 4 GiB; convert it to FLAC")
        position = self._seek_before(min(first, self._sound.frames))
        while len(skipped := self._read(min(first - position, _SKIP_FRAMES), position)):
            position += len(skipped)
        while position >= first and len(block := self._read(size, position)):
            yield block
            position += len(block)

    def close(self) -> None:
        self._sound.close()

    def _open(self) -> _Sound:
        self._file.seek(0)
        # A descriptor has no suffix to be guessed from. It is a copy, since libsndfile closes it on failure.
        return _Sound(os.dup(self._file.fileno()))

    def _seek_before(self, frame: int) -> int:
        if self._sound.format == "OGG":
            frame -= _LEAD_IN_SECONDS * self.rate
        try:
            return self._sound.seek(frame) if frame > 0 else 0
        except soundfile.LibsndfileError:
            # Some codecs cannot seek, and FLAC cannot near a cut. The error sticks, so start again.
            self._sound.close()
            self._sound = self._open()
            return 0

    def _read(self, frames: int, position: int) -> Frames:
        block = np.empty((min(frames, self._sound.frames - position), self.channels), np.float32)
        try:
            return self._sound.read(out=block) if len(block) else block
        except soundfile.LibsndfileError as error:
            # An error with nothing left to read is a file cut short, which counts as far as it goes.
            if self._file.tell() < self._size:
                raise InputError(f"the audio is damaged: {error.error_string}") from None
            return block[: max(0, self._sound.tell() - position)]


class FfmpegDecoder:
    """The first audio track of MP3, MP4, WebM and what else libsndfile cannot read."""

    def __init__(self, file: BinaryIO):
        # Opened by descriptor, it has no name, so FFmpeg goes by content alone.
        self._file = open(file.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
        self._open()

    def blocks(self, first: int, size: int) -> Iterator[Frames]:
        """About `size` frames at a time, from frame `first` to the end."""
        position, frames = self._seek_before(first)
        for block in self._converted(frames, max(size, _SKIP_FRAMES)):
            if position + len(block) > first:
                yield block[max(0, first - position) :]
            position += len(block)

    def close(self) -> None:
        self._container.close()

    def _open(self) -> None:
        self._file.seek(0)
        try:
            self._container = av.open(
                self._file, "r", container_options=_ONE_FILE_ONLY, metadata_errors="replace"
            )
        except (av.FFmpegError, OSError):
            raise InputError(_UNKNOWN) from None
        try:
            if not self._container.streams.audio:
                raise InputError("has no audio track")
            self._stream = self._container.streams.audio[0]
            if self._stream.codec_context is None:
                raise InputError(_UNKNOWN)
            self._frames = self._decode()
            self._first = next(self._frames, None)
        except InputError:
            self.close()
            raise
        # The header can be wrong, as for AAC that doubles its rate when decoded.
        described = self._first or self._stream.codec_context
        self._layout = described.layout
        self.rate: int = described.sample_rate
        self.channels = len(described.layout.channels)

    def _seek_before(self, frame: int) -> tuple[int, Iterable[av.AudioFrame]]:
        """Frames from some point up to this one onwards, and the number of the first."""
        seconds = frame / self.rate - _LEAD_IN_SECONDS
        unit = self._stream.time_base
        if seconds > 0 and unit and self._first and (origin := self._first.pts) is not None:
            try:
                self._container.seek(origin + int(seconds / unit), stream=self._stream)
                frames = self._decode()
                landed = next(frames, None)
            except (av.FFmpegError, InputError):
                landed = None
            if landed and landed.pts is not None:
                position = round((landed.pts - origin) * unit * self.rate)
                if 0 < position <= frame:
                    return position, chain([landed], frames)
            self.close()
            self._open()
        return 0, chain([self._first] if self._first else [], self._frames)

    def _decode(self) -> Iterator[av.AudioFrame]:
        """Bad packets at the very end are a file cut short, which counts as far as it goes."""
        failure = None
        decoded = False
        try:
            for packet in self._container.demux(self._stream):
                # MP3 files that were joined have tags between their frames.
                if failure and packet.size and self._container.format.name != "mp3":
                    raise self._damaged(failure)
                try:
                    frames = packet.decode()
                except av.FFmpegError as error:
                    failure, frames = error, []
                decoded = decoded or bool(frames)
                yield from frames
        except av.FFmpegError as error:
            failure = error
            decoded = decoded and not self._file.read(1)
        if failure and not decoded:
            raise self._damaged(failure)

    def _damaged(self, failure: av.FFmpegError) -> InputError:
        if self._stream.codec_context.name == "shorten":
            return InputError("this shorten-compressed file cannot be read; convert SPHERE with sph2pipe")
        return InputError(f"the audio is damaged: {failure.strerror}")

    def _converted(self, frames: Iterable[av.AudioFrame], size: int) -> Iterator[Frames]:
        """A broadcast can change its rate or channels midway. All is brought to those of its start."""
        for kind, alike in groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
            joined = _joined(alike, size)
            # Lossy codecs give this, and making a converter would double the time that a short clip takes.
            if kind == ("fltp", self._layout.name, self.rate) and self.channels <= 2:
                yield from (np.asarray(frame.to_ndarray(), np.float32).T for frame in joined)
                continue
            converter = av.AudioResampler("flt", self._layout, self.rate)
            try:
                for part in chain.from_iterable(map(converter.resample, chain(joined, [None]))):
                    yield np.asarray(part.to_ndarray(), np.float32).reshape(-1, self.channels)
            except av.FFmpegError as error:
                raise InputError(f"the audio cannot be converted: {error.strerror}") from None


Decoder = SndfileDecoder | FfmpegDecoder


def _joined(frames: Iterable[av.AudioFrame], size: int) -> Iterator[av.AudioFrame]:
    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None
        queue.write(frame)
        while whole := queue.read(size):
            yield whole
    if rest := queue.read():
        yield rest
