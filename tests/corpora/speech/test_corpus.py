import os
from pathlib import Path

import pytest
from audio_helpers import SMALL_SPEECH_RUN, encode_audio, sentences, spoken, write_speech

import dragoman


def test_training_drops_damage_and_names_the_rest_once(tmp_path, caplog):
    samples = spoken("ab cad dc aab " * 3)[0]
    damaged = Path(encode_audio(tmp_path / "damaged.aac", samples, 16_000, "aac"))
    content = damaged.read_bytes()
    damaged.write_bytes(content[:9000] + bytes(900) + content[9900:])
    manifest = write_speech(tmp_path / "a.tsv", sentences(12, 0), "x\tdamaged.aac\tab\n")
    os.truncate(tmp_path / "a/0.wav", (tmp_path / "a/0.wav").stat().st_size - 2000)
    dragoman.train(audio=manifest, out=tmp_path / "run", steps=2, settings=SMALL_SPEECH_RUN)
    [dropped] = [line for line in caplog.messages if "damaged" in line and "cut short" not in line]
    [kept] = [line for line in caplog.messages if "cut short" in line]
    assert "damaged.aac: at " in dropped and "Dropped 1" in dropped and "0.wav: at " in kept


def test_training_from_parquet_equals_training_from_files(tmp_path):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    texts = sentences(12, 0)
    manifest = write_speech(tmp_path / "a.tsv", texts)
    rows = [
        {"audio": {"bytes": (tmp_path / f"a/{index}.wav").read_bytes()}, "Satz": text}
        for index, text in enumerate(texts)
    ]
    for index in (0, 1):
        parquet.write_table(pyarrow.Table.from_pylist(rows[6 * index :][:6]), tmp_path / f"{index}.parquet")
    named = SMALL_SPEECH_RUN | {"data.column": ["text=Satz"]}
    dragoman.train(audio=manifest, out=tmp_path / "files", steps=2, settings=SMALL_SPEECH_RUN)
    dragoman.train(audio=tmp_path / "*.parquet", out=tmp_path / "shards", steps=2, settings=named)
    one, other = (
        [path.read_bytes() for path in sorted(tmp_path.glob(f"{run}/**/model.safetensors"))]
        for run in ("files", "shards")
    )
    assert one and one == other and len(list(tmp_path.glob("shards/unpacked-audio/*"))) == 12
