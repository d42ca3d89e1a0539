import io
import sys

import pytest

from dragoman.corpora.transcripts import Matched, matched_transcripts
from dragoman.errors import InputError

# Each holds the same three transcripts.
KEYED = {
    "bare.txt": "utt1\ta b\nutt2\t\nutt3\tc, d\n",
    "trimmed.tsv": "\ufeffutt1\t a b\r\n\r\nutt2\r\nutt3\tc, d",
    "header.tsv": "Text\tspeaker\tID\na b\tx\tutt1\n\tx\tutt2\nc, d\ty\tutt3\n",
    "own-header.tsv": "segment\ttext\nutt1\ta b\nutt2\t\nutt3\tc, d\n",
    "manifest.tsv": "path\tsentence\nclips/utt1.mp3\ta b\nC:\\clips\\utt2.wav\t\nutt3.flac\tc, d\n",
    "sheet.csv": "Results;\nid;transcript\nutt1;a b\nutt2;\n;\nutt3;c, d\n",
    "bare.csv": 'utt1,a b\nutt2,\nutt3,"c, d"\n',
    "semicolons.tsv": "utt1;a b\nutt2;\nutt3;c, d\n",
    "bars.txt": "utt1|a b\nutt2|\nutt3|c, d\n",
    "id-last.txt": "a b\tutt1\n\tutt2\nc, d\tutt3\n",
    "out.jsonl": '{"id": "utt1", "text": "a b", "words": [{"word": "a"}]}\n'
    '{"id": "utt2", "error": "no such file"}\n\n{"id": "utt3", "text": "c, d"}\n',
    "text": "utt1 a b\nutt2\nutt3  c, d\n",
    "nist.txt": "a b (utt1)\n(utt2)\nc, d (utt3 -4120)\n",
}
SHUFFLED = "utt3\tthree\nutt1\tone\nutt2\ttwo\n"


@pytest.fixture
def match(tmp_path):
    def run(hypotheses, references, names=("hyp", "ref"), **options):
        paths = [tmp_path / name for name in names]
        for path, text in zip(paths, (hypotheses, references), strict=True):
            path.write_bytes(text.encode())
        return matched_transcripts(*map(str, paths), None, **options)

    return run


@pytest.mark.parametrize("name", KEYED)
def test_every_keyed_form_serves_on_either_side(match, name):
    assert match(KEYED[name], SHUFFLED, (name, "ref")) == Matched(
        ["utt3", "utt1", "utt2"], ["c, d", "a b", ""], ["three", "one", "two"], []
    )
    assert match(SHUFFLED, KEYED[name], ("hyp", name)) == Matched(
        ["utt1", "utt2", "utt3"], ["one", "two", "three"], ["a b", "", "c, d"], []
    )


@pytest.mark.parametrize("name", KEYED)
def test_a_keyed_file_pairs_with_plain_lines_in_order(match, name):
    assert match("x\ny\nz\n", KEYED[name], ("hyp", name)) == Matched(
        ["utt1", "utt2", "utt3"], ["x", "y", "z"], ["a b", "", "c, d"], []
    )


@pytest.mark.parametrize(
    "ids",
    [["19-198-0000", "19-198-0001"], ["0001", "0002"], ["an406-a", "cen1-a", "cen2-b", "an4-c", "011c0201"]],
)
def test_kaldi_ids_are_recognised(match, ids):
    text = "".join(f"{key} word\n" for key in ids)
    assert match(text, text).ids == ids


def test_ids_of_any_shape_are_found_if_the_other_file_has_them(match):
    manifest = "id\ttext\nintro\ta\nlast call\tb\nend\tc\n"
    assert match("end z\nintro x\n", manifest).hypotheses == ["x", "", "z"]
    assert match("last call\ty\n", manifest).hypotheses == ["", "y", ""]
    assert match("end|z\nintro|x\n", manifest).hypotheses == ["x", "", "z"]
    assert match("[\nend of it\nc\n", manifest).hypotheses == ["[", "end of it", "c"]


def test_a_manifest_whose_file_names_repeat_pairs_in_order(match):
    matched = match("ann/1\tx\nbob/1\ty\n", "audio\ttext\nann/1.wav\ta\nbob/1.wav\tb\n")
    assert matched == Matched(["ann/1", "bob/1"], ["x", "y"], ["a", "b"], [])


