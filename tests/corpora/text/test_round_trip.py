"""Random corpora, written in every pair format and dialect, read back as the same pairs."""

import bz2
import csv
import gzip
import io
import json
import lzma
from random import Random
from xml.sax.saxutils import escape

import pytest

from dragoman.corpora.text.pairs import ParallelText

WORDS = [
    *("dog", "Mädchen", "it", "from", "de", "English", "Total", "3,50", "1.5", "yes,", "no;", "a|b", "$5"),
    *('"quoted"', '5"', "l'eau", "<b>", "&amp;", "{x}", "%s", "\\n", "€", "#1", "=", "…"),
]
OTHER_SCRIPTS = ["你好", "собака", "😀", "नमस्ते", "a\u2028b", "m\u200dm"]
HEADERS = [
    ("en", "de"),
    ("Source", "TARGET"),
    ("src", "tgt"),
    ("English", "German"),
    ("text_en", "text_de"),
    ("English (United States)", "German (Germany)"),
    ("text", "translation"),
]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"]
PACKERS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


def corpus(random, words):
    def sentence(number):
        return " ".join([*random.choices(words, k=random.randint(1, 8)), f"{number}."])

    return [(sentence(number), sentence(number)) for number in range(random.choice([3, 12, 250]))]


def records(random, pairs):
    """Objects whose keys come in any order, among others."""
    source, target = random.choice(HEADERS)
    names = [source, target, *random.sample(["id", "notes", "score"], random.randint(0, 3))]
    random.shuffle(names)
    cells = [{source: a, target: b, "id": n, "notes": "ok", "score": 0.5} for n, (a, b) in enumerate(pairs)]
    return [{name: each[name] for name in names} for each in cells]


def grid(random, pairs):
    """Rows as people keep them: with or without a header, a title and empty rows."""
    if random.random() < 0.25:
        rows = [list(pair) for pair in pairs]
    else:
        objects = records(random, pairs)
        rows = [list(objects[0]), *(list(each.values()) for each in objects)]
        padding = [""] * (len(rows[0]) - 1)
        rows = random.choice([[], [["Museum texts", *padding]], [["Museum texts"], []]]) + rows
    for _ in range(random.randint(0, 3)):
        rows.insert(random.randint(0, len(rows)), random.choice([[], [""] * len(rows[-1])]))
    return rows


def wrapped(random, text):
    """A line break in a cell or a segment reads as a space."""
    return text.replace(" ", "\n", 1) if random.random() < 0.1 else text


def tsv(random, pairs):
    return "".join("\t".join(map(str, row)) + "\n" for row in grid(random, pairs))


def quoted(delimiter, quoting):
    def write(random, pairs):
        file = io.StringIO()
        rows = grid(random, [(source, wrapped(random, target)) for source, target in pairs])
        csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
        return file.getvalue()

    return write


def nested(random, pairs):
    if random.random() < 0.5:
        return records(random, pairs)
    return [{"id": str(n), "translation": {"de": b, "en": a}} for n, (a, b) in enumerate(pairs)]


def json_lines(random, pairs):
    escaped = random.random() < 0.5
    lines = (json.dumps(each, ensure_ascii=escaped) for each in nested(random, pairs))
    return "".join(line + random.choice(["\n", "\n", "\n\n"]) for line in lines)


def tmx(random, pairs):
    gap = random.choice(["", "\n  "])
    units = []
    for pair in pairs:
        sides = random.sample(list(zip(("en-US", "DE"), pair, strict=True)), 2)
        variants = (
            f'<tuv xml:lang="{tag}"><seg>{escape(wrapped(random, text))}</seg></tuv>' for tag, text in sides
        )
        units.append(f"<tu>{gap.join(variants)}</tu>")
    return f'<?xml version="1.0"?><tmx><header srclang="en"/><body>{gap.join(units)}</body></tmx>'


WRITERS = {
    "plain.tsv": tsv,
    "minimal.tsv": quoted("\t", csv.QUOTE_MINIMAL),
    "all.tsv": quoted("\t", csv.QUOTE_ALL),
    **{
        f"{name}-{quoting}.csv": quoted(delimiter, quoting)
        for name, delimiter in [("comma", ","), ("semicolon", ";"), ("tab", "\t"), ("bar", "|")]
        for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC)
    },
    "a.jsonl": json_lines,
    "a.tmx": tmx,
}


def read(pattern, encoding=None):
    text = ParallelText(pairs=[str(pattern)], source_lang="en", target_lang="de", encoding=encoding)
    pairs = [pair[:2] for pair in text]
    # By chance, the lines of a cell can have one row's delimiters each.
    return pairs, [message for message in text.problems.messages() if "stray quote" not in message]


@pytest.mark.parametrize("name", WRITERS)
def test_text_formats(name, tmp_path):
    for seed in range(25):
        random = Random(f"{name} {seed}")
        encoding, suffix = random.choice(ENCODINGS), random.choice(list(PACKERS))
        pairs = corpus(random, WORDS if encoding == "cp1252" else WORDS + OTHER_SCRIPTS)
        text = WRITERS[name](random, pairs).replace("\n", random.choice(["\n", "\r\n"]))
        path = tmp_path / f"{seed}-{name}{suffix}"
        path.write_bytes(PACKERS[suffix](text.encode(encoding)))
        given = "cp1252" if encoding == "cp1252" else random.choice([None, "cp1252"])
        assert read(path, given) == (pairs, []), path


@pytest.mark.parametrize("seed", range(10))
def test_parquet_shards(seed, tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    random = Random(seed)
    pairs = corpus(random, WORDS + OTHER_SCRIPTS)
    rows, size = nested(random, pairs), -(-len(pairs) // random.randint(1, 12))
    for number, start in enumerate(range(0, len(rows), size)):
        parquet.write_table(
            arrow.Table.from_pylist(rows[start : start + size]),
            tmp_path / f"train-{number:05}.parquet",
            row_group_size=random.choice([2, 1000]),
            compression=random.choice(["none", "snappy", "zstd"]),
        )
    assert read(tmp_path / "train-*.parquet") == (pairs, [])


@pytest.mark.parametrize("seed", range(10))
def test_workbooks(seed, tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    random = Random(seed)
    pairs = corpus(random, [word for word in WORDS if word != "="] + OTHER_SCRIPTS)
    for row in grid(random, [(source, wrapped(random, target)) for source, target in pairs]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == (pairs, [])
