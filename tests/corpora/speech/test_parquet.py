"""Parquet manifests, as Hugging Face data sets come."""

import io
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile
from audio_helpers import RATE, chirp, write_audio
from manifest_helpers import read, refusal, warnings, write

from dragoman.audio.decoding import read_audio

pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")


def sound(seconds, kind="FLAC"):
    soundfile.write(file := io.BytesIO(), chirp(seconds), RATE, format=kind)
    return file.getvalue()


def shard(name, rows, **options):
    Path(name).parent.mkdir(exist_ok=True)
    parquet.write_table(pyarrow.Table.from_pylist(rows), name, **options)
    return name


def heard(*inputs, **options):
    return [(item.id, len(read_audio(item.clip)) / RATE, item.text) for item in read(*inputs, **options)]


def test_bytes_and_paths_in_many_shards():
    write_audio("set/clips/c.wav", chirp(0.3))
    first = [
        {"audio": {"bytes": sound(0.1), "path": "a.flac"}, "path": "/gone/a.flac", "sentence": "one"},
        {"audio": {"bytes": sound(0.2, "MP3"), "path": None}, "path": None, "sentence": "two"},
        {"audio": None, "path": None, "sentence": "lost"},
        {"audio": {"bytes": sound(0.1), "path": "x.flac"}, "path": None, "sentence": None},
        {"audio": {"bytes": None, "path": "clips/c.wav"}, "path": None, "sentence": "three"},
    ]
    shard("set/data/train-0.parquet", first, row_group_size=2)
    shard("set/data/train-1.parquet", [{"audio": {"bytes": sound(0.4), "path": "../d.wav"}, "sentence": ""}])
    expected = [("a", 0.1, "one"), ("train-0-2", 0.2, "two"), ("c", 0.3, "three"), ("d", 0.4, "")]
    assert heard("set/data/train-*.parquet") == expected
    named = warnings("set/data/train-0.parquet")
    assert "no audio file is named (set/data/train-0.parquet:3)" in named and "no transcript" in named


def test_bytes_under_any_name():
    assert heard(shard("a.parquet", [{"wav": sound(0.1), "text": "x"}])) == [("a-1", 0.1, "x")]
    shard("a.parquet", [{"speech": {"bytes": sound(0.2), "path": "s.wav"}, "noisy": sound(0.1), "text": "x"}])
    assert "speech.bytes" in refusal("a.parquet") and "--column audio=NAME" in refusal("a.parquet")
    assert heard("a.parquet", columns={"audio": "speech"}) == [("s", 0.2, "x")]
    assert heard("a.parquet", columns={"audio": "noisy"}) == [("a-1", 0.1, "x")]


def test_paths_alone():
    write_audio("set/a.wav")
    shard("set/metadata.parquet", [{"file_name": "a.wav", "text": "x"}])
    shard("set/b.parquet", [{"audio": {"bytes": None, "path": "a.wav"}, "text": "x"}])
    assert heard("set") == heard("set/b.parquet") == [("a", 0.1, "x")]


def test_times_cut_audio_unless_it_is_cut_already():
    rows = [
        {"audio": sound(2), "begin_time": start, "end_time": end} for start, end in [(0.5, 1.0), (70.0, 72.0)]
    ]
    assert [seconds for _, seconds, _ in heard(shard("a.parquet", rows), need_text=False)] == [0.5, 2]


def test_audio_is_unpacked_once_and_never_stale():
    def unpack(seconds):
        [item] = read(shard("a.parquet", [{"audio": sound(seconds), "text": "x"}]), unpack_to=Path("store"))
        return Path(item.clip.path)

    path = unpack(0.1)
    written = path.stat().st_mtime_ns
    assert unpack(0.1).stat().st_mtime_ns == written and list(Path.cwd().glob("store/*")) == [path]
    path.write_bytes(b"cut short")
    assert unpack(0.1).read_bytes() == sound(0.1) and unpack(0.2).read_bytes() == sound(0.2)
    assert "cannot be unpacked into" in refusal("a.parquet", unpack_to=Path(write("file")))


def test_audio_is_not_held_in_memory():
    random = np.random.default_rng(0)
    shard("a.parquet", [{"audio": random.bytes(100_000), "text": "x"} for _ in range(200)], row_group_size=10)
    tracemalloc.start()
    assert len(read("a.parquet", unpack_to=Path("store"))) == 200
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6
