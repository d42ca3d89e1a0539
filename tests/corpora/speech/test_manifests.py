import json
from pathlib import Path

import pytest
from audio_helpers import write_audio
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from manifest_helpers import brief, json_lines, read, refusal, times, warnings, write

from dragoman import limits
from dragoman.audio.decoding import Clip
from dragoman.corpora.speech.utterance import Utterance

SHARED = Path(__file__).parents[4] / "shared/data"
needs_real_data = pytest.mark.skipif(not SHARED.is_dir(), reason="the real samples are not in ../shared/data")


def test_a_row_becomes_an_utterance(tmp_path):
    write("set/a.tsv", "id\taudio\tspeaker\ttext\n\nu1\tx/a.wav\tann\t cafe\u0301 \n")
    clip = Clip(str(tmp_path / "set/x/a.wav"))
    assert read("set/a.tsv") == [Utterance("u1", clip, "caf\xe9", "set/a.tsv", 3, "ann")]


ROWS = [{"audio": "x/a.wav", "text": "$5 for {x}"}, {"audio": "x/b.wav", "text": ""}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", "audio\ttext\nx/a.wav\t$5 for {x}\nx/b.wav\t\n"),
        ("a.tsv.gz", "notes\tText\tAUDIO\r\n1\t$5 for {x}\tx\\a.wav\r\n2\t\t./x/b.wav"),
        ("a.txt", "audio\ttext\nx/a.wav\t$5 for {x}\nx/b.wav\t\n".encode("utf-16")),
        ("a.csv", '\ufeffMy clips;;\nAudio file;Transcript;\nx/a.wav;"$5 for\n{x}";\n;;\nx/b.wav;;\n'),
        ("a.csv", "ID, duration, wav, wrd\na, 1.5, x/a.wav, $5 for {x}\nb, 2, x/b.wav,\n"),
        ("metadata.csv", "file_name,transcription\nx/a.wav,$5 for {x}\nx/b.wav,\n"),
        ("a.jsonl", json_lines(*ROWS).replace("\n", "\n\n")),
        ("a.jsonl", json_lines(*({"audio": {"path": row["audio"]}, "text": row["text"]} for row in ROWS))),
        ("a.json", json_lines(*({"audio_filepath": r["audio"], "text": r["text"]} for r in ROWS))),
        ("a.json", json.dumps(ROWS)),
        ("a.json.gz", json.dumps(ROWS, indent=2)),
        ("a.json", json.dumps({"a": ROWS[0], "b": ROWS[1]})),
        ("a.json", json.dumps({"a": ROWS[0], "b": ROWS[1]}, indent=2)),
    ],
)
def test_forms_of_one_manifest(name, content):
    assert brief(write(f"set/{name}", content)) == [
        ("a", "set/x/a.wav", "$5 for {x}"),
        ("b", "set/x/b.wav", ""),
    ]


def test_common_voice():
    write("cv/clips/one.mp3")
    write(
        "cv/train.tsv", 'client_id\tpath\tsentence_id\tsentence\tlocale\nc9\tone.mp3\tf3\t"No, he said\ten\n'
    )
    assert brief("cv/train.tsv") == [("one", "cv/clips/one.mp3", '"No, he said')]
    assert read("cv/train.tsv")[0].speaker == "c9"


def test_a_duration_cuts_only_with_an_offset():
    rows = [{"duration": 2}] * 300 + [
        {"offset": 1.5, "duration": 2},
        {"offset": 3},
        {"offset": 4, "duration": 0},
    ]
    write("a.json", json_lines(*({"audio_filepath": "a.wav", "text": "a", **row} for row in rows)))
    assert times("a.json")[-4:] == [(0, None), (1.5, 3.5), (3, None), (4, None)]


def test_times_as_people_write_them():
    rows = ["1,5;2,25", "0:03;1:02.5", "1:00:00;-1", ";4", "7;"]
    write("a.csv", "audio;text;Start (s);end_time\n" + "".join(f"a.wav;a;{row}\n" for row in rows))
    assert times("a.csv") == [(1.5, 2.25), (3, 62.5), (3600, None), (0, 4), (7, None)]


