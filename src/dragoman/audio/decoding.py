"""From audio files, pipes and arrays to mono float samples at one rate.

The audio libraries are imported on first use, so that work on text loads none of them.
"""

import io
import logging
import math
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dragoman import limits
from dragoman.errors import InputError

if TYPE_CHECKING:
    from dragoman.audio.decoders import Decoder, Fault

SAMPLE_RATE = 16_000
PAST_THE_END = "a segment that ends past the end of the audio"
TRACKS = "several audio tracks; choose one with --track"
SPEAKERS = "the two channels seem to be different speakers, and were mixed"
# A channel is alone while it has this many times the other's power, and is not far under its own peak.
_ALONE_RATIO, _ALONE_RANGE, _ALONE_SECONDS = 10, 100, 0.3
_TIMES_NAMED = 5
_BLOCK_SECONDS = 4
_BLOCK_VALUES = 2**20
# The end of a segment is often rounded up.
_ROUNDING_SECONDS = 1
# Unrelated channels keep 1/n of their energy in the mean. Far less shows that they cancel.
_CANCELLED_ENERGY = 0.02
_PIPE_BYTES = 2**16
_HEADER_BYTES = 2**20
_WAV_TYPES = {"PCM_16": "<i2", "PCM_32": "<i4", "FLOAT": "<f4", "DOUBLE": "<f8"}
# Raw samples have no mark of their own, and FFmpeg's probe would hold them up and take some for MP3.
_OTHER_FORMAT = re.compile(
    rb"(?s)fLaC|OggS|ID3|\x1aE\xdf\xa3|NIST|FORM|\.snd|RF64|RIFX|caff|#!AMR|....ftyp|G@[\0\x11][\x10-\x1f]\0"
)
# An MP3 or AAC frame. Raw audio can begin alike, but does not then leap, or fall silent at once.
_MPEG_FRAME = re.compile(rb"(?s)\xff[\xe3\xf1-\xf3\xf9-\xfb](..\0{8}|.[\x20-\xcf])")
_CONVERT = "name the file instead, or convert it: ffmpeg -i FILE -f s16le -ac 1 -ar 16000 -"

Samples = NDArray[np.float32]


class Clip(NamedTuple):
    """A part of a file, in seconds. No `end` is to the end.

    No `channel` (from 0) is the mean of all, and no `track` (from 1) is the file's default.
    """

    path: str
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    track: int | None = None


class Notice(NamedTuple):
    """What a user should hear of audio that was read, but not whole or not as the only choice."""

    kind: str
    detail: str


class _Layout(NamedTuple):
    rate: int
    channels: int = 1
    dtype: str = "<i2"
    size: float = math.inf  # of all the samples, in bytes


class Resampler:
    """For mono audio that comes in blocks. Without a `new_rate`, it stays as it is."""

    def __init__(self, rate: float, new_rate: int | None):
        _check_format(rate, 1)
        self._stream = None
        if new_rate and rate != new_rate:
            import soxr

            self._stream = soxr.ResampleStream(rate, new_rate, 1, dtype="float32")

    def push(self, block: Samples) -> Samples:
        return self._stream.resample_chunk(block) if self._stream else block

    def finish(self) -> Samples:
        stream, self._stream, nothing = self._stream, None, np.zeros(0, np.float32)
        return stream.resample_chunk(nothing, last=True) if stream else nothing


def audio_blocks(
    clip: Clip, rate: int = SAMPLE_RATE, noticed: list[Notice] | None = None, *, notice_speakers: bool = False
) -> Iterator[Samples]:
    """Yield the clip in mono blocks of a few seconds, none empty. A clip may end past the end of its file.

    After the last block, what was wrong with the audio is added to `noticed`, or else logged as a warning.
    """
    with _opened(clip.path, clip.track) as decoder:
        blocks, alone = _cut(decoder, clip), np.zeros(decoder.channels)
        if notice_speakers and clip.channel is None and decoder.channels == 2:
            blocks = _adding_time_alone(blocks, decoder.rate, alone)
        yield from _resampled((_mono(block, clip.channel) for block in blocks), decoder.rate, rate)
    end = math.inf if clip.end is None else clip.end
    found = _summarised(each for each in decoder.faults if each.start < end and each.end >= clip.start)
    if decoder.tracks:
        found.append(Notice(TRACKS, decoder.tracks))
    if alone.min() >= _ALONE_SECONDS:
        found.append(Notice(SPEAKERS, "give --channels split to keep them apart, or --channels mix"))
    if noticed is not None:
        noticed += found
        return
    for notice in found:
        (_warn_once if clip.start or clip.end else _warn)(clip.path, notice)


def read_audio(clip: Clip, rate: int = SAMPLE_RATE, noticed: list[Notice] | None = None) -> Samples:
    return _joined(audio_blocks(clip, rate, noticed))


def native_rate(path: str) -> int:
    """The sample rate that a file is stored at."""
    with _opened(path, None) as decoder:
        return decoder.rate


def channel_count(clip: Clip) -> int:
    """One for a file that cannot be opened: reading it will say why."""
    with suppress(InputError), _opened(clip.path, clip.track) as decoder:
        return decoder.channels
    return 1


