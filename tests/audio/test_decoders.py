"""Times follow the container's clock, and whatever is lost is named with its time."""

import os
import re
import struct
from pathlib import Path

import numpy as np
import pytest
from audio_helpers import RATE, chirp, encode_audio, encode_tracks, write_audio

from dragoman import limits
from dragoman.audio import decoders, decoding
from dragoman.audio.decoding import Clip, read_audio
from dragoman.errors import InputError


def tone(pitch, seconds=2, rate=RATE):
    return (0.4 * np.sin(2 * np.pi * pitch * np.arange(seconds * rate) / rate)).astype(np.float32)


def noisy(seconds):
    return chirp(seconds) + np.random.default_rng(0).normal(0, 0.05, seconds * RATE).astype(np.float32)


def read(path, *rest, **options):
    """The samples, and the detail of each kind of notice."""
    noticed = []
    return read_audio(Clip(str(path), *rest, **options), noticed=noticed), dict(noticed)


def pitch(samples):
    return round(np.abs(np.fft.rfft(samples, RATE)).argmax(), -1)


def sounds(samples):
    """The times at which sound starts and stops, in turn."""
    loud = np.abs(samples[: len(samples) // 160 * 160]).reshape(-1, 160).max(axis=1) > 0.1
    return list(np.flatnonzero(np.diff(loud, prepend=False, append=False)) / 100)


def times(detail):
    return [float(number) for number in re.findall(r"\d+\.\d", detail)]


def write(path, samples, rate=RATE):
    codec = {".aac": "aac", ".m4a": "aac", ".ts": "aac", ".mka": "aac", ".opus": "libopus"}.get(path.suffix)
    options = {"movflags": "faststart"} if path.suffix == ".m4a" else {}
    encode_audio(path, samples, rate, codec, **options) if codec else write_audio(path, samples, rate)
    return path


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.mov"])
def test_a_track_that_starts_late_keeps_its_time(tmp_path, name):
    path = encode_tracks(tmp_path / name, [{"parts": [(5, tone(500))]}], video_seconds=9)
    samples, noticed = read(path)
    assert sounds(samples) == pytest.approx([5, 7], abs=0.1) and not noticed
    assert not read(path, 2, 4)[0].any()
    assert sounds(read(path, 4, 6)[0]) == pytest.approx([1, 2], abs=0.1)
    assert sounds(read(path, 6.5)[0]) == pytest.approx([0, 0.5], abs=0.1)


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "aac"), ("a.mkv", "flac"), ("a.ts", "mp2")])
def test_a_gap_is_silence(tmp_path, name, codec):
    # MPEG-TS stamps only the first of the frames that it packs together.
    options = {"pes_payload_size": "0"} if name == "a.ts" else {}
    parts = [(0, np.pad(tone(500), (0, 800))), (7, tone(900))]
    path = encode_tracks(tmp_path / name, [{"parts": parts}], codec, **options)
    samples, noticed = read(path)
    assert sounds(samples) == pytest.approx([0, 2, 7, 9], abs=0.15)
    assert times(noticed[decoders.GAP]) == pytest.approx([2, 7], abs=0.2)
    assert sounds(read(path, 6, 8)[0]) == pytest.approx([1, 2], abs=0.15)
    samples, noticed = read(path, 8.2, 8.8)
    assert pitch(samples) == 900 and not noticed


def test_gaps_have_a_limit(tmp_path):
    parts = [(0, tone(500, 1)), (limits.AUDIO_GAP_SECONDS + 9, tone(900, 1))]
    with pytest.raises(InputError, match=r"the clock jumps by 86,408 s at 1\.0 s"):
        read(encode_tracks(tmp_path / "a.mkv", [{"parts": parts}]))


@pytest.mark.parametrize("name", ["a.mp3", "a.aac", "a.ts", "a.opus"])
@pytest.mark.parametrize("rates", [(48_000, 16_000), (16_000, 48_000), (16_000, 16_000)])
def test_files_that_were_joined_are_read_whole(tmp_path, capfd, name, rates):
    path = tmp_path / name
    parts = [
        write(path, tone(hz, 4, rate), rate).read_bytes() for hz, rate in zip((500, 900), rates, strict=True)
    ]
    path.write_bytes(b"".join(parts))
    samples, noticed = read(path)
    assert len(samples) / RATE == pytest.approx(8.1, abs=0.12)
    assert set(noticed) == ({decoders.CLOCK} if name in ("a.ts", "a.opus") else set())
    assert [pitch(read(path, start, start + 0.4)[0]) for start in (1.5, 3.3, 4.5, 7.5)] == [
        500,
        500,
        900,
        900,
    ]
    assert capfd.readouterr().err == ""


def test_an_mp3_may_change_its_channels(tmp_path):
    mono = Path(write_audio(tmp_path / "a.mp3", tone(500))).read_bytes()
    stereo = Path(write_audio(tmp_path / "a.mp3", np.stack([0 * tone(900), tone(900)], 1))).read_bytes()
    for content, pitches in [(mono + stereo, [500, 900]), (stereo + mono, [900, 500])]:
        (tmp_path / "b").write_bytes(content)
        samples, _ = read(tmp_path / "b")
        assert [pitch(samples[:RATE]), pitch(samples[3 * RATE :])] == pitches


