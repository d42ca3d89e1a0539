"""Decoding with FFmpeg's libraries, through PyAV: MP4, M4A, WebM and what else libsndfile cannot open."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from dragoman.errors import InputError

# Only containers that hold their own audio. Playlists, such as HLS and concat, would open other files.
_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,"
    "nistsphere,ogg,shn,tta,w64,wav,wv"
)
_ONE_FILE_ONLY = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
# A lossy codec needs the frames before a point to decode it rightly.
_LEAD_IN_SECONDS = 1


class FfmpegDecoder:
    """The first audio track of a file."""

    def __init__(self, file: BinaryIO):
        # Opened by descriptor, it has no name, so FFmpeg goes by content alone.
        self._file = open(file.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
        self._open()

    def _open(self) -> None:
        self._file.seek(0)
        try:
            self._container = av.open(
                self._file, "r", container_options=_ONE_FILE_ONLY, metadata_errors="replace"
            )
        except (av.FFmpegError, OSError):
            raise self._refusal() from None
        try:
            if not self._container.streams.audio:
                raise InputError("has no audio track")
            self._stream = self._container.streams.audio[0]
            if self._stream.codec_context is None:
                raise self._refusal()
            self._frames = self._decode()
            self._first = next(self._frames, None)
        except InputError:
            self.close()
            raise
        # The header can be wrong, as for AAC that doubles its rate when decoded.
        described = self._first or self._stream.codec_context
        self.rate: int = described.sample_rate
        self.channels = len(described.layout.channels)

    def _refusal(self, failure: av.FFmpegError | None = None) -> InputError:
        self._file.seek(0)
        if re.match(rb"NIST_1A.*shorten", self._file.read(1024), re.DOTALL):
            return InputError("this shorten-compressed SPHERE file cannot be read; convert it with sph2pipe")
        if failure:
            return InputError(f"the audio is damaged: {failure.strerror}")
        return InputError("not audio in a known format, or it is damaged (playlists are not followed)")

    def blocks(self, first: int, size: int) -> Iterator[NDArray[np.float32]]:
        position, frames = self._seek_before(first)
        held: list[NDArray[np.float32]] = []
        count = 0
        for block in self._arrays(frames):
            if position + len(block) > first:
                held.append(block[max(0, first - position) :])
                count += len(held[-1])
            position += len(block)
            if count >= size:
                yield np.concatenate(held)
                held, count = [], 0
        if count:
            yield np.concatenate(held)

    def close(self) -> None:
        self._container.close()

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
                if failure and packet.size:
                    raise self._refusal(failure)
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
            raise self._refusal(failure)

    def _arrays(self, frames: Iterable[av.AudioFrame]) -> Iterator[NDArray[np.float32]]:
        layout = self._first.layout if self._first else None
        # A broadcast can change its rate or channels midway, and a converter takes only one kind of frame.
        for _, alike in groupby(frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)):
            converter = av.AudioResampler("flt", layout, self.rate)
            for frame in chain(alike, [None]):
                try:
                    converted = converter.resample(frame)
                except av.FFmpegError as error:
                    raise InputError(f"the audio cannot be converted: {error.strerror}") from None
                for part in converted:
                    yield np.asarray(part.to_ndarray(), np.float32).reshape(-1, self.channels)