def test_references_without_a_hypothesis_get_an_empty_one(match):
    matched = match("utt1\tx\n", SHUFFLED)
    assert (matched.hypotheses, matched.missing) == (["", "x", ""], ["utt3", "utt2"])


@pytest.mark.parametrize(
    "text",
    [
        "The dog runs.\nA cat sleeps.\n",
        "Yes, sir\nNo, thanks\nWell, maybe\n",
        "1 In the beginning\n2 And the earth\n3 And then\n4 Light\n5 Day\n",
        "2024-01-05 was cold\n2024-01-06 was warm\n",
        "MP3 players sold well\nB12 is a vitamin\n",
        "COVID-19 spread\nCOVID-19 ended\n",
        "Heat (1995)\nAlien (1979)\n",
        "He left (again)\nShe stayed (alone)\n",
        "1.\tOpen the lid\n2.\tPour\n",
        "ANN\tHello\nBOB\tHi\nANN\tBye\nBOB\tBye\n",
        "Total\t5 euros\nA sentence.\nAnother one.\n",
        "[\nmusic\n",
        '{"a" is a letter}\nSo is b.\n',
        '"Stop\nhe said"\n',
    ],
)
@pytest.mark.parametrize("suffix", [".txt", ".csv"])
def test_sentences_stay_as_they_are(match, text, suffix):
    lines = text.splitlines()
    ids = [str(number + 1) for number in range(len(lines))]
    assert match(text, text, (f"hyp{suffix}", f"ref{suffix}")) == Matched(ids, lines, lines, [])


def test_plain_lines_are_cleaned_and_must_agree_in_number(match):
    assert match(" e\u0301 \n\nb\n\n\n", "a\nx\nb").hypotheses == ["é", "", "b"]
    with pytest.raises(InputError, match=r"hyp has 3 lines, but .*ref has 2"):
        match("a\nb\nc\n", "a\nb\n")


def test_json_lines_without_ids_pair_in_order(match):
    assert match('{"text": "x", "score": -1}\n{"text": "", "score": 0}\n', "a\nb\n").hypotheses == ["x", ""]


def test_tables_with_a_source_and_no_ids_pair_in_order(match):
    matched = match("source,translation\ndog,Hund\n", "src\tref\ndog\tRüde\n", ("hyp.csv", "ref.tsv"))
    assert (matched.hypotheses, matched.references) == (["Hund"], ["Rüde"])


def test_one_table_can_hold_both_sides(match):
    table = '{"audio_filepath": "a.wav", "text": "right", "pred_text": "write"}\n'
    assert match(table, table) == Matched(["a"], ["write"], ["right"], [])


@pytest.mark.parametrize(
    "codes", ["A320 B747 A380 MP3 CO2", "A320 A321 A330 A350 A380", "a320 mp3 co2 b12 h2o", "A320 A321"]
)
@pytest.mark.parametrize("wrong", ["A999", None])
def test_codes_that_open_sentences_are_words(match, codes, wrong):
    references = [f"{code} is here" for code in codes.split()]
    hypotheses = [f"{wrong} is here" if wrong else references[0], *references[1:]]
    matched = match("\n".join(hypotheses), "\n".join(references))
    assert (matched.hypotheses, matched.references) == (hypotheses, references)


def test_short_codes_are_ids_in_another_order_and_get_a_warning_in_the_same(match, caplog):
    assert match("S17 x\nS23 y\n", "S23 b\nS17 a\n") == Matched(["S23", "S17"], ["y", "x"], ["b", "a"], [])
    assert match("S17 x\nS23 y\n", "S17 a\nS23 b\n").references == ["S17 a", "S23 b"]
    assert "S17 are scored as words" in caplog.text


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("clip\tguess\nutt3\tz\nutt1\tx\nutt2\ty\n", {"id": "Clip", "text": "guess"}),
        ("ann\tutt1\tx\nbob\tutt2\ty\nann\tutt3\tz\n", {"id": "2", "text": "3"}),
        ("id\ttext\traw\nutt1\t\tx\nutt2\t\ty\nutt3\t\tz\nTotal\t3\t\n", {"text": "raw"}),
    ],
)
def test_columns_can_be_given(match, text, columns):
    references = "".join(f"utt{number} a\n" for number in (3, 1, 2))
    assert match(text, references, columns=columns).hypotheses == ["z", "x", "y"]
    with pytest.raises(InputError, match=r"column.* 'other'. Its columns are"):
        match(text, references, columns=columns | {"text": "other"})


