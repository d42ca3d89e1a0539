import csv
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dragoman import limits
from dragoman.corpora.tables import text_table
from dragoman.errors import InputError
from dragoman.text.lines import one_line, split_lines

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def table(text, file):
    return text_table(split_lines([text], file), file, lambda names: {"audio", "text"} <= set(names))


def cells(text, file):
    return [tuple(row.cells.values()) for row in table(text, file)]


def trimmed(rows):
    return [tuple(one_line(cell).strip() for cell in row) for row in rows]


def rows_of(alphabet):
    cell = st.text(alphabet, max_size=8).map(lambda text: text + "x")
    return st.lists(st.tuples(cell, cell), min_size=1, max_size=6)


def test_rows_have_lines_and_cells_by_name():
    rows = table("My clips\n\n ID ;Text;AUDIO;;\n1;Hello;a.wav;;\n;;;;\n2;Bye;b.wav;;\n", "a.csv")
    assert [(row.line, row.cells["audio"], row.cells["text"]) for row in rows] == [
        (4, "a.wav", "Hello"),
        (6, "b.wav", "Bye"),
    ]


@pytest.mark.parametrize(("file", "delimiter"), [("a.tsv", "\t"), ("a.csv", ",")])
def test_a_quote_that_never_closes_is_text(file, delimiter):
    rows = [('"Hello', "a"), ("b", "c"), ('"Go" he said', "d"), ("e", '"f')]
    assert cells("".join(delimiter.join(row) + "\n" for row in rows), file) == rows


def test_quotes_in_a_tsv_never_join_whole_rows():
    rows = [('"Hello', "a"), ('Bye"', '"b'), ('c"', "d"), ('"Yes."', '"Ja."')]
    assert cells("".join("\t".join(row) + "\n" for row in rows), "a.tsv") == rows


def test_a_tsv_saved_by_a_spreadsheet_is_unquoted():
    assert cells('"Say ""no"""\ta\n"b, c"\t"d\te"\n', "a.tsv") == [('Say "no"', "a"), ("b, c", "d\te")]
    assert cells('a\tb\n"c\nd"\te\nf\t"g\nh"\n', "a.tsv") == [("a", "b"), ("c\nd", "e"), ("f", "g\nh")]
    assert cells("a\tb\n" * 300 + '"Say ""no"""\tc\n', "a.tsv")[-1] == ('Say "no"', "c")
    assert cells('"audio"\t"text"\n"a"\t"b"\n', "a.tsv") == [("a", "b")]


def test_quotes_around_just_the_cells_with_commas_are_a_spreadsheets():
    text = '"Yes, please."\t"Ja, bitte."\nI know.\t"Ich weiß, ja."\n'
    assert cells(text, "a.tsv") == [("Yes, please.", "Ja, bitte."), ("I know.", "Ich weiß, ja.")]
    for speech in ('"Go."\tGeh.\n', "Well, go.\tGeh.\n"):
        assert cells(text + speech, "a.tsv")[0] == ('"Yes, please."', '"Ja, bitte."')


def test_a_quote_that_closes_after_a_thousand_lines_is_text():
    assert cells('a,"b\n' + "c,d\n" * 1000 + 'e,f"\n', "a.csv") == [
        ("a", '"b'),
        *[("c", "d")] * 1000,
        ("e", 'f"'),
    ]


def test_an_extra_tab_is_a_fault_also_when_it_only_shifts_a_cell():
    rows = table("audio\ttext\tnotes\na\tb\t\na\tb\tc\t\na\tb\tc\td\na\tb\t\na\tb\n", "a.tsv")
    assert [(row.line, row.fault) for row in rows if row.fault] == [(3, "an extra tab"), (4, "an extra tab")]


def test_lines_are_counted_through_a_cell_of_several_lines():
    rows = table('sep=;\naudio;text\na;"b\n\nc"\nd;e\n', "a.csv")
    assert [(row.line, row.cells["text"]) for row in rows] == [(3, "b\n\nc"), (6, "e")]


def test_a_repeated_header_is_not_a_row():
    assert cells("Audio,Text\na,b\n\ufeffAudio,Text\nc,d\n", "a.csv") == [("a", "b"), ("c", "d")]


def test_json_lines():
    text = '{"A": {"b": "$5 {x}"}, "n": 1.50, "none": null}\n\n{"a": \n[1]\n{"a": "\\ud83d"}\n'
    good, *bad = table(text, "a.jsonl")
    assert good.cells == {"a.b": "$5 {x}", "n": "1.50", "none": ""}
    assert [(row.line, row.cells) for row in bad if row.fault] == [(3, {}), (4, {}), (5, {})]


def test_json_depth_is_limited_but_brackets_in_text_are_not():
    assert cells(json.dumps({"a": "[" * 100}), "a.jsonl") == [("[" * 100,)]
    assert cells('{"a":' * limits.JSON_DEPTH + "1" + "}" * limits.JSON_DEPTH, "a.jsonl") == [("1",)]
    for value in ("[" * limits.JSON_DEPTH + "]" * limits.JSON_DEPTH, "[" * 500_000):
        with pytest.raises(InputError, match=f"a.jsonl:1: .*deeper than {limits.JSON_DEPTH}"):
            cells(f'{{"a": {value}}}', "a.jsonl")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_list_is_refused_with_the_fix(indent):
    with pytest.raises(InputError, match="one whole object a line"):
        cells(json.dumps([{"a": "b"}], indent=indent), "a.json")


@quick
@given(
    rows_of('a ä",;\t\n\u2028'), st.sampled_from(",;"), st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
)
def test_csv_round_trip(rows, delimiter, quoting):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([("audio", "text"), *rows])
    assert trimmed(cells(file.getvalue(), "a.csv")) == trimmed(rows)


@quick
@given(rows_of('a ä",;\\\r\x85'))
def test_tsv_round_trip(rows):
    assert cells("".join(f"{a}\t{b}\n" for a, b in rows), "a.tsv") == rows


@quick
@given(rows_of(st.characters(codec="utf-8")), st.booleans())
def test_json_round_trip(rows, escaped):
    text = "".join(json.dumps({"a": a, "b": b}, ensure_ascii=escaped) + "\n" for a, b in rows)
    assert cells(text, "pipe") == rows
