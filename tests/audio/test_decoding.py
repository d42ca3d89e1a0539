import os
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
import torch
from audio_helpers import chirp, encode_audio, error_between, write_audio
from helpers import needs_gpu

from dragoman import limits
from dragoman.audio.decoding import Clip, audio_blocks, from_array, read_audio
from dragoman.errors import InputError

SAMPLES = Path(__file__).parents[3] / "shared/data/formats/audio"
OPUS = {"format": "OGG", "subtype": "OPUS"}


def read(path, *rest):
    return read_audio(Clip(str(path), *rest))


def refusal(path, *rest):
    with pytest.raises(InputError) as caught:
        read(path, *rest)
    assert caught.value.file == str(path)
    return caught.value.cause


def noise(seconds, rate=16_000):
    return np.random.default_rng(0).normal(0, 0.1, int(seconds * rate)).astype(np.float32)


@pytest.mark.parametrize(
    ("rate", "channels", "options", "tolerance"),
    [
        (16_000, 1, {"format": "WAV"}, 1e-4),
        (8_000, 1, {"format": "WAV"}, 1e-3),
        (8_000, 1, {"format": "WAV", "subtype": "ULAW"}, 0.01),
        (44_100, 2, {"format": "WAV"}, 1e-3),
        (48_000, 6, {"format": "WAVEX", "subtype": "PCM_24"}, 1e-3),
        (22_050, 1, {"format": "WAV", "subtype": "PCM_U8"}, 0.01),
        (96_000, 1, {"format": "WAV", "subtype": "FLOAT"}, 1e-3),
        (44_100, 2, {"format": "FLAC", "subtype": "PCM_24"}, 1e-3),
        (44_100, 2, {"format": "MP3"}, 0.02),
        (32_000, 1, {"format": "OGG"}, 0.02),
        (48_000, 2, OPUS, 0.02),
        (8_000, 2, {"format": "NIST"}, 1e-3),
    ],
)
def test_formats_are_converted_whatever_the_suffix(tmp_path, capfd, rate, channels, options, tolerance):
    samples = np.tile(chirp(1, rate)[:, None], channels)
    found = read(write_audio(tmp_path / "sound.raw", samples, rate, **options))
    assert found.dtype == np.float32 and error_between(found, chirp(1)) < tolerance
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(("name", "codec"), [("a.m4a", "aac"), ("a.m4a", "alac"), ("a.webm", "libopus")])
def test_other_containers_go_through_pyav(tmp_path, capfd, name, codec):
    path = Path(encode_audio(tmp_path / name, chirp(4, 48_000), 48_000, codec)).rename(tmp_path / "a.wav")
    whole = read(path)
    assert len(whole) - 64_000 < 400 and error_between(whole[:64_000], chirp(4)) < 0.05
    part = read(path, 2.5, 3)
    # WebM counts time in milliseconds.
    shifts = range(-16, 17) if "webm" in name else [0]
    assert min(error_between(part, whole[40_000 + shift :][:8_000]) for shift in shifts) < 0.05
    assert "past the end" in refusal(path, 9)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.aac\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.aac\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_is_not_followed(tmp_path, monkeypatch, playlist):
    monkeypatch.chdir(tmp_path)
    assert len(read(encode_audio("other.aac", chirp(1), 16_000, "aac")))
    Path("list.m3u8").write_text(playlist)
    assert "playlists are not followed" in refusal("list.m3u8")


@pytest.mark.parametrize(
    "options", [{"format": "WAV"}, {"format": "FLAC"}, {"format": "MP3"}, {"format": "OGG"}, OPUS]
)
def test_a_segment_equals_that_part_of_the_whole(tmp_path, capfd, options):
    path = write_audio(tmp_path / "a", chirp(6) + noise(6), **options)
    whole = read(path)
    for start in (0, 0.25, 1.5, 2.125, 3.75, 4.5, 5.75):
        part = whole[round(start * 16_000) :][:8_000]
        assert error_between(read(path, start, start + 0.5), part) < (0.02 if options is OPUS else 1e-6)
    assert len(read(path, 5)) == 16_000 and len(read(path, 2, 2)) == 0
    assert "past the end" in refusal(path, 6.5)
    assert capfd.readouterr().err == ""


def test_a_late_segment_is_reached_by_seeking(tmp_path):
    path = Path(write_audio(tmp_path / "a.flac", noise(8)))
    expected = read(path, 7, 7.5)
    content = path.read_bytes()
    path.write_bytes(content[:30_000] + bytes(500) + content[30_500:])
    assert "damaged" in refusal(path)
    assert np.array_equal(read(path, 7, 7.5), expected)