def test_speechbrain_counts_samples_at_the_rate_of_the_file():
    write_audio("corpus/x/a.wav", rate=8_000)
    rows = "u,$data_root/x/a.wav,4000,8000,a\nv,$data_root/x/a.wav,0,0,b\nw,$data_root/x/gone.wav,0,16000,c\n"
    write("corpus/save/a.csv", "ID,wav,start,stop,wrd\n" + rows + "z,$data_root/x/a.wav,0.5,1.5,d\n")
    assert times("corpus/save/a.csv") == [(0.5, 1), (0, None), (0, 1)]
    assert "not sample numbers" in warnings("corpus/save/a.csv")
    wav = {"file": "{data_root}/x/a.wav", "start": 800, "stop": 1600}
    write(
        "corpus/a.json",
        json.dumps({"u": {"wav": wav, "words": "{a}"}, "v": {"wav": wav["file"], "words": ""}}),
    )
    assert times("corpus/a.json") == [(0.1, 0.2), (0, None)]
    assert brief("corpus/a.json")[0] == ("u", "corpus/x/a.wav", "{a}")
    assert "b.csv:2: cannot find the folder that $data_root" in refusal(
        write("b.csv", "ID,wav,a,b,wrd\n" + rows)
    )


def test_one_base_serves_a_whole_manifest(monkeypatch):
    rows = json_lines(*({"audio_filepath": f"x/{name}.wav", "text": ""} for name in "ab"))
    manifest = Path(write("top/lists/a.json", rows)).absolute()
    root = Path.cwd()
    write("work/keep")
    monkeypatch.chdir("work")
    for base in ("work", "top", "top/lists"):
        write(f"{root}/{base}/x/{'b' if base == 'top' else 'a'}.wav")
        assert {Path(item.clip.path).parents[1] for item in read(manifest)} == {root / base}


def test_our_own_paths_are_relative_to_the_manifest_only():
    write("a.wav")
    assert brief(write("set/a.tsv", "audio\ttext\na.wav\tx\n../a.wav\ty\n")) == [
        ("set/a", "set/a.wav", "x"),
        ("a", "a.wav", "y"),
    ]


def test_a_name_is_found_in_either_unicode_form():
    write("cafe\u0301.wav")
    [item] = read(write("a.tsv", "audio\ttext\ncaf\xe9.wav\tx\n"))
    assert Path(item.clip.path).exists() and item.id == "caf\xe9"


def test_derived_ids_are_made_unique():
    rows = ["x/a.wav,,", "y/a.wav,,", "b.wav,,", "b.mp3,,", "c.wav,0,1", "c.wav,1,", "d.wav,,", "d.wav,,"]
    found = read(write("a.csv", "audio,start,end\n" + "\n".join(rows)), need_text=False)
    ids = ["x/a", "y/a", "b.wav", "b.mp3", "c-0.00-1.00", "c-1.00-end", "d#1", "d#2"]
    assert [item.id for item in found] == ids
    assert {(type(item.id), item.text) for item in found} == {(str, None)}


@settings(
    max_examples=60, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.lists(st.tuples(st.text("ab/.#1\\", min_size=1, max_size=5), st.sampled_from(["", "1"])), min_size=1),
    st.sampled_from(["a", "a#1", "a/b"]),
)
def test_ids_are_always_unique(rows, given_id):
    lines = json_lines(
        {"id": given_id, "audio": "z"}, *({"audio": path, "start": start} for path, start in rows)
    )
    ids = [item.id for item in read(write("a.jsonl", lines), need_text=False)]
    assert ids[0] == given_id and len(set(ids)) == len(rows) + 1


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        ("a.wav\t0\t1\ttwo\ttabs", "an extra tab"),
        ("a.wav\t0\t1", "no transcript"),
        ("\t0\t1\ta", "no audio file"),
        ("s3://bucket/a.wav\t0\t1\ta", "a URL"),
        *(
            (f"a.wav\t{span}\ta", "times")
            for span in ("2\t1", "1\t1", "-1\t1", "soon\t1", "0\tnan", "0\tinf")
        ),
    ],
)
def test_an_odd_row_is_named(row, kind):
    write("a.tsv", f"audio\tstart\tend\ttext\nb.wav\t0\t1\tb\n{row}\nc.wav\t0\t1\tc\n")
    assert [item.id for item in read("a.tsv")] == ["b", "c"]
    assert kind in warnings("a.tsv") and "(a.tsv:3)" in warnings("a.tsv")


@pytest.mark.parametrize("offset", [float("nan"), float("inf"), [1], True])
def test_a_json_time_that_is_no_number_is_named(offset):
    write("a.jsonl", json_lines(*ROWS, {"audio": "c.wav", "text": "c", "offset": offset}))
    assert "after the start (a.jsonl:3)" in warnings("a.jsonl")


