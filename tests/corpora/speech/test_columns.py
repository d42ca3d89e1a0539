"""Times, --column, and the refusals that ask for it."""

from pathlib import Path

import pytest
from audio_helpers import chirp, write_audio
from manifest_helpers import brief, json_lines, read, refusal, times, warnings, write

SPANS = [(0.7, 15.7), (16.4, 88.9)]
SECONDS, MILLISECONDS = ("0.7,15.7", "16.4,88.9"), ("700,15700", "16400,88900")
CLOCK = ("00:00:00.700,00:00:15.700", "00:00:16.400,00:01:28.900")
FLAGS = "--column start=NAME --column end=NAME"


def segments(header, cells=SECONDS, files="aa"):
    rows = "".join(f"{file}.wav,{text},{row}\n" for file, text, row in zip(files, "xy", cells, strict=True))
    return write("a.csv", f"audio,text,{header}\n{rows}")


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("begin,end", SECONDS),
        ("Onset,Offset", SECONDS),
        ("tmin,tmax", SECONDS),
        ("start_sec,end_sec", SECONDS),
        ("Start time (in seconds),End time (in seconds)", SECONDS),
        ("Begin Time - ss.msec,End Time - ss.msec", SECONDS),
        ("Begin Time - hh:mm:ss.ms,End Time - hh:mm:ss.ms", CLOCK),
        ("Begin Time - msec,End Time - msec", MILLISECONDS),
        ("start_ms,end_ms", MILLISECONDS),
        ("start_ms,end_ms", CLOCK),
        ("startMs,endMs", MILLISECONDS),
        ("start [milliseconds],stop [milliseconds]", MILLISECONDS),
        ("offset_ms,duration_ms", ("700,15000", "16400,72500")),
        ("start,duration_ms", ("0.7,15000", "16.4,72500")),
        ("start,end", ("700ms,15.7s", "16400 ms,88.9 sec")),
        ("Begin Time - msec,Begin Time - ss.msec,End Time - msec", ("700,0.7,15700", "16400,16.4,88900")),
    ],
)
def test_times_in_any_unit(header, cells):
    assert times(segments(header, cells)) == [pytest.approx(span) for span in SPANS]
    assert not warnings("a.csv")


def test_audio_that_is_cut_already_is_not_cut_again():
    write_audio("a.wav", chirp(2))
    write_audio("b.wav", chirp(3))
    assert times(segments("begin_time,end_time", ("0.5,2.5", "0.5,2.5"), "ab")) == [(0, None), (0.5, 2.5)]
    assert "read whole (a.csv:2)" in warnings("a.csv")


def test_times_in_samples():
    write_audio("a.wav", rate=8_000)
    assert times(segments("start_sample,end_sample", ("0,400", "400,800"))) == [(0, 0.05), (0.05, 0.1)]


@pytest.mark.parametrize(
    ("start", "end", "cells", "files"),
    [
        ("seg_start", "seg_end", SECONDS, "ab"),
        ("from", "to", SECONDS, "ab"),
        ("start", "finish", SECONDS, "ab"),
        ("anfang", "end", SECONDS, "ab"),
        ("von", "bis", SECONDS, "aa"),
        ("start", "bis", SECONDS, "aa"),
        ("von (ms)", "bis (ms)", MILLISECONDS, "aa"),
        ("inicio", "fin", CLOCK, "aa"),
    ],
)
def test_unknown_times_are_refused_until_they_are_named(start, end, cells, files):
    message = refusal(segments(f"{start},{end}", cells, files))
    assert f"audio, text, {start}, {end}" in message and FLAGS in message
    found = read("a.csv", columns={"start": start.upper(), "end": end})
    assert [item.clip[1:3] for item in found] == [pytest.approx(span) for span in SPANS]


def test_a_list_of_segments_to_transcribe_needs_its_times_too():
    assert FLAGS in refusal(write("a.csv", "audio,von,bis\na.wav,0,1\na.wav,1,2\n"), need_text=False)


@pytest.mark.parametrize(
    ("start", "end"),
    [
        ("start_frame", "end_frame"),
        ("startFrames", "endFrames"),
        ("start_us", "end_us"),
        ("start_sample", "end"),
    ],
)
def test_other_units_are_refused(start, end):
    assert FLAGS in refusal(segments(f"{start},{end}", MILLISECONDS))
    assert "must be seconds or milliseconds" in refusal("a.csv", columns={"start": start, "end": end})


def test_grouped_digits_are_not_taken_for_a_fraction():
    write("a.tsv", "audio\ttext\tstart_ms\tend_ms\na.wav\tx\t0\t700\na.wav\ty\t1,700\t15,700\n")
    assert times("a.tsv") == [(0, 0.7)] and "(a.tsv:3)" in warnings("a.tsv")


def test_a_comma_that_may_group_thousands_is_named():
    rows = "audio;text;start;end\na.wav;x;{};16\na.wav;y;1,200;1,210\n"
    assert "read as 1.2 seconds (a.csv:3)" in warnings(write("a.csv", rows.format("7")))
    assert not warnings(write("a.csv", rows.format("0,700")))


def test_an_end_with_no_start_is_never_silent():
    assert "has an end, end, but no start" in refusal(segments("end", ("1", "2")))
    assert [item.clip[1:3] for item in read("a.csv", columns={"end": "end"})] == [(0, 1), (0, 2)]
    assert "no start, which is read from 0 (a.csv:3)" in warnings(segments("start,end", ("0,1", ",2")))
    assert "no start" in warnings(segments("offset,duration", ("1,1", ",2")))
    assert times("a.csv") == [(1, 2), (0, 2)]


