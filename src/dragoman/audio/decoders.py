"""The two decoders, and the faults that they meet on the way.

libsndfile reads WAV, FLAC, Ogg and SPHERE quickly, and seeks to the sample. FFmpeg reads the rest.
"""

import enum
import math
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import chain, groupby
from pathlib import Path
from typing import BinaryIO, NamedTuple

import av
import numpy as np
import soundfile
from av.container import InputContainer
from av.stream import Disposition
from numpy.typing import NDArray

from dragoman import limits
from dragoman.errors import InputError

DAMAGE = "damaged audio, which is skipped"
GAP = "a gap in the audio, which is read as silence"
CLOCK = "a clock that goes back, so later times count on from there"
CUT_SHORT = "a file that is cut short"
UNREAD = "data past the length that the header gives, which is not read"

# A lossy codec needs the frames before a point to decode it rightly.
_LEAD_IN_SECONDS = 1
# This little that is not audio is a tag, padding or the half of a packet.
_TAG_BYTES = 2**10
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICS")
# Only containers that hold their own audio. Playlists, such as HLS and concat, would open other files.
_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,"
    "nistsphere,ogg,shn,tta,w64,wav,wv"
)
_ONE_FILE_ONLY = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
_STATE_THEIR_LENGTH = ("matroska", "mov")
_MAY_BE_JOINED = ("mpeg", "mpegts", "ogg")
# Timestamps are rounded, and jitter. Within these, the samples are the better clock.
_AHEAD_SECONDS = 0.1
_BEHIND_SECONDS = 1
_LEAST_BLOCK = 2**14
_END_TAG_BYTES = 2**14
# A recorder that writes to a pipe cannot know the length, so it gives none or one this huge.
_UNKNOWN_BYTES = 2**31 - 2**24
_UNKNOWN_FRAMES = 2**40
# libsndfile mends a length that is too great, and says so only in its log.
_LOGGED_BYTES = re.compile(r"(?m)^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+)(?: \(should be (\d+))?")

# None stands for packets that could not be decoded.
Decoded = Iterable[av.AudioFrame | None]


class _Clock(enum.Enum):
    STEADY = "one stream without gaps"
    FORWARD = "gaps, or several streams"
    RESTARTED = "a time may come twice"


class Fault(NamedTuple):
    """One place in a file, in seconds."""

    kind: str
    start: float
    end: float = math.inf

    def __str__(self) -> str:
        if not 0.1 <= self.end - self.start < math.inf:
            return f"at {self.start:.1f} s"
        return f"from {self.start:.1f} to {self.end:.1f} s"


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
            return _clock_of(self._file.name) is _Clock.STEADY
        is_streamed = not self._sound.frames and self._size - self._file.tell() > _TAG_BYTES
        return not is_streamed and not self._sound.subtype.startswith("MPEG")

    def blocks(self, first: int, size: int) -> Iterator[NDArray[np.float32]]:
        """About `size` frames by channels at a time, from frame `first` to the end."""
        if self._sound.format in ("WAV", "WAVEX") and self._size > limits.WAV_FILE_BYTES:
            raise InputError("a WAV file cannot hold more than 4 GiB; convert it to FLAC")
        position = self._seek_before(min(first, self._sound.frames))
        while len(skipped := self._read(min(first - position, _LEAST_BLOCK), position)):
            position += len(skipped)
        while position >= first and len(block := self._read(size, position)):
            yield block
            position += len(block)
        declared, present = logged_bytes(self._sound)
        if position < self._sound.frames < _UNKNOWN_FRAMES or declared > present + _TAG_BYTES:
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
            frame -= _LEAD_IN_SECONDS * self.rate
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


