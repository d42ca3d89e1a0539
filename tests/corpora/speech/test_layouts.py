import json
from pathlib import Path

import pytest
from manifest_helpers import brief, json_lines, read, refusal, warnings, write


def test_kaldi_without_segments():
    write("recipe/wavs/a b.wav")
    write("recipe/data/train/wav.scp", "u1 wavs/a b.wav\n\nu2\twavs/c.wav\nu3 wavs/d.wav\n")
    assert "no file named text" in refusal("recipe/data/train")
    assert len(read("recipe/data/train", need_text=False)) == 3
    write("recipe/data/train/text", "u2\nu1  two words\nu9 lost\n")
    expected = [("u1", "recipe/wavs/a b.wav", "two words"), ("u2", "recipe/wavs/c.wav", "")]
    assert brief("recipe/data/train") == brief("recipe/data/train/wav.scp") == expected
    assert "no transcript (recipe/data/train/wav.scp:4)" in warnings("recipe/data/train")
    assert "no audio (recipe/data/train/text:3)" in warnings("recipe/data/train")


def test_kaldi_with_segments():
    write("k/wav.scp", "r a.wav\n")
    write("k/segments", "a r 0 1.5\nb r 1.5 -1\nc r 2 3 1\nd r 3 2\ne other 0 1\nf r 0\n")
    write("k/text", "a A\nb B\nc C\n")
    write("k/utt2spk", "a ann\n")
    assert [(item.id, *item.clip[1:4], item.speaker) for item in read("k")] == [
        ("a", 0, 1.5, None, "ann"),
        ("b", 1.5, None, None, None),
        ("c", 2, 3, 1, None),
    ]
    assert all(f"(k/segments:{line})" in warnings("k") for line in (4, 5, 6))
    write("k/text", "a A\na B\n")
    assert "k/text:2: the id 'a' is used twice" in refusal("k")


@pytest.mark.parametrize(("entry", "advice"), [("touch ran |", "To convert"), ("a.ark:17", "wav-copy")])
def test_kaldi_commands_are_never_run(entry, advice):
    write("k/wav.scp", f"a a.wav\nb {entry}\n")
    assert refusal("k").startswith("k/wav.scp:2: ") and advice in refusal("k")
    assert not Path("ran").exists()


def cut(name, source_type="file", transforms=(), **fields):
    sources = [
        {"type": source_type, "channels": [0], "source": "x/mono.wav"},
        {"type": source_type, "channels": [1, 2], "source": "x/stereo.wav"},
    ]
    supervision = {"id": name, "start": 0.5, "duration": 1, "text": name.upper(), "speaker": "ann"}
    recording = {"sources": sources, "transforms": [{"name": transform} for transform in transforms]}
    basics = {"id": f"cut-{name}", "start": 10, "duration": 5, "channel": 0, "type": "MonoCut"}
    return basics | {"supervisions": [supervision], "recording": recording} | fields


@pytest.mark.parametrize("name", ["cuts.json", "cuts.jsonl.gz"])
def test_lhotse(name):
    overhang = {"id": "a", "start": -0.5, "duration": 1, "text": "A"}
    cuts = [
        cut("a"),
        cut("a", start=11, supervisions=[overhang]),
        cut("b", channel=2, transforms=["Resample"]),
        cut("c", channel=[1, 2], type="MultiCut"),
        cut("d", supervisions=[]),
        *(cut("e", transforms=["Speed"]) for _ in range(9)),
        {"id": "f", "tracks": [], "type": "MixedCut"},
        cut("g", channel=7),
    ]
    write("top/x/mono.wav")
    file = write(f"top/lists/{name}", json_lines(*cuts) if "jsonl" in name else json.dumps(cuts, indent=1))
    assert brief(file) == [
        ("a", "top/x/mono.wav", "A"),
        ("b", "top/x/stereo.wav", "B"),
        ("c", "top/x/stereo.wav", "C"),
    ]
    assert [item.clip[1:4] for item in read(file)] == [(10.5, 11.5, 0), (10.5, 11.5, 1), (10.5, 11.5, None)]
    assert all(
        kind in warnings(file) for kind in ("no transcript", "9 examples: an aug", "mixed", "malformed")
    )
    assert read(file, need_text=False)[-1].clip[1:4] == (10, 15, 0)


@pytest.mark.parametrize("source_type", ["command", "url", "memory"])
def test_lhotse_reads_only_files(source_type):
    assert f"a.jsonl:1: the audio has the source type '{source_type}'" in refusal(
        write("a.jsonl", json_lines(cut("a", source_type)))
    )


@pytest.mark.parametrize("folder", [".", "dev", "dev/84", "dev/84/121"])
def test_librispeech_at_any_depth(folder):
    write("README.TXT")
    write("dev/84/121/84-121-0000.wav")
    write("dev/84/121/84-121.trans.txt", "84-121-0000 GO DO\n84-121-0001 YOU HEAR\n")
    assert brief(folder) == [
        ("84-121-0000", "dev/84/121/84-121-0000.wav", "GO DO"),
        ("84-121-0001", "dev/84/121/84-121-0001.flac", "YOU HEAR"),
    ]
    assert read(folder)[1][4:6] == (2, "84")


def test_a_folder_with_transcripts_beside_the_audio():
    for name in ("a.v2.WAV", "x/b.mp3", "x/c.flac", "d.ogg", "._a.wav", ".cache/e.wav", "cover.jpg"):
        write(f"set/{name}")
    write("set/a.v2.txt", "\ufeffTwo\r\nlines\r\n")
    write("set/x/b.mp3.txt", "b")
    write("set/x/c.txt")
    Path("set/x/loop").symlink_to("..")
    expected = [
        ("a.v2", "set/a.v2.WAV", "Two lines"),
        ("x/b", "set/x/b.mp3", "b"),
        ("x/c", "set/x/c.flac", ""),
    ]
    assert brief("set") == expected
    assert "no .txt file beside it, and no manifest (set/d.ogg)" in warnings("set")
    assert [(item.id, item.text) for item in read("set", need_text=False)][:2] == [
        ("a.v2", None),
        ("d", None),
    ]


def test_folders_with_metadata_or_with_nothing():
    write("set/metadata.csv", "file_name,transcription\na.wav,x\n")
    assert brief("set") == [("a", "set/a.wav", "x")]
    write("set/metadata.csv", "a|x|x\n")
    assert "set: has no audio files" in refusal("set")