def test_numbers_that_open_lines_are_ids_in_another_order_and_get_a_warning_in_the_same(match, caplog):
    assert match("1 x\n2 y\n", "2 b\n1 a\n").hypotheses == ["y", "x"]
    assert match("1 x\n2 y\n", "1 a\n2 b\n").references == ["1 a", "2 b"]
    assert "1 are scored as words" in caplog.text


def test_whole_rows_of_a_table_are_scored_only_with_a_warning(match, caplog):
    text = "a dog\tein Hund\na cat\teine Katze\n"
    assert match(text, text, columns={"text": "2"}).references == ["ein Hund", "eine Katze"]
    assert not caplog.text
    assert match(text, text).references == text.splitlines()
    assert "whole lines are scored" in caplog.text


def test_parquet_holds_references(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [{"audio": {"bytes": b"", "path": f"utt{n}.wav"}, "sentence": "a" * n} for n in (1, 2, 3)]
    parquet.write_table(arrow.Table.from_pylist(rows), tmp_path / "ref.parquet")
    (tmp_path / "hyp").write_text(SHUFFLED)
    matched = matched_transcripts(str(tmp_path / "hyp"), str(tmp_path / "ref.parquet"), None)
    assert (matched.hypotheses, matched.references) == (["one", "two", "three"], ["a", "aa", "aaa"])


def test_standard_input(tmp_path, monkeypatch):
    (tmp_path / "ref").write_text(SHUFFLED)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(KEYED["out.jsonl"].encode())))
    assert matched_transcripts("-", str(tmp_path / "ref"), None).hypotheses == ["c, d", "a b", ""]
    with pytest.raises(InputError, match="cannot both"):
        matched_transcripts("-", "-", None)


def test_matching_by_id_can_be_forbidden(match):
    assert match(KEYED["text"], KEYED["out.jsonl"], by_line=True).hypotheses[0] == "utt1 a b"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("hyp", "utt1\ta\nutt2\tb\nutt1\tc\n", "hyp:3: the id 'utt1' is also on line 1"),
        ("hyp", "utt1 a\nutt2 b\nutt1 c\n", "hyp:3: the id 'utt1' is also on line 1"),
        ("hyp", "utt1\ta\nutt9\tb\n", "hyp:2: the id 'utt9' is not in .*ref$"),
        ("hyp", "x1\ta\nx2\tb\n", "hyp:1: .*'x1'.*'utt3'.*no id in common"),
        ("hyp", "utt1\ta\nutt2\tb\tc\nutt3\td\n", "hyp:2: an extra tab"),
        ("hyp", "utt1\tspk\ta\nutt2\tspk\tb\n", "hyp:1: cannot tell the id.*--column id=NAME"),
        ("hyp", "id\tguess\nutt1\ta\nutt2\tb\n", "hyp:1: cannot tell the id.*--column id=NAME"),
        ("hyp.csv", "Datei;Inhalt\nutt1;a\nutt2;b\n", "csv:1: cannot tell the id.*--column id=NAME"),
        ("hyp.csv", "English,translation\na b,c\nd e,f\n", "csv:1: .* is a header.*--column text=NAME"),
        ("hyp.csv", "Hypothesis\na\nb\n", "csv:1: .* is a header.*--column text=NAME"),
        ("hyp", "id\ttext\nutt1\ta\n\tb\n", "hyp:3: there is no id"),
        ("hyp.jsonl", '{"id": "utt1", "text": "a"}\n{"id": "ut', "jsonl:2: invalid JSON"),
        ("hyp.jsonl", '{"id": "utt1", "text": "a"}\n{"id": "utt2", "txet": "b"}', "jsonl:2: .* no 'text'"),
        ("hyp.jsonl", '{"id": "utt1", "guess": "a"}\n', "no column 'text'.*id, guess"),
        ("hyp.json", '[{"id": "utt1", "text": "a"}]\n', "JSON Lines is needed"),
    ],
)
def test_refusals_name_the_place(match, name, text, message):
    with pytest.raises(InputError, match=message):
        match(text, SHUFFLED, (name, "ref"))