def piped_blocks(pipe: io.BufferedIOBase, raw_rate: int | None, rate: int) -> Iterator[Samples]:
    """Yield mono samples at `rate` as soon as they arrive."""
    try:
        held = pipe.read(12)
        layout = _Layout(SAMPLE_RATE if raw_rate is None else raw_rate)
        if held.startswith(b"RIFF") and held.endswith(b"WAVE"):
            layout, held = _wav_layout(pipe, held)
        elif _OTHER_FORMAT.match(held) or _MPEG_FRAME.match(held):
            raise InputError(f"only raw samples or WAV can be piped; {_CONVERT}")
        resampler = Resampler(layout.rate, rate)
        for frames in _piped_frames(pipe, held, layout):
            yield resampler.push(_mono_samples(frames))
        yield resampler.finish()
    except InputError as error:
        raise InputError(error.cause, "standard input") from None


def from_array(samples: ArrayLike, sample_rate: float, rate: int | None = SAMPLE_RATE) -> Samples:
    """Convert floats, int16 or int32, in an array or any tensor."""
    array = channels_of(samples).T
    _check_format(sample_rate, array.shape[1])
    size = _block_size(sample_rate, array.shape[1])
    blocks = (_mono_samples(array[at : at + size]) for at in range(0, len(array), size))
    return _joined(_resampled(blocks, sample_rate, rate))


def channels_of(samples: ArrayLike) -> NDArray[np.number]:
    """As `[channels, frames]`. Of two axes, the shorter is the channels."""
    try:
        if (torch := sys.modules.get("torch")) and isinstance(samples, torch.Tensor):
            samples = (samples.float() if samples.is_floating_point() else samples).numpy(force=True)
        array = np.asarray(samples)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"the audio is not an array of samples: {error}") from None
    is_pcm = array.dtype.kind == "i" and array.dtype.itemsize in (2, 4)
    if not is_pcm and array.dtype.kind != "f":
        raise InputError(f"audio samples must be floats from -1 to 1, int16 or int32, not {array.dtype.name}")
    if array.ndim not in (1, 2):
        raise InputError(f"audio must have one axis, or two with channels, not the shape {array.shape}")
    if array.ndim == 1 or not array.size:
        return array.reshape(1, -1)
    _check_format(SAMPLE_RATE, min(array.shape))
    return array if array.shape[0] < array.shape[1] else array.T


def _mono_samples(frames: NDArray[np.number]) -> Samples:
    """From integers or floats, as `[frames, channels]`."""
    scale = np.float32(2.0 ** (1 - 8 * frames.dtype.itemsize) if frames.dtype.kind == "i" else 1)
    with np.errstate(over="ignore"):
        return _mono(frames.astype(np.float32) * scale, None)


@contextmanager
def _opened(path: str, track: int | None) -> Iterator["Decoder"]:
    """Open a file, and put its name on whatever goes wrong while it is open."""
    from dragoman.audio.decoders import choose_decoder

    try:
        with _open_file(path) as file, closing(choose_decoder(file, track)) as decoder:
            _check_format(decoder.rate, decoder.channels)
            yield decoder
    except InputError as error:
        raise InputError(error.cause, path) from None
    except FileNotFoundError:
        raise InputError("no such file", path) from None
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror or error}", path) from None


def _open_file(path: str) -> BinaryIO:
    try:
        status = os.stat(path)  # noqa: PTH116
    except ValueError:
        raise InputError("not a possible file name") from None
    if stat.S_ISDIR(status.st_mode):
        raise InputError("this is a folder, and an audio file is needed")
    if not stat.S_ISREG(status.st_mode):
        raise InputError("audio cannot be read from a pipe or device; save it as a file")
    if not status.st_size:
        raise InputError("the file is empty (0 bytes)")
    return Path(path).open("rb", buffering=0)


def _check_format(rate: object, channels: int) -> None:
    lowest, highest = limits.LOWEST_SAMPLE_RATE, limits.HIGHEST_SAMPLE_RATE
    if not (isinstance(rate, Real) and lowest <= float(rate) <= highest):
        raise InputError(f"the sample rate must be from {lowest:,} to {highest:,} Hz, not {rate!r}")
    if not 1 <= channels <= limits.AUDIO_CHANNELS:
        raise InputError(f"the audio has {channels:,} channels, and the limit is {limits.AUDIO_CHANNELS}")