def test_null_is_no_transcript():
    write("a.jsonl", json_lines(*ROWS, {"audio": "c.wav", "text": None}) + "{oops\n")
    assert "no transcript (a.jsonl:3)" in warnings("a.jsonl") and "JSON (a.jsonl:4)" in warnings("a.jsonl")
    assert [item.text for item in read("a.jsonl", need_text=False)] == ["$5 for {x}", "", None]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "id,audio,text\n1,a,x\n1,b,y\n", "a.csv:3: the id '1' is used twice, first at a.csv:2"),
        ("a.json", '{"u": {"wav": "a", "wrd": ""},\n"u": {"wav": "b", "wrd": ""}}', "a.json:2: the id 'u'"),
        ("a.csv", "audio,text\n,x\n", "a.csv:2: no audio file is named; no row is usable"),
        ("a.csv", "audio,text\na,x\n,y\n,z\n", "a.csv:3: no audio file is named; most rows (2 of 3)"),
        ("a.csv", "audio,text\n", "a.csv: lists no utterances"),
        ("a.csv", "", "a.csv: lists no utterances"),
        ("a.json", "[]", "a.json: lists no utterances"),
        ("a.jsonl", "oops\n", "a.jsonl:1: invalid JSON; no row is usable"),
        ("a.csv", "a.wav,hello\n", "needs a header"),
        ("a.csv", "audio,label\na,x\n", "are audio, label; choose with --column text=NAME"),
        ("a.jsonl", '{"clip": "a", "text": "x"}', "are clip, text; choose with --column audio="),
        ("a.jsonl", '{"recording_id": "a", "text": "x"}', "give the cuts"),
        ("a.csv", "audio,text,text\na,x,y\n", "more than one column is named text"),
        ("a.csv", b"audio,text\na,caf\xe9\n", "--encoding"),
        ("a.json", '[{"audio": "a", "text": ""},\n{"audio": ', "a.json:2: not valid JSON"),
        ("a.json", '[{"audio": "a", "text": ""}]\n[{}]', "a.json:2: not valid JSON"),
        pytest.param("a.json", '[{"a":' + "[" * 10**5, "nests deeper", id="deep"),
    ],
)
def test_refusals(name, content, message):
    assert message in refusal(write(name, content))


def test_a_json_document_has_a_limit(monkeypatch):
    monkeypatch.setattr(limits, "JSON_DOCUMENT_CHARACTERS", 20)
    assert "write it as JSON Lines" in refusal(write("a.json", json.dumps(ROWS)))


def test_audio_files_by_name():
    write_audio("x/a.wav")
    write_audio("y/a.wav")
    write_audio("upload", format="FLAC")
    write("empty.mp3")
    found = brief("gone.wav", "*/a.wav", "upload", "empty.mp3", need_text=False)
    assert [name for name, _, _ in found] == ["gone", "x/a", "y/a", "upload", "empty"]
    assert "no such file" in refusal("gone.wav") and "no such file" in refusal("gone.tsv", need_text=False)
    assert "no file matches" in refusal("z/*.wav", need_text=False)
    assert "no .txt file" in refusal("x/a.wav")
    write("x/a.txt", "hello\n")
    assert brief("x/*") == brief("y/a.wav", "x/a.wav") == [("a", "x/a.wav", "hello")]


def test_inputs_keep_their_order_and_share_one_set_of_ids():
    write("b.tsv", "id\taudio\nu\tb.wav\n")
    write("set1/a.wav")
    write("set2/a.wav")
    assert [item.id for item in read("z.wav", "b.tsv", "set*", need_text=False)] == [
        "z",
        "u",
        "set1/a",
        "set2/a",
    ]
    assert "used twice" in refusal("b.tsv", "b.tsv", need_text=False)


@needs_real_data
@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("an4/train.tsv", 871),
        ("librispeech", 30),
        ("formats/common-voice/validated.tsv", 4),
        ("formats/lhotse/test/fixtures/ljspeech/cuts.json", 2),
    ],
)
def test_real_samples(name, count):
    found = read(SHARED / name)
    assert len(found) == count and all(item.text and Path(item.clip.path).is_file() for item in found)


@needs_real_data
def test_a_real_kaldi_folder_with_commands():
    assert "commands are never run" in refusal(SHARED / "formats/kaldi-with-commands")