def test_a_codec_that_cannot_seek_still_gives_segments(tmp_path):
    path = write_audio(tmp_path / "a.wav", chirp(3), subtype="GSM610")
    assert np.array_equal(read(path, 2, 2.5), read(path)[32_000:40_000])


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg", "a.aac"])
def test_a_truncated_file_counts_as_far_as_it_goes(tmp_path, name):
    path = tmp_path / name
    encode_audio(path, noise(6), 16_000, "aac") if name == "a.aac" else write_audio(path, noise(6))
    whole = read(path)
    os.truncate(path, path.stat().st_size // 2)
    found = read(path)
    assert 1.5 < len(found) / 16_000 < 3.2
    assert error_between(found[:-2_000], whole[: len(found) - 2_000]) < 1e-6
    assert "past the end" in refusal(path, 5)


@pytest.mark.parametrize(("riff", "data"), [(0, 0), (36, 0), (2**32 - 1, 2**32 - 1), (2**31 - 1, 2**31 - 1)])
def test_a_streamed_wav_is_read_to_its_end(tmp_path, riff, data):
    path = Path(write_audio(tmp_path / "a.wav", chirp(1)))
    whole, content = read(path), bytearray(path.read_bytes())
    content[4:8], content[40:44] = struct.pack("<I", riff), struct.pack("<I", data)
    path.write_bytes(content)
    assert np.array_equal(read(path), whole) and np.array_equal(read(path, 0.5), whole[8_000:])


def test_a_streamed_flac_is_read_to_its_end(tmp_path):
    path = Path(write_audio(tmp_path / "a.flac", chirp(1)))
    whole, content = read(path), path.read_bytes()
    path.write_bytes(content[:22] + bytes(4) + content[26:])
    assert np.array_equal(read(path), whole) and np.array_equal(read(path, 0.5), whole[8_000:])


def test_an_mp3_is_read_past_its_estimated_length(tmp_path):
    loud_then_quiet = np.concatenate([noise(1, 48_000), chirp(5, 48_000) / 100])
    path = Path(write_audio(tmp_path / "a.mp3", loud_then_quiet, 48_000))
    content = path.read_bytes()
    path.write_bytes(content[content.index(b"\xff\xfb", 100) :])  # Without the frame that holds the index.
    assert soundfile.info(path).duration < 3
    whole = read(path)
    assert 6 <= len(whole) / 16_000 < 6.1 and len(read(path, 5)) == len(whole) - 80_000
    path.write_bytes(content * 2)
    assert 12 <= len(read(path)) / 16_000 < 12.2


@pytest.mark.parametrize("rate", [16_000, 44_100])
@pytest.mark.parametrize("seconds", [0, 0.04, 1])
def test_no_samples_few_samples_and_silence(tmp_path, rate, seconds):
    found = read(write_audio(tmp_path / "a.wav", np.zeros((round(seconds * rate), 2)), rate))
    assert found.shape == (seconds * 16_000,) and found.dtype == np.float32 and not found.any()


def test_channels(tmp_path):
    def stereo(left, right):
        return write_audio(tmp_path / "a.wav", np.stack([left, right], axis=1), subtype="FLOAT")

    path = stereo(chirp(1), noise(1))
    assert np.allclose(read(path), (chirp(1) + noise(1)) / 2)
    assert np.array_equal(read(path, 0, None, 1), noise(1))
    assert "no channel 2" in refusal(path, 0, None, 2)
    assert np.array_equal(read(stereo(chirp(9), -chirp(9))), chirp(9))


def test_blocks_join_without_seams(tmp_path):
    samples = noise(10, 44_100)
    path = write_audio(tmp_path / "a.wav", samples, 44_100, subtype="FLOAT")
    assert error_between(read(path), soxr.resample(samples, 44_100, 16_000)) < 1e-6
    assert np.array_equal(read(path), read(path))


def test_twenty_minutes_take_little_memory(tmp_path):
    path = write_audio(tmp_path / "a.wav", np.zeros(20 * 60 * 8_000, np.int16), 8_000, subtype="PCM_U8")
    tracemalloc.start()
    lengths = [len(block) for block in audio_blocks(Clip(path))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(lengths) == 20 * 60 * 16_000 and 0 < min(lengths) <= max(lengths) < 5 * 16_000
    assert peak < 5e6


def test_unreadable_files_are_named(tmp_path):
    assert refusal(tmp_path / "missing.wav") == "no such file"
    assert "folder" in refusal(tmp_path)
    assert "file name" in refusal("a\0.wav")
    path = tmp_path / "a.wav"
    for content, cause in [(b"", "empty"), (b"<html>Not found</html>", "not audio"), (b"RIFF", "not audio")]:
        path.write_bytes(content)
        assert cause in refusal(path)
    os.mkfifo(tmp_path / "pipe")
    assert "pipe" in refusal(tmp_path / "pipe")


def test_damaged_files_are_read_or_named_and_then_closed(tmp_path):
    random = np.random.default_rng(0)
    paths = [write_audio(tmp_path / f"a.{suffix}", noise(2)) for suffix in ("wav", "flac", "mp3", "ogg")]
    paths += [encode_audio(tmp_path / name, noise(2), 16_000, "aac") for name in ("a.m4a", "a.mka")]
    open_files = len(list(Path("/dev/fd").iterdir()))
    for path in map(Path, paths):
        content = np.frombuffer(path.read_bytes(), np.uint8)
        for attempt in range(20):
            damaged = content.copy()
            damaged[random.integers(-1_000 * (attempt % 2), 100, 4)] = random.integers(0, 256, 4)
            path.write_bytes(damaged.tobytes())
            try:
                assert np.isfinite(read(path, attempt % 3 * 0.7)).all()
            except InputError as error:
                assert error.file == str(path)
    assert len(list(Path("/dev/fd").iterdir())) <= open_files


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinite"), (1e30, "full scale")])
def test_impossible_samples(tmp_path, value, cause):
    samples = chirp(1)
    samples[100] = value
    assert cause in refusal(write_audio(tmp_path / "a.wav", samples, 8_000, subtype="FLOAT"))
    with pytest.raises(InputError, match=cause):
        from_array(samples, 16_000)


def test_limits(tmp_path, monkeypatch):
    path = tmp_path / "a.wav"
    assert "sample rate" in refusal(write_audio(path, np.zeros(10), 1))
    assert "sample rate" in refusal(write_audio(path, np.zeros(10), 10**9))
    assert "300 channels" in refusal(write_audio(path, np.zeros((10, 300))))
    write_audio(path)
    for start, end in [(-1, None), (2, 1), (np.nan, None)]:
        assert "no segment" in refusal(path, start, end)
    assert "past the end" in refusal(path, 1e300)
    monkeypatch.setattr(limits, "WAV_FILE_BYTES", 100)
    assert "4 GiB" in refusal(path)


def test_shortened_sphere_is_refused_with_advice(tmp_path):
    header = (
        "NIST_1A\n   1024\nchannel_count -i 1\nsample_count -i 100\nsample_rate -i 16000\n"
        "sample_n_bytes -i 2\nsample_byte_format -s2 01\nsample_coding -s26 pcm,embedded-shorten-v2.00\n"
        "end_head\n"
    )
    (tmp_path / "a.sph").write_bytes(header.ljust(1024).encode() + b"ajkg\x02" + b"\xff" * 200)
    assert "sph2pipe" in refusal(tmp_path / "a.sph")


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x.astype(np.float64),
        lambda x: x.tolist(),
        lambda x: (x * 2**15).astype(np.int16),
        lambda x: (x * 2**15).astype(">i2"),
        lambda x: (x * 2**31).astype(np.int32),
        lambda x: np.stack([x, x]),
        lambda x: np.stack([x, x], axis=1),
    ],
)
def test_arrays(convert):
    found = from_array(convert(chirp(1, 44_100)), 44_100)
    assert found.dtype == np.float32 and error_between(found, chirp(1)) < 1e-3


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_tensors_with_gradients(dtype, device):
    tensor = torch.tensor(chirp(1), dtype=dtype, device=device, requires_grad=True)
    assert error_between(from_array(tensor * 1, 16_000), chirp(1)) < 1e-3
    assert error_between(from_array((tensor.detach() * 2**15).short(), 16_000), chirp(1)) < 1e-3