class FfmpegDecoder:
    """One audio track on the container's clock, which starts with the earliest track of any kind."""

    def __init__(self, file: BinaryIO, track: int | None):
        self._path, self._track = file.name, track
        self._size = os.fstat(file.fileno()).st_size
        self._file = file
        self._open()

    def blocks(self, first: int, size: int) -> Iterator[NDArray[np.float32]]:
        """About `size` frames by channels at a time, from frame `first` to the end."""
        position, frames = self._seek_before(first)
        for block in self._converted(self._on_the_clock(frames, position), max(size, _LEAST_BLOCK)):
            if position + len(block) > first:
                yield block[max(0, first - position) :]
            position += len(block)

    def close(self) -> None:
        self._container.close()

    def _open(self) -> None:
        self._container = _open_container(self._file)
        self._format = self._container.format.name.partition(",")[0]
        self.faults: list[Fault] = []
        self._now = self._latest = 0.0
        self._origin = (self._container.start_time or 0) / av.time_base
        try:
            self._stream, self.tracks = _choose_track(self._container, self._track)
            self._frames, first = _peek(self._decode())
        except InputError:
            self.close()
            raise
        # The header can be wrong, as for AAC that doubles its rate when decoded.
        described = first or self._stream.codec_context
        self._layout = described.layout
        self.rate: int = described.sample_rate
        self.channels = len(described.layout.channels)
        if (start := self._time_of(first)) is not None and start < _AHEAD_SECONDS:
            self._origin += start

    def _time_of(self, frame: av.AudioFrame | None) -> float | None:
        # Bare AAC has no clock, and the one that FFmpeg makes up is wrong after a change of rate.
        if frame is None or frame.time is None or self._format == "aac":
            return None
        return frame.time - self._origin

    def _seek_before(self, frame: int) -> tuple[int, Decoded]:
        """Frames from some point up to this one onwards, and the number of the first."""
        seconds, unit = frame / self.rate - _LEAD_IN_SECONDS, self._stream.time_base
        if seconds <= 0 or not unit or self._format == "aac":
            return 0, self._frames
        if self._format in _MAY_BE_JOINED and _clock_of(self._path) is _Clock.RESTARTED:
            return 0, self._frames
        try:
            self._container.seek(int((self._origin + seconds) / unit), stream=self._stream)
            frames, landed = _peek(self._decode())
            if 0 < (position := round((self._time_of(landed) or 0) * self.rate)) <= frame:
                return position, frames
        except (av.FFmpegError, InputError):
            pass
        self.close()
        self._open()
        return 0, self._frames

    def _decode(self) -> Decoded:
        decoded, bad_bytes, is_tag, end = False, 0, False, 0
        try:
            # Where only the container has a length, any track may be the one that reaches it.
            for packet in self._container.demux([self._stream] if self._stream.duration else []):
                if packet.pts is not None:
                    ends = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._latest = max(self._latest, ends)
                if packet.stream is not self._stream:
                    continue
                end = max(end, (packet.pos or 0) + packet.size)
                try:
                    frames = self._stream.decode(packet)
                except av.FFmpegError:
                    # Files that were joined have tags between their frames.
                    is_tag = is_tag or bytes(packet).startswith(_TAGS)
                    bad_bytes += 0 if is_tag else max(packet.size, 1)
                    continue
                for frame in frames:
                    if bad_bytes or frame.is_corrupt:
                        yield None
                    decoded, bad_bytes, is_tag = True, 0, False
                    yield frame
        except (av.FFmpegError, IndexError) as error:
            # An error with nothing left to read is a file cut short, which counts as far as it goes.
            if not decoded or self._file.tell() < self._size:
                raise self._refusal(f"cannot be decoded past {self._now:.1f} s") from error
        if bad_bytes and not decoded:
            raise self._refusal("is damaged throughout")
        if self._is_cut_short():
            self.faults.append(Fault(CUT_SHORT, self._now))
        elif bad_bytes > _TAG_BYTES:
            self.faults.append(Fault(DAMAGE, self._now))
        elif self._format in ("wav", "aiff") and self._size - end > _LEAST_BLOCK:
            self.faults.append(Fault(UNREAD, self._now))

    def _is_cut_short(self) -> bool:
        seconds = (self._container.duration or 0) / av.time_base
        if self._stream.duration and self._stream.time_base:
            seconds = float(self._stream.duration * self._stream.time_base)
        # Other lengths may be estimated from the size, but an estimate claims no more bytes than there are.
        claimed_bytes = seconds * (self._stream.bit_rate or 0) / 8
        is_stated = self._format in _STATE_THEIR_LENGTH or claimed_bytes > self._size + _TAG_BYTES
        return is_stated and seconds - self._latest > _BEHIND_SECONDS / 2

    def _refusal(self, fault: str) -> InputError:
        if self._stream.codec_context.name == "shorten":
            return InputError("this shorten-compressed file cannot be read; convert SPHERE with sph2pipe")
        return InputError(f"the audio {fault}")

    def _on_the_clock(self, frames: Decoded, position: int) -> Iterator[av.AudioFrame]:
        """Put silence where the timestamps leave room. No audio is dropped."""
        self._now, is_damaged, silence = position / self.rate, False, 0.0
        for frame in frames:
            if frame is None:
                is_damaged = True
                continue
            time = self._time_of(frame)
            ahead = 0.0 if time is None else time - self._now
            gap = ahead if ahead > _AHEAD_SECONDS else 0.0
            if ahead < -_BEHIND_SECONDS:
                self._origin += ahead
                self.faults.append(Fault(CLOCK, self._now, self._now))
            # A track may start late, and a recording of a broadcast in the middle of a packet.
            elif (is_damaged and (gap or self._now)) or (gap and self._now):
                self.faults.append(Fault(DAMAGE if is_damaged else GAP, self._now, self._now + gap))
            if (silence := silence + gap) > limits.AUDIO_GAP_SECONDS:
                raise InputError(
                    f"the clock jumps by {gap:,.0f} s at {self._now:.1f} s, and "
                    f"the limit for all gaps is {limits.AUDIO_GAP_SECONDS:,} s"
                )
            if gap:
                yield from self._silence(round(gap * self.rate))
            self._now += gap + frame.samples / frame.sample_rate
            is_damaged = False
            yield frame

    def _silence(self, count: int) -> Iterator[av.AudioFrame]:
        for start in range(0, count, _LEAST_BLOCK):
            zeros = np.zeros((1, min(_LEAST_BLOCK, count - start) * self.channels), np.float32)
            frame = av.AudioFrame.from_ndarray(zeros, "flt", self._layout.name)
            frame.sample_rate = self.rate
            yield frame

    def _converted(self, frames: Iterable[av.AudioFrame], size: int) -> Iterator[NDArray[np.float32]]:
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
                raise self._refusal(f"cannot be converted at {self._now:.1f} s: {error.strerror}") from None


