"""Random manifests in every format and dialect are read back as they were written."""

import csv
import datetime
import gzip
import json
import random
from pathlib import Path

import pytest
from audio_helpers import write_audio
from manifest_helpers import json_lines, read, warnings, write

WORDS = ["ja", "$5", "{x}", "naïve", "中文", "a,b", "c;d", "it's", 'a "b"', "file", "007", "None", "x|y"]
HEADERS = {
    "audio": ["audio", "Path", "File name", "Aufnahme"],
    "text": ["text", "Sentence", "TRANSCRIPT", "Satz"],
    "id": ["id", "utt_id", "Nr"],
    "speaker": ["speaker", "Speaker ID", "Wer"],
}
TIMES = [
    ("start", "end", lambda ms: ms / 1000),
    ("Begin Time - msec", "End Time - msec", int),
    ("start_time", "end_time", lambda ms: str(datetime.timedelta(milliseconds=ms))),
    ("onset", "offset", lambda ms: str(ms / 1000).replace(".", ",")),
    ("Von (ms)", "Bis (ms)", int),
]
GERMAN = {"Aufnahme", "Satz", "Nr", "Wer", "Von (ms)", "Bis (ms)"}


def write_delimited(rows, choose):
    suffix, delimiter = choose.choice([("csv", ","), ("csv", ";"), ("tsv", "\t"), ("txt", "\t")])
    encoding = choose.choice(["utf-8", "utf-8-sig", "utf-16"])
    name = f"a.{suffix}" + choose.choice(["", ".gz"])
    with (gzip.open if name.endswith(".gz") else open)(name, "wt", encoding=encoding, newline="") as file:
        quoting, ending = choose.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), choose.choice(["\n", "\r\n"])
        csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=ending).writerows(
            grid(rows, choose)
        )
    return name


def grid(rows, choose):
    blank = [""] * len(rows[0])
    lines = [list(row.values()) for row in rows]
    lines.insert(choose.randrange(len(lines) + 1), blank)
    titles = [["Field notes", *blank[1:]], blank][: choose.randrange(3)]
    return [*titles, list(rows[0]), *lines]


def write_json(rows, choose):
    document = json.dumps(rows, indent=choose.choice([None, 2]), ensure_ascii=choose.random() < 0.5)
    return write(
        *choose.choice(
            [("a.json", document), ("a.jsonl", json_lines(*rows)), ("a.json.gz", json_lines(*rows))]
        )
    )


def write_parquet(rows, choose):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pyarrow.Table.from_pylist(rows), "a.parquet", row_group_size=choose.randint(1, 9))
    return "a.parquet"


def write_xlsx(rows, choose):
    book = pytest.importorskip("openpyxl").Workbook()
    for line in grid(rows, choose):
        book.active.append(line)
    book.save("a.xlsx")
    return "a.xlsx"


@pytest.mark.parametrize(
    ("save", "count"), [(write_delimited, 150), (write_json, 50), (write_parquet, 25), (write_xlsx, 15)]
)
def test_random_manifests_are_read_back(save, count):
    for seed in range(count):
        choose = random.Random(seed)
        names = {role: choose.choice(options) for role, options in HEADERS.items()}
        names["start"], names["end"], written = choose.choice(TIMES)
        order = choose.sample([*names, "notes"], len(names) + 1)
        expected, rows = [], []
        for index in range(choose.randint(1, 12)):
            start = choose.randrange(5_000_000)
            end = start + choose.randint(1, 30_000)
            path, text = (
                f"clips/{choose.choice('ab')} é.wav",
                " ".join(choose.choices(WORDS, k=choose.randint(1, 5))),
            )
            cells = {"audio": path, "text": text, "id": f"u{index}", "speaker": choose.choice(["ann", "ben"])}
            expected.append((cells["id"], str(Path.cwd() / path), start, end, text, cells["speaker"]))
            cells |= {"start": written(start), "end": written(end), "notes": choose.choice(["", "good"])}
            rows.append({names.get(role, role): cells[role] for role in order})
        name, given = save(rows, choose), {role: name for role, name in names.items() if name in GERMAN}
        found = [
            (u.id, u.clip.path, round(1000 * u.clip.start), round(1000 * u.clip.end), u.text, u.speaker)
            for u in read(name, columns=given)
        ]
        assert (found, warnings(name, columns=given)) == (expected, ""), seed


def test_random_toolkit_layouts_are_read_back():
    for seed in range(20):
        choose = random.Random(seed)
        starts = [choose.randrange(10_000) / 4 for _ in range(choose.randint(1, 9))]
        rows = [
            (f"u{at}", start, start + 1.5, " ".join(choose.choices(WORDS, k=3)))
            for at, start in enumerate(starts)
        ]
        write_audio("a.wav", rate=8_000)
        write("kaldi/wav.scp", "r a.wav\n")
        write("kaldi/segments", "".join(f"{key} r {start} {end}\n" for key, start, end, _ in rows))
        write("kaldi/text", "".join(f"{key}\t{text}\n" for key, *_, text in choose.sample(rows, len(rows))))
        parts = [{"id": key, "start": start, "duration": 1.5, "text": text} for key, start, _, text in rows]
        recording = {"sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
        write(
            "cuts.jsonl",
            json_lines(
                {"id": "c", "start": 0, "duration": 9e3, "recording": recording, "supervisions": parts}
            ),
        )
        by_id = {
            key: {
                "wav": {"file": "{data_root}/a.wav", "start": int(8_000 * start), "stop": int(8_000 * end)},
                "wrd": text,
            }
            for key, start, end, text in rows
        }
        write("brain.json", json.dumps(by_id, indent=choose.choice([None, 1])))
        nemo = [{"audio_filepath": "a.wav", "offset": part.pop("start"), **part} for part in parts]
        for name in ("kaldi", "cuts.jsonl", "brain.json", write("nemo.json", json_lines(*nemo))):
            assert [(u.id, u.clip.start, u.clip.end, u.text) for u in read(name)] == rows, (seed, name)


def test_random_folders_are_read_back():
    for seed in range(10):
        choose = random.Random(seed)
        texts = {f"1-2-{at}": " ".join(choose.choices(WORDS, k=3)) for at in range(choose.randint(1, 9))}
        for key, text in texts.items():
            for folder in ("beside", "libri", "hub", "voice/clips"):
                write(f"{seed}/{folder}/{key}.flac")
            write(f"{seed}/beside/{key}.txt", (text + choose.choice(["", "\r\n"])).encode("utf-8-sig"))
        write(f"{seed}/libri/1-2.trans.txt", "".join(f"{key} {text}\n" for key, text in texts.items()))
        rows = [{"file_name": f"{key}.flac", "transcription": text} for key, text in texts.items()]
        write(f"{seed}/hub/metadata.jsonl", json_lines(*rows))
        lines = "".join(f"c\t{key}.flac\t{text}\t2\n" for key, text in texts.items())
        write(f"{seed}/voice/train.tsv", f"client_id\tpath\tsentence\tup_votes\n{lines}")
        for name in ("beside", "libri", "hub", "voice/train.tsv"):
            found = read(f"{seed}/{name}")
            assert {u.id: u.text for u in found if Path(u.clip.path).exists()} == texts, (seed, name)