def _block_size(rate: float, channels: int) -> int:
    return min(int(_BLOCK_SECONDS * rate), _BLOCK_VALUES // channels)


def _cut(decoder: "Decoder", clip: Clip) -> Iterator[Samples]:
    from dragoman.audio.decoders import Fault

    start, end = clip.start, math.inf if clip.end is None else clip.end
    if not 0 <= start <= end:
        raise InputError(f"no segment can run from {start:g} s to {end:g} s")
    if clip.channel is not None and not 0 <= clip.channel < decoder.channels:
        raise InputError(f"has no channel {clip.channel}: it has {decoder.channels}, counted from 0")
    # No file is this long, and the libraries count in 64 bits.
    first, last = (round(min(time * decoder.rate, 2**40)) for time in (start, end))
    if first == last and start == end:
        return
    wanted = last - first
    found = False
    for block in decoder.blocks(first, min(max(wanted, 1), _block_size(decoder.rate, decoder.channels))):
        found = True
        if wanted:
            yield block[:wanted]
        if (wanted := wanted - len(block)) <= 0:
            return
    if first and not found:
        raise InputError(f"the segment starts at {start:g} s, past the end of the audio")
    if clip.end is not None and wanted > _ROUNDING_SECONDS * decoder.rate:
        decoder.faults.append(Fault(PAST_THE_END, (last - wanted) / decoder.rate))


def _mono(block: Samples, channel: int | None) -> Samples:
    if channel is not None:
        block = block[:, channel : channel + 1]
    peak = np.abs(block).max()
    if not np.isfinite(peak):
        raise InputError("the audio has samples that are NaN or infinite")
    if peak > limits.AUDIO_AMPLITUDE:
        raise InputError(f"the audio has a sample of {peak:.3g}, where full scale is 1")
    # Arithmetic along a short last axis is several times slower.
    channels = np.ascontiguousarray(block.T)
    if len(channels) == 1:
        return channels[0]
    mean: Samples = channels.mean(axis=0)
    energies = np.square(channels).sum(axis=1)
    if np.square(mean).sum() < _CANCELLED_ENERGY * energies.mean() / len(channels):
        # Not simply the loudest, which could change from block to block and flip the sign.
        return channels[int(np.argmax(energies >= energies.max() / 2))]
    return mean


def _adding_time_alone(
    blocks: Iterator[Samples], rate: int, seconds: NDArray[np.float64]
) -> Iterator[Samples]:
    """Count for each of two channels how long it sounds without the other."""
    frame, peaks = rate // 10, np.zeros((2, 1))
    for block in blocks:
        yield block
        powers = np.ascontiguousarray(block[: len(block) // frame * frame].T).reshape(2, -1, frame).var(2)
        peaks = np.maximum(peaks, powers.max(1, initial=0, keepdims=True))
        is_loud = (powers * _ALONE_RANGE > peaks) & (powers * _ALONE_RANGE**2 > peaks.max())
        seconds += (is_loud & (powers > _ALONE_RATIO * powers[::-1])).sum(1) * frame / rate


def _resampled(blocks: Iterable[Samples], rate: float, new_rate: int | None) -> Iterator[Samples]:
    resampler = Resampler(rate, new_rate)
    yield from filter(len, map(resampler.push, blocks))
    if len(rest := resampler.finish()):
        yield rest


def _joined(blocks: Iterable[Samples]) -> Samples:
    return np.concatenate([np.zeros(0, np.float32), *blocks])


def _piped_frames(pipe: io.BufferedIOBase, held: bytes, layout: _Layout) -> Iterator[NDArray[np.number]]:
    frame, left = np.dtype(layout.dtype).itemsize * layout.channels, layout.size
    while True:
        if whole := int(min(len(held), left)) // frame * frame:
            yield np.frombuffer(held[:whole], layout.dtype).reshape(-1, layout.channels)
        left -= whole
        if left < frame or not (block := pipe.read1(_PIPE_BYTES)):
            return
        held = held[whole:] + block


def _wav_layout(pipe: io.BufferedIOBase, held: bytes) -> tuple[_Layout, bytes]:
    """Also the samples that came with the header. Only the header goes to libsndfile, which would wait."""
    import soundfile

    from dragoman.audio.decoders import logged_bytes

    while len(held) < _HEADER_BYTES:
        held += (block := pipe.read1(_PIPE_BYTES))
        with suppress(soundfile.LibsndfileError), soundfile.SoundFile(start := io.BytesIO(held)) as sound:
            if sound.subtype not in _WAV_TYPES:
                raise InputError(f"piped WAV must hold 16- or 32-bit integers, or floats; {_CONVERT}")
            if start.tell() < len(held) or not block:
                size = logged_bytes(sound)[0] or math.inf
                return _Layout(
                    sound.samplerate, sound.channels, _WAV_TYPES[sound.subtype], size
                ), start.read()
        if not block:
            break
    raise InputError("the WAV header is damaged or cut short")


def _summarised(faults: Iterable["Fault"]) -> list[Notice]:
    """A notice for each kind, with its first few times."""
    times: dict[str, list[str]] = {}
    for fault in faults:
        times.setdefault(fault.kind, []).append(str(fault))
    for found in times.values():
        if len(found) > _TIMES_NAMED:
            found[_TIMES_NAMED:] = [f"and {len(found) - _TIMES_NAMED:,} more"]
    return [Notice(kind, ", ".join(found)) for kind, found in times.items()]


def _warn(path: str, notice: Notice) -> None:
    logging.getLogger(__name__).warning("%s: %s (%s)", path, *notice)


# For the segments of one file, which would all say the same.
_warn_once = lru_cache(maxsize=256)(_warn)