Decoder = SndfileDecoder | FfmpegDecoder


def choose_decoder(file: BinaryIO, track: int | None) -> Decoder:
    # libsndfile stops at an MP3's estimated length, or where its rate changes, and prints complaints.
    if track in (None, 1) and not file.name.lower().endswith(".mp3"):
        with suppress(soundfile.LibsndfileError):
            decoder = SndfileDecoder(file)
            if decoder.reads_it_whole():
                return decoder
            decoder.close()
    return FfmpegDecoder(file, track)


def _clock_of(path: str) -> _Clock:
    """How the timestamps run. It reads all packets, though it decodes none, so the answer is kept."""
    status = Path(path).stat()
    return _scan_clock(path, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=2**16)
def _scan_clock(path: str, *version: int) -> _Clock:
    try:
        with Path(path).open("rb", buffering=0) as file, _open_container(file) as container:
            clock, due = _Clock.FORWARD if len(container.streams.audio) > 1 else _Clock.STEADY, None
            for packet in container.demux(audio=0):
                if packet.pts is not None:
                    ahead = 0 if due is None else (packet.pts - due) * float(packet.time_base)
                    if ahead < -_AHEAD_SECONDS:
                        return _Clock.RESTARTED
                    clock = _Clock.FORWARD if ahead > _AHEAD_SECONDS else clock
                    due = packet.pts + (packet.duration or 0)
            return clock
    except (av.FFmpegError, IndexError):
        return _Clock.RESTARTED


def _open_container(file: BinaryIO) -> InputContainer:
    file.seek(0)
    # Opened by descriptor, it has no name, so FFmpeg goes by content alone.
    nameless = open(file.fileno(), "rb", buffering=0, closefd=False)  # noqa: SIM115
    try:
        return av.open(nameless, "r", container_options=_ONE_FILE_ONLY, metadata_errors="replace")
    except (av.FFmpegError, OSError):
        raise InputError(
            "not audio in a known format, or it is damaged (playlists are not followed)"
        ) from None


def _choose_track(container: InputContainer, track: int | None) -> tuple[av.AudioStream, str | None]:
    """Also a description of the tracks, if the choice among several was ours."""
    streams = list(container.streams.audio)
    if not streams:
        raise InputError("has no audio track")
    names = [" ".join(filter(None, (each.language, each.metadata.get("title")))) for each in streams]
    listed = ", ".join(f"{number}: {name or 'unnamed'}" for number, name in enumerate(names, 1))
    if track is not None and not 1 <= track <= len(streams):
        raise InputError(f"has no audio track {track}; its tracks are {listed}")
    aside = Disposition.comment | Disposition.visual_impaired
    ranks = [(not each.disposition & Disposition.default, bool(each.disposition & aside)) for each in streams]
    number = track or 1 + ranks.index(min(ranks))
    if streams[number - 1].codec_context is None:
        raise InputError(f"audio track {number} has an unknown codec; the tracks are {listed}")
    is_our_choice = track is None and len(streams) > 1
    return streams[number - 1], f"{listed}; track {number} was read" if is_our_choice else None


def _peek(frames: Decoded) -> tuple[Decoded, av.AudioFrame | None]:
    """The same frames, and the first that was decoded."""
    rest = iter(frames)
    start = [next(rest, None)]
    if start[0] is None:
        start.append(next(rest, None))
    return chain(start, rest), start[-1]


def _joined(frames: Iterable[av.AudioFrame], size: int) -> Iterator[av.AudioFrame]:
    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None
        queue.write(frame)
        while whole := queue.read(size):
            yield whole
    if rest := queue.read():
        yield rest
