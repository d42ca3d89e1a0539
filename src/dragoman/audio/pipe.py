"""Audio from a pipe: raw 16-bit little-endian mono samples, or a WAV file."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dragoman.audio.decoding import SAMPLE_RATE, Resampler, Samples, mono_samples
from dragoman.errors import InputError

_BLOCK_BYTES = 2**16
_HEADER_BYTES = 2**20
_TYPES = {"PCM_16": "<i2", "PCM_32": "<i4", "FLOAT": "<f4", "DOUBLE": "<f8"}
# Raw samples have no mark of their own, and FFmpeg's probe would hold them up and take some for MP3.
_OTHER_FORMAT = re.compile(
    rb"(?s)fLaC|OggS|ID3|\x1aE\xdf\xa3|NIST|FORM|\.snd|RF64|RIFX|caff|#!AMR|....ftyp|G@[\0\x11][\x10-\x1f]\0"
)
# An MP3 or AAC frame. Raw audio can begin alike, but does not then leap, or fall silent at once.
_MPEG_FRAME = re.compile(rb"(?s)\xff[\xe3\xf1-\xf3\xf9-\xfb](..\0{8}|.[\x20-\xcf])")
_CONVERT = "name the file instead, or convert it: ffmpeg -i FILE -f s16le -ac 1 -ar 16000 -"


class _Layout(NamedTuple):
    rate: int
    channels: int = 1
    dtype: str = "<i2"
    size: float = math.inf  # of all the samples, in bytes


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
        for frames in _frames(pipe, held, layout):
            yield resampler.push(mono_samples(frames))
        yield resampler.finish()
    except InputError as error:
        raise InputError(error.cause, "standard input") from None


def _frames(pipe: io.BufferedIOBase, held: bytes, layout: _Layout) -> Iterator[NDArray[np.number]]:
    frame, left = np.dtype(layout.dtype).itemsize * layout.channels, layout.size
    while True:
        if whole := int(min(len(held), left)) // frame * frame:
            yield np.frombuffer(held[:whole], layout.dtype).reshape(-1, layout.channels)
        left -= whole
        if left < frame or not (block := pipe.read1(_BLOCK_BYTES)):
            return
        held = held[whole:] + block


def _wav_layout(pipe: io.BufferedIOBase, held: bytes) -> tuple[_Layout, bytes]:
    """Also the samples that came with the header. Only the header goes to libsndfile, which would wait."""
    import soundfile

    from dragoman.audio.sndfile import logged_bytes

    while len(held) < _HEADER_BYTES:
        held += (block := pipe.read1(_BLOCK_BYTES))
        with suppress(soundfile.LibsndfileError), soundfile.SoundFile(start := io.BytesIO(held)) as sound:
            if sound.subtype not in _TYPES:
                raise InputError(f"piped WAV must hold 16- or 32-bit integers, or floats; {_CONVERT}")
            if start.tell() < len(held) or not block:
                size = logged_bytes(sound)[0] or math.inf
                return _Layout(sound.samplerate, sound.channels, _TYPES[sound.subtype], size), start.read()
        if not block:
            break
    raise InputError("the WAV header is damaged or cut short")