def test_times_that_are_not_used_are_named():
    assert "not cut by timestamp" in warnings(segments("timestamp", ("0:01-0:05", "0:05-0:09"), "ab"))
    assert "by length" in refusal(segments("start,length", files="ab"))
    assert "by source_start" in refusal(segments("source_start", ("5", "9"), "ab"))
    assert "not cut by source_start" in warnings("a.csv", columns={"audio": "audio"})
    rows = [{"audio": f"{index}.wav", "text": "x"} for index in range(300)]
    assert "by t0" in refusal(write("a.jsonl", json_lines(*rows, {"audio": "a.wav", "text": "x", "t0": 1})))


def test_one_file_with_many_texts_is_never_silent():
    assert "several texts for a file" in warnings(segments("notes", ("a", "b")))
    assert "several texts for a file" in warnings(segments("start", ("0", "4")))
    assert "several texts for a file" in warnings(segments("start,end", (",", "4,5")))
    assert not warnings(segments("start,end", ("0,4", "4,")))


def test_other_columns_raise_no_doubt():
    header = "up_votes,down_votes,gender,start_date,duration_ms,reply_to"
    assert not warnings(segments(header, ["2,0,1,2020-01-02,1500,7"] * 2, "ab"))
    assert not warnings(write("b.csv", f"audio,text,{header}\n" + "a.wav,x,2,0,1,2020-01-02,1500,7\n" * 2))


def test_column_names_any_role():
    write("a.csv", "My clips\nNr,Aufnahme,text,Wer,Satz\n7,x/a.wav,a note,ann,hallo\n")
    assert "2 ('Aufnahme')" in refusal("a.csv") and "--column audio=NAME" in refusal("a.csv")
    [item] = read("a.csv", columns={"id": "nr", "audio": "Aufnahme", "text": "Satz", "speaker": "Wer"})
    assert (item.id, item.clip.path, item.text, item.speaker) == (
        "7",
        str(Path.cwd() / "x/a.wav"),
        "hallo",
        "ann",
    )
    assert "no column 'words'. Its columns are nr," in refusal(
        "a.csv", columns={"audio": "Aufnahme", "text": "words"}
    )


def test_column_takes_numbers_and_nested_keys():
    expected = [("a", "a.wav", "hello there")]
    assert brief(write("a.txt", "a.wav|hello there\n"), columns={"audio": "1", "text": "2"}) == expected
    rows = [{"clip": {"path": f"{name}.wav"}, "label": {"en": "hello there"}, "text": "no"} for name in "ab"]
    write("a.jsonl", json_lines(*rows))
    assert brief("a.jsonl", columns={"audio": "clip", "text": "label.en"})[:1] == expected


@pytest.mark.parametrize("role", ["source", "target"])
def test_roles_that_speech_lacks(role):
    assert f"no --column {role}" in refusal(segments("start,end"), columns={role: "text"})


def test_a_second_header_is_not_a_row():
    first = "audio\ttext\na.wav\tfile\n"
    assert len(read(write("a.tsv", first + first.replace("a.wav", "b.wav")))) == 2
    assert brief(write("a.tsv", f"{first}text\taudio\ny\tb.wav\n"))[1] == ("b", "b.wav", "y")
    assert "a.tsv:3: a second header" in refusal(write("a.tsv", f"{first}Sentence\tPath\ny\tb.wav\n"))


def test_every_clip_carries_the_track():
    found = read(segments("start,end"), "b.mkv", need_text=False, track=2)
    assert [item.clip.track for item in found] == [2, 2, 2]


def test_column_names_the_suffix_in_a_folder(caplog):
    for name, content in [("a.wav", ""), ("a.mp3", ""), ("a.mb.cleaned", "wa"), ("a.fr", "il")]:
        write(f"set/{name}", content)
    assert "Beside the audio are .fr, .mb.cleaned files; choose with --column text=" in refusal("set")
    assert brief("set", columns={"text": ".mb.cleaned", "audio": ".wav"}) == [("a", "set/a.wav", "wa")]
    assert brief("set/a.mp3", "set/a.fr", columns={"text": "fr"}) == [("a", "set/a.mp3", "il")]
    assert "no .en file beside it" in refusal("set", columns={"text": ".en", "start": "x"})
    assert caplog.messages == ["--column start has no effect on a folder."]


@pytest.mark.parametrize(
    ("audio", "tables"),
    [
        ("train/a.wav", ["test/metadata.csv", "train/metadata.csv"]),
        ("clips/a.mp3", ["dev.tsv", "train.tsv"]),
        ("README.md", ["data/train-00000-of-00002.parquet", "data/train-00001-of-00002.parquet"]),
    ],
)
def test_a_folder_names_its_tables(audio, tables):
    for name in (audio, *tables):
        write(f"set/{name}")
    assert refusal("set").endswith(", ".join(f"set/{name}" for name in tables))


def test_a_broadcast_is_audio_and_typescript_is_not():
    write("set/news.ts", b"G@\x11\x10" + bytes(184))
    write("set/player.ts", "export const a = 1;\n")
    assert [item.id for item in read("set", need_text=False)] == ["news"]