def test_the_default_track_is_read_and_the_others_are_named(tmp_path):
    tracks = [
        {"parts": [(0, tone(500))], "title": "Commentary"},
        {"parts": [(0, tone(900))], "title": "Main", "default": True},
    ]
    path = encode_tracks(tmp_path / "a.mkv", tracks)
    samples, noticed = read(path)
    assert pitch(samples) == 900
    assert noticed == {decoding.TRACKS: "1: Commentary, 2: Main; track 2 was read"}
    samples, noticed = read(path, track=1)
    assert pitch(samples) == 500 and not noticed
    for track in (0, 3):
        with pytest.raises(InputError, match=f"no audio track {track}; its tracks are 1: Commentary, 2"):
            read(path, track=track)


@pytest.mark.parametrize(("name", "codec"), [("a.ogg", "libopus"), ("a.ts", "mp2"), ("a.mp4", "aac")])
def test_tracks_in_other_containers(tmp_path, name, codec):
    path = encode_tracks(tmp_path / name, [{"parts": [(0, tone(hz))]} for hz in (500, 900)], codec)
    assert set(read(path)[1]) == {decoding.TRACKS}
    assert [pitch(read(path, 1.2, track=track)[0]) for track in (None, 1, 2)] == [500, 500, 900]


def test_a_plain_file_has_one_track(tmp_path):
    path = write_audio(tmp_path / "a.wav", tone(500))
    assert np.array_equal(read(path, track=1)[0], read(path)[0])
    with pytest.raises(InputError, match="no audio track 2"):
        read(path, track=2)


@pytest.mark.parametrize("name", ["a.mp3", "a.aac", "a.m4a", "a.ts", "a.ogg", "a.opus", "a.flac"])
def test_damage_is_named_with_its_time(tmp_path, name):
    path = write(tmp_path / name, noisy(12))
    assert not read(path)[1]
    content = bytearray(path.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 3000] = bytes(3000)
    path.write_bytes(content)
    if name == "a.flac":
        with pytest.raises(InputError, match=r"damaged at [56]\.\d s"):
            read(path)
        return
    samples, noticed = read(path)
    assert 4 < times(noticed.get(decoders.DAMAGE) or noticed[decoders.GAP])[0] < 6.5
    # Bare MP3 and AAC have no clock to say how much was lost.
    assert len(samples) / RATE == pytest.approx(12, abs=1.5 if name in ("a.mp3", "a.aac") else 0.2)
    assert not read(path, 1, 3)[1]


@pytest.mark.parametrize("name", ["a.mp3", "a.m4a"])
def test_an_unfinished_download_is_named(tmp_path, name):
    path = write(tmp_path / name, noisy(8))
    size = path.stat().st_size
    os.truncate(path, size // 2)
    os.truncate(path, size)
    assert 3.5 < times(read(path)[1][decoders.DAMAGE])[0] < 4.5


@pytest.mark.parametrize("name", ["a.wav", "a.aiff", "a.w64", "a.flac", "a.mp3", "a.m4a", "a.mka"])
def test_a_file_cut_short_says_where(tmp_path, name):
    path = write(tmp_path / name, noisy(8))
    os.truncate(path, path.stat().st_size // 2)
    samples, noticed = read(path)
    assert list(noticed) == [decoders.CUT_SHORT] and 3 < len(samples) / RATE < 4.5
    assert times(noticed[decoders.CUT_SHORT]) == pytest.approx([len(samples) / RATE], abs=0.1)
    assert not read(path, 1, 2)[1]


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
def test_audio_past_the_length_in_the_header_is_named(tmp_path, name):
    path = write(tmp_path / name, noisy(2))
    path.write_bytes(path.read_bytes() * 2)
    assert read(path)[1] == {decoders.UNREAD: "at 2.0 s"}


@pytest.mark.parametrize(
    ("size", "noticed"), [(0, {}), (2**32 - 1, {}), (32_000, {decoders.UNREAD: "at 1.0 s"})]
)
def test_a_wav_whose_recorder_never_wrote_the_length(tmp_path, size, noticed):
    path = write(tmp_path / "a.wav", noisy(2))
    content = path.read_bytes()
    path.write_bytes(content[:40] + struct.pack("<I", size) + content[44:])
    assert read(path)[1] == noticed


def test_a_segment_that_ends_far_past_the_end(tmp_path):
    path = write_audio(tmp_path / "a.wav", tone(500))
    assert not read(path, 1, 2.3)[1]
    assert read(path, 1, 1500)[1] == {decoding.PAST_THE_END: "at 2.0 s"}


def test_notices_are_warnings_but_segments_do_not_repeat_them(tmp_path, caplog):
    path = encode_tracks(tmp_path / "a.mkv", [{"parts": [(0, tone(500))]}] * 2)
    for clip in (Clip(path), Clip(path), Clip(path, 0, 1), Clip(path, 1, 2)):
        read_audio(clip)
    assert len(caplog.messages) == 3 and all(f"{path}: several audio" in each for each in caplog.messages)


def test_many_faults_make_one_notice():
    [notice] = decoding._summarised(decoders.Fault(decoders.GAP, at, at + 0.5) for at in range(8))
    assert notice.detail.startswith("from 0.0 to 0.5 s, ") and notice.detail.endswith("4.5 s, and 3 more")
