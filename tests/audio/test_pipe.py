import io
import struct

import numpy as np
import pytest
import soundfile
from audio_helpers import RATE, chirp, encode_audio

from dragoman.audio.decoding import piped_blocks
from dragoman.errors import InputError


class Trickle(io.BytesIO):
    """A pipe that gives a few bytes at a time."""

    def read1(self, size):
        return self.read(min(size, 7))


def wav(samples, subtype="PCM_16", kind="WAV"):
    soundfile.write(file := io.BytesIO(), samples, RATE, subtype, format=kind)
    return file.getvalue()


def read(pipe, raw_rate=None):
    return np.concatenate(list(piped_blocks(pipe, raw_rate, RATE)))


@pytest.mark.parametrize("pipe", [io.BytesIO, Trickle])
@pytest.mark.parametrize("kind", ["WAV", "WAVEX"])
@pytest.mark.parametrize("subtype", ["PCM_16", "PCM_32", "FLOAT", "DOUBLE"])
def test_a_tag_after_the_samples_is_not_audio(pipe, kind, subtype):
    content = wav(np.stack([chirp(0.1)] * 2, 1), subtype, kind) + b"LIST\x04\0\0\0INFO"
    np.testing.assert_allclose(read(pipe(content)), chirp(0.1), atol=1e-4)


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 2**31, 2**32 - 1])
def test_a_wav_with_no_length_comes_out_as_it_arrives(size):
    content = wav(chirp(0.1))
    pipe = Trickle(b"RIFF" + struct.pack("<I", size) + content[8:40] + struct.pack("<I", size) + content[44:])
    blocks = piped_blocks(pipe, None, RATE)
    first = next(blocks)
    assert len(first) and pipe.tell() < 60
    np.testing.assert_allclose(np.concatenate([first, *blocks]), chirp(0.1), atol=1e-4)


def test_raw_samples_and_none():
    samples = np.array([-1025, -1100, -1200, -900, 0, 5, 9], "<i2")  # They begin as an MP3 frame does.
    assert np.array_equal(read(Trickle(samples.tobytes())), samples / 2**15)
    assert len(read(io.BytesIO(bytes(16_000)), 8_000)) == 16_000
    assert len(read(io.BytesIO())) == len(read(io.BytesIO(wav(np.zeros(0))))) == 0


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("a.mp3", "mp3"),
        ("a.aac", "aac"),
        ("a.m4a", "aac"),
        ("a.mka", "aac"),
        ("a.ts", "aac"),
        ("a.flac", "flac"),
    ],
)
def test_other_formats_are_not_taken_for_raw_samples(tmp_path, name, codec):
    encode_audio(tmp_path / name, chirp(0.2), RATE, codec)
    with pytest.raises(InputError, match="standard input: only raw samples or WAV"):
        read(io.BytesIO((tmp_path / name).read_bytes()))


@pytest.mark.parametrize(
    ("content", "cause"), [(wav(chirp(0.1), "PCM_24"), "16- or 32-bit"), (wav(chirp(0.1))[:30], "header")]
)
def test_unusable_wav(content, cause):
    with pytest.raises(InputError, match=cause):
        read(io.BytesIO(content))