@pytest.mark.parametrize("name", ["a.wav", "a.ogg", "a.aiff"])
def test_a_file_with_no_samples(tmp_path, name):
    assert len(read(write_audio(tmp_path / name, np.zeros(0)))) == 0


@pytest.mark.parametrize("channels", [2, 6, 8, 12])
def test_pyav_reads_many_channels(tmp_path, channels):
    samples = np.outer(chirp(1), np.linspace(0.1, 1, channels))
    path = Path(write_audio(tmp_path / "a.wav", samples))
    content = path.read_bytes()
    path.write_bytes(content[:40] + bytes(4) + content[44:])
    assert error_between(read(path, 0, None, channels - 1), chirp(1)) < 1e-4


def test_empty_arrays():
    assert from_array([], 8_000).shape == from_array(np.zeros((2, 0)), 16_000).shape == (0,)


@pytest.mark.parametrize(
    ("samples", "rate", "cause"),
    [
        ([1, 2, 3], 16_000, "not int64"),
        ("a.wav", 16_000, "must be floats"),
        ([[0.0], [0.0, 0.0]], 16_000, "not an array"),
        (np.zeros((2, 2, 2)), 16_000, "shape"),
        (np.zeros((300, 400)), 16_000, "300 channels"),
        (np.full(4, 1e300), 16_000, "infinite"),
        (np.zeros(4), 16, "sample rate"),
        (np.zeros(4), None, "sample rate"),
    ],
)
def test_unusable_arrays(samples, rate, cause):
    with pytest.raises(InputError, match=cause):
        from_array(samples, rate)


def test_audio_libraries_load_on_first_use():
    code = "import sys, dragoman.corpora.speech.corpus; print({'av', 'soundfile', 'soxr'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the real samples are not in ../shared/data")
def test_real_samples(capfd):
    found = {path.name: read(path) for path in SAMPLES.iterdir()}
    for name, samples in found.items():
        seconds = 9 if name.startswith("p001") else 1 if name.startswith("stereo") else 0.5
        assert len(samples) / 16_000 == pytest.approx(seconds, abs=0.02) and samples.std() > 1e-3
    assert capfd.readouterr().err == ""
