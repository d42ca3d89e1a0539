import gzip
import os
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dragoman.corpora.text.pairs import Pair, ParallelText
from dragoman.errors import InputError

PAIRS = [("A dog, running.", "Ein Hund läuft."), ("A cat", "Eine Katze")]
TSV = "A dog, running.\tEin Hund läuft.\nA cat\tEine Katze\n"
REVERSED = [(target, source) for source, target in PAIRS]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, text):
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return [name]


def texts(corpus):
    return [pair[:2] for pair in corpus]


def test_aligned_files_are_cleaned_and_name_their_languages():
    corpus = ParallelText(write("a.en", " girl \n"), write("a.de.gz", "Ma\u0308dchen"))
    assert (corpus.source_lang, corpus.target_lang) == ("en", "de")
    assert list(corpus) == [Pair("girl", "Mädchen", "a.en", 1)]


@pytest.mark.parametrize(("sources", "targets"), [(2000, 1999), (3, 2000), (0, 1)])
def test_unequal_files_are_refused_with_both_names_and_counts(sources, targets):
    with pytest.raises(InputError, match=f"a.en has {sources} and a.de has {targets}"):
        list(ParallelText(write("a.en", "a\n" * sources), write("a.de", "b\n" * targets)))


def test_blank_lines_at_the_end_of_one_file_are_harmless():
    assert texts(ParallelText(write("a.en", "a\n\n \n"), write("a.de", "b"), keep_empty=True)) == [("a", "b")]


def test_empty_pairs_are_dropped_on_both_sides_and_counted():
    files = write("a.en", "a\n\nx\nb\n"), write("a.de", "A\nY\n \nB\n")
    corpus = ParallelText(*files)
    assert texts(corpus) == [("a", "A"), ("b", "B")]
    assert corpus.problems.messages() == [
        "Dropped 2 examples: empty source or target\n  a.en:2  'Y'\n  a.de:3  'x'"
    ]
    assert len(list(ParallelText(*files, keep_empty=True))) == 4


def test_globs_pair_files_by_their_stems():
    for name in ("a.en", "a.fr", "a.extra.en", "a.extra.fr"):
        write(name, name)
    assert texts(ParallelText(["*.en"], ["*.fr"])) == [("a.en", "a.fr"), ("a.extra.en", "a.extra.fr")]
    with pytest.raises(InputError, match="each source file needs one target"):
        ParallelText(["*.en"], ["a.fr"])
    with pytest.raises(InputError, match="swapped"):
        ParallelText(["a.en", "a.extra.fr"], ["a.fr", "a.extra.en"])


FORMS = {
    "bare.tsv": TSV,
    "header.tsv.gz": "src\ttgt\n" + TSV,
    "no-suffix": "English\tTranslation\n" + TSV,
    "numbered.tsv": "1\tA dog, running.\tEin Hund läuft.\n2\tA cat\tEine Katze\n",
    "fast-align.txt": TSV.replace("\t", " ||| "),
    "bare.csv": TSV.replace("\t", ";"),
    "sheet.csv": 'My corpus;;\r\n;;\r\n Target ;Source;\r\nEin Hund läuft.;"A dog, running.";\r\n;;\r\n'
    '"Eine\nKatze";A cat;\r\n',
    "columns.csv": 'id,text_en,notes,German (DE)\n1,"A dog, running.",,Ein Hund läuft.\n'
    "2,A cat,ok,Eine Katze\n",
    "flat.jsonl": '{"Source": "A dog, running.", "target": "Ein Hund l\\u00e4uft."}\n\n'
    '{"target": "Eine Katze", "Source": "A cat", "id": 2}\n',
    "nested.txt": "".join(f'{{"id": "x", "translation": {{"en": "{a}", "de": "{b}"}}}}\n' for a, b in PAIRS),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_as_the_clean_file(name):
    corpus = ParallelText(pairs=write(name, FORMS[name]))
    assert (texts(corpus), corpus.problems.messages()) == (PAIRS, [])


@pytest.mark.skipif(not Path("/dev/fd").is_dir(), reason="pipes have no names here")
def test_a_pipe_is_read_once():
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb") as feed:
        feed.write(gzip.compress(TSV.encode()))
    with os.fdopen(reader):
        assert texts(ParallelText(pairs=[f"/dev/fd/{reader}"])) == PAIRS


def test_odd_rows_are_named_by_line():
    corpus = ParallelText(pairs=write("a.tsv", f'"Open\tAuf\na\tb\tc\n{TSV}alone\n'))
    assert texts(corpus) == [('"Open', "Auf"), *PAIRS]
    assert corpus.problems.messages() == [
        "Dropped 1 example: an extra tab\n  a.tsv:2  'a\\tb\\tc'",
        "Dropped 1 example: a missing field\n  a.tsv:5  'alone'",
    ]


@pytest.mark.parametrize("first", [("no", "nein"), ("No", "No"), ("Hello", "Hallo"), ("to be", "it is")])
def test_a_first_row_of_short_words_is_not_a_header(first):
    assert texts(ParallelText(pairs=write("a.tsv", "\t".join(first) + "\n" + TSV))) == [first, *PAIRS]


def test_a_later_row_of_short_words_is_not_a_header():
    assert texts(ParallelText(pairs=write("a.tsv", TSV + "it\tes\n"))) == [*PAIRS, ("it", "es")]


def test_a_possible_header_of_unknown_names_gets_a_warning():
    corpus = ParallelText(pairs=write("a.tsv", "left\tright\n" + TSV))
    assert len(list(corpus)) == 3
    assert "may be a header" in corpus.problems.messages()[0]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.tsv", "", "no sentence pairs"),
        ("a.tsv", "source\ttarget\n", "no sentence pairs"),
        ("a.tsv", "source\ttarget\na\t\n", ":2: empty source or target; no row is usable"),
        ("a.txt", "A dog, running.\nA cat\n", "only one column"),
        ("a.tsv", "a\tb\tc\n", "among 3 columns"),
        ("a.tsv", "English\tElvish\n" + TSV, ":1: cannot tell whether .* is a header"),
        ("a.tsv", "en\tqab\n" + TSV * 3, ":1: cannot tell whether this row is a header"),
        ("a.csv", "en,de,fr\na,b,c\n", "en, de, fr; choose with --source-lang"),
        ("a.csv", "en,de,de\na,b,c\n", "more than one column"),
        ("a.csv", "en,de\na,b\nc,d,e\nf,g,h\n", r":3: an extra ',' .*most rows \(2 of 3\)"),
        ("a.jsonl", "{'en': 'a'}\n", ":1: invalid JSON; no row is usable"),
        ("a.jsonl", '{"q": "a", "r": "b"}\n', "Its columns are q, r; choose with --column source=NAME"),
    ],
)
def test_refusals_name_the_cause(name, text, cause):
    with pytest.raises(InputError, match=cause):
        list(ParallelText(pairs=write(name, text)))


def test_the_direction_stays_the_same_across_files():
    write("a.tsv", "en-US\tde\n" + TSV)
    write("b.tsv", "German\ten-GB\nHund\tdog\n")
    corpus = ParallelText(pairs=["*.tsv"])
    assert texts(corpus) == [*PAIRS, ("dog", "Hund")]
    assert (corpus.source_lang, corpus.target_lang) == ("en-US", "de")
    write("c.tsv", "en\tfr\ndog\tchien\n")
    with pytest.raises(InputError, match=r"c\.tsv: has no text in de"):
        list(ParallelText(pairs=["*.tsv"]))


@pytest.mark.parametrize("header", ["en\tde", "Source (en)\tTarget (de)", "English\tTranslation"])
def test_given_languages_select_the_columns(header):
    files = write("a.tsv", f"{header}\n{TSV}")
    assert texts(ParallelText(pairs=files, source_lang="de", target_lang="en")) == REVERSED
    with pytest.raises(InputError, match="fr"):
        list(ParallelText(pairs=files, source_lang="fr", target_lang="de"))


def test_a_given_language_need_not_be_a_known_one():
    assert texts(ParallelText(pairs=write("a.tsv", "en\tqab\n" + TSV), source_lang="qab")) == REVERSED


def test_a_key_missing_from_the_first_row_does_not_turn_the_direction():
    text = '{"translation": {"de": "Kuh"}}\n' + '{"translation": {"en": "dog", "de": "Hund", "note": ""}}\n'
    corpus = ParallelText(pairs=write("a.jsonl", text))
    assert texts(corpus) == [("dog", "Hund")]
    assert corpus.problems.messages() == ["Dropped 1 example: a missing field\n  a.jsonl:1  'Kuh'"]


def test_id_is_indonesian_when_it_holds_text():
    corpus = ParallelText(pairs=write("a.csv", "no,en,id\n1,dog,anjing\n"))
    assert (texts(corpus), corpus.target_lang) == ([("dog", "anjing")], "id")


def sheet(header, row, count):
    return write("a.csv", header + "\n" + "".join(row.replace("#", "x" * n) + "\n" for n in range(count)))


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("source,target,sl,tl", "dog#,Hund#,en,de"),
        ("src,ref,mt,da", "dog#,Hund#,Katze#,0.5"),
        ("id,source,de", "menu.open#,dog#,Hund#"),
        ("id,text,de", "menu.open#,dog#,Hund#"),
        ("id,source,target,mt", "menu.open#,dog#,Hund#,Katze#"),
        ("id,from,to", "1,dog#,Hund#"),
        ("id,en,de", "menu.open#,dog#,Hund#"),
        ("id,en,no", "menu.open#,dog#,Hund#"),
        ("source_id,source,target", "menu.open#,dog#,Hund#"),
        ("Source (en),Target (id),mt", "dog#,Hund#,Katze#"),
        ("from,to,en,de", "0:01,0:02,dog#,Hund#"),
        ("text,translation,source", "dog#,Hund#,wiki#"),
        ("source,src,tgt", "europarl,dog#,Hund#"),
    ],
)
def test_stray_columns_are_passed_over(header, row, count):
    corpus = ParallelText(pairs=sheet(header, row, count))
    assert (texts(corpus)[0], corpus.problems.messages()) == (("dog", "Hund"), [])


@pytest.mark.parametrize("header", ["source,target,id,de", "en,fr,id,de"])
def test_given_languages_beat_roles_and_make_id_a_language(header):
    files = sheet(header, "a,b,anjing,Hund", 1)
    assert texts(ParallelText(pairs=files, source_lang="id", target_lang="de")) == [("anjing", "Hund")]


def test_a_nearly_constant_column_is_passed_over_refused_or_named():
    assert texts(ParallelText(pairs=sheet("source,text,target", "wiki,dog#,Hund#", 20)))[0] == ("dog", "Hund")
    with pytest.raises(InputError, match=r"column 1 hardly varies.*choose with --column"):
        list(ParallelText(pairs=sheet("good,It works.", "bad,It fails#.", 20)))
    corpus = ParallelText(pairs=sheet("source,english text here,target", "wiki,dog#,Hund#", 20))
    assert len(list(corpus)) == 20
    assert "'source' is read as text but hardly varies (a.csv)" in corpus.problems.messages()[0]


@pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", "\t"), ("a.csv", "\t"), ("a.csv", ";")])
@pytest.mark.parametrize("sentence", ["Hi, Ben, how are you?", "I speak English, French, German, and Thai."])
def test_a_sentence_with_commas_is_not_a_header(name, delimiter, sentence):
    files = write(name, f"{sentence}\tJa.\n{TSV}".replace("\t", delimiter))
    assert texts(ParallelText(pairs=files)) == [(sentence, "Ja."), *PAIRS]


@pytest.mark.parametrize("rows", ['He said;"Hallo\na;b\nc;d\nend;Ende"', '"Hello;Hallo\nend";Ende'])
def test_rows_between_stray_quotes_get_a_warning(rows):
    corpus = ParallelText(pairs=write("a.csv", f"en;de\n{rows}\nx;y\n"))
    assert texts(corpus)[1:] == [("x", "y")]
    assert "remove the stray quote (a.csv:2)" in corpus.problems.messages()[0]


@pytest.mark.parametrize("header", ["en-GB\tde-DE", "en-GB\tTranslation"])
def test_another_region_will_do_for_a_given_language(header):
    files = write("a.tsv", f"{header}\n{TSV}")
    assert texts(ParallelText(pairs=files, source_lang="en-US", target_lang="de-AT")) == PAIRS
    assert texts(ParallelText(pairs=files, source_lang="de-AT", target_lang="en-US")) == REVERSED


def test_the_exact_region_counts_first():
    files = write("a.csv", "en-GB,en-US,de\ngrey,gray,grau\n")
    assert texts(ParallelText(pairs=files, source_lang="en-US", target_lang="de")) == [("gray", "grau")]


def test_a_suffix_of_another_language_gets_a_warning():
    en, de, fr = (write(f"t.{code}", "a\n") for code in ("en", "de", "fr"))
    warning = "a whole file whose name says fr where de is expected (t.fr)."
    for corpus in (
        ParallelText(en + en, de + fr),
        ParallelText(en, fr, source_lang="en-US", target_lang="de"),
    ):
        assert list(corpus)
        assert corpus.problems.messages() == [f"Found 1 doubtful example, still used: {warning}"]


@pytest.mark.parametrize("language", ["de.", ".de", "en,de", "data/de", "12"])
def test_what_is_plainly_no_language_is_refused(language):
    with pytest.raises(InputError, match="is not a language"):
        ParallelText(pairs=write("a.tsv", TSV), target_lang=language)


@pytest.mark.parametrize(
    ("name", "text", "columns"),
    [
        ("a.tsv", "Left\tRight\n" + TSV, {"source": "left", "target": "RIGHT"}),
        ("a.tsv", "Title\n\nLeft\tRight\n" + TSV, {"source": "Left"}),
        ("a.tsv", "target\tsource\n" + TSV, {"source": "target", "target": "source"}),
        ("a.tsv", "de\ten\n" + TSV, {"source": "1"}),
        ("a.tsv", "0\t1\n" + TSV, {"source": "0", "target": "1"}),
        ("a.tsv", "".join(f"{b}\tCC-BY {a}\t{a}\n" for a, b in PAIRS), {"source": "3", "target": "1"}),
        ("a.tsv", "".join(f"key{len(a)}\t{a}\t{b}\n" for a, b in PAIRS), {"id": "1"}),
        ("a.csv", "Q;Note;A\n" + TSV.replace("\t", ";a, b;"), {"text": "q", "translation": "a"}),
        ("a.jsonl", FORMS["nested.txt"], {"source": "en", "target": "translation.de"}),
    ],
)
def test_columns_can_be_given_by_name_or_number(name, text, columns):
    corpus = ParallelText(pairs=write(name, text), columns=columns)
    assert (texts(corpus), corpus.problems.messages()) == (PAIRS, [])


def test_given_columns_name_their_languages():
    files = write("a.csv", "en,fr,de\ndog,chien,Hund\n")
    corpus = ParallelText(pairs=files, columns={"source": "de", "target": "fr"})
    assert (texts(corpus), corpus.source_lang, corpus.target_lang) == ([("Hund", "chien")], "de", "fr")
    assert texts(ParallelText(pairs=files, columns={"source": "de"}, target_lang="en")) == [("Hund", "dog")]
    with pytest.raises(InputError, match="other language's side"):
        list(ParallelText(pairs=files, columns={"source": "de", "target": "en"}, target_lang="de"))


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("en\tde\n" + TSV, {"source": "fr"}, "no column 'fr'. Its columns are en, de; .*--column source="),
        (TSV, {"target": "3"}, r"no column '3'. Its columns are 1 \('A dog, running.'\), 2 .*number"),
        (TSV, {"source": "1", "target": "1"}, "more than one column"),
        ("a\tb\tc\nd\te\tf\n", {"source": "a"}, "cannot tell the target. Its columns are a, b, c"),
    ],
)
def test_given_columns_that_settle_nothing_are_refused(text, columns, cause):
    with pytest.raises(InputError, match=cause):
        list(ParallelText(pairs=write("a.tsv", text), columns=columns))


WORDS = [("dog", "perro"), ("cat", "gato"), ("house", "casa"), ("water", "agua"), ("bread", "pan")]


def table_of(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    "header",
    [
        "German (Germany)\tEnglish (United Kingdom)",
        "Deutsch (Deutschland)\tEnglish [final]",
        "German words/sentences\tEnglish words/sentences",
        "Text in German\tEnglish version",
        "de_DE\ten_GB",
    ],
)
def test_a_header_may_say_more_than_its_languages(header):
    files = write("a.tsv", f"{header}\n{table_of(REVERSED)}")
    corpus = ParallelText(pairs=files)
    assert (texts(corpus), corpus.source_lang[:2], corpus.problems.messages()) == (REVERSED, "de", [])
    assert texts(ParallelText(pairs=files, source_lang="en", target_lang="de")) == PAIRS


@pytest.mark.parametrize(
    "header",
    [
        "col1\tcol2",
        "Sentence A\tSentence B",
        "0\t1",
        "English words\tWixarika words",
        "English (US)\tWixarika",
    ],
)
def test_a_row_that_is_half_a_header_is_refused_until_it_is_named(header):
    files = write("a.tsv", f"{header}\n{TSV}")
    with pytest.raises(InputError, match=r"a.tsv:1: cannot tell whether .*--column source=NAME"):
        list(ParallelText(pairs=files))
    source, target = header.split("\t")
    assert texts(ParallelText(pairs=files, columns={"source": source, "target": target})) == PAIRS


@pytest.mark.parametrize("title", ["", "My corpus\n"])
@pytest.mark.parametrize("header", [("Quelle", "Ziel"), ("原文", "译文"), ("question", "answer")])
def test_single_unknown_words_above_sentences_are_refused_until_settled(title, header):
    files = write("a.tsv", title + table_of([header, *PAIRS * 3]))
    with pytest.raises(InputError, match=r"cannot tell whether this row is a header.*--column source=NAME"):
        list(ParallelText(pairs=files))
    assert texts(ParallelText(pairs=files, columns={"source": header[0]})) == PAIRS * 3
    assert texts(ParallelText(pairs=files, columns={"source": "1"})) == [header, *PAIRS * 3]


@pytest.mark.parametrize("name", ["Lfd", ""])
def test_a_column_of_numbers_that_opens_with_a_name_shows_a_header(name):
    rows = [(name, "Wort", "Bedeutung"), *((str(n), *pair) for n, pair in enumerate(WORDS))]
    with pytest.raises(InputError, match="cannot tell whether this row is a header"):
        list(ParallelText(pairs=write("a.tsv", table_of(rows))))


def test_pairs_above_a_joined_header_are_not_taken_for_titles():
    with pytest.raises(InputError, match=r"a.tsv:5: .* looks like another header"):
        list(ParallelText(pairs=write("a.tsv", f"{TSV}{TSV}German\tEnglish\n{TSV * 3}")))


def test_a_few_unknown_words_above_sentences_get_a_warning():
    corpus = ParallelText(pairs=write("a.tsv", "Texto de partida\tTexto meta\n" + table_of([PAIRS[0]] * 5)))
    assert len(list(corpus)) == 6
    assert "may be a header" in corpus.problems.messages()[0]


@pytest.mark.parametrize("first", [("I speak English", "Ich spreche Englisch"), ("French fries", "Pommes")])
def test_a_first_row_that_mentions_a_language_is_a_pair(first):
    assert texts(ParallelText(pairs=write("a.tsv", table_of([first, *PAIRS])))) == [first, *PAIRS]


@pytest.mark.parametrize("pair", [("from", "de"), ("it", "es"), ("to", "an"), ("text", "de"), ("is", "es")])
@pytest.mark.parametrize("place", [1, 3, 5])
@pytest.mark.parametrize("header", [[], [("en", "es")]])
def test_short_words_in_a_word_list_are_a_pair(pair, place, header):
    words = [*WORDS[:place], pair, *WORDS[place:]]
    corpus = ParallelText(pairs=write("a.tsv", table_of(header + words)))
    assert (texts(corpus), corpus.problems.messages()) == (words, [])
    assert corpus.target_lang == ("es" if header else None)


@pytest.mark.parametrize("first", [("from", "de"), ("to", "zu")])
def test_a_word_list_may_open_with_from_or_to(first):
    assert texts(ParallelText(pairs=write("a.tsv", table_of([first, *WORDS])))) == [first, *WORDS]


def test_a_row_with_two_of_many_names_is_no_header():
    files = write("a.csv", "en,es,it,de\ndog,perro,cane,Hund\nit,lo,esso,es\n")
    assert texts(ParallelText(pairs=files, source_lang="en", target_lang="es")) == [WORDS[0], ("it", "lo")]


@pytest.mark.parametrize(("first", "second"), [("en\tde", "\ufeffDE\ten"), ("src\ttgt", "tgt\tsrc")])
@pytest.mark.parametrize("times", [1, 150])
def test_a_second_header_in_another_order_is_followed(first, second, times):
    rows = [(f"{source} {n}", f"{target} {n}") for n in range(times) for source, target in PAIRS]
    corpus = ParallelText(pairs=write("a.tsv", f"{first}\n{table_of(rows)}{second}\n{table_of(REVERSED)}"))
    assert (texts(corpus), corpus.problems.messages()) == (rows + PAIRS, [])


@pytest.mark.parametrize("second", ["German\tEnglish", "en\tfr", "target\tsource", "de-DE\ten-US"])
@pytest.mark.parametrize("first", ["en\tde", "A bird\tEin Vogel"])
def test_a_second_header_of_other_names_is_refused(first, second):
    rows = [(f"{source} {n}", f"{target} {n}") for n in range(6) for source, target in PAIRS]
    with pytest.raises(InputError, match=r"a.tsv:14: .* looks like another header"):
        list(ParallelText(pairs=write("a.tsv", f"{first}\n{table_of(rows)}{second}\n{TSV}")))


@pytest.mark.parametrize("key", ["{}", "utt{}", "clips/{}.wav", "2024-01-0{}", "menu.open_{}"])
@pytest.mark.parametrize("order", [1, -1])
def test_keys_are_not_a_side_unless_the_user_says_so(key, order):
    rows = [(key.format(number), source)[::order] for number, (source, _) in enumerate(PAIRS)]
    files = write("a.tsv", table_of(rows))
    with pytest.raises(InputError, match=r"holds numbers or keys.*--column source=NAME"):
        list(ParallelText(pairs=files))
    assert texts(ParallelText(pairs=files, columns={"source": "1", "target": "2"})) == rows


@pytest.mark.parametrize("text", ["id,text\n1,A dog\n2,A cat\n", "id,en\nmenu.open,Open\nmenu.quit,Quit\n"])
def test_a_column_of_ids_is_not_indonesian(text):
    with pytest.raises(InputError, match=r"Its columns are id, .*--column"):
        list(ParallelText(pairs=write("a.csv", text)))


def test_tatoebas_export_needs_no_flag():
    rows = [(str(1276 + n), source, str(1115 + n), target) for n, (source, target) in enumerate(PAIRS)]
    for title in ("\ufeff", "Sentence pairs\n"):
        assert texts(ParallelText(pairs=write("a.tsv", title + table_of(rows)))) == PAIRS


@pytest.mark.parametrize(
    "error", ["#N/A", "#NAME?", "#DIV/0!", "#WERT!", "#¡VALOR!", "Err:502", "Loading..."]
)
def test_a_spreadsheets_errors_are_dropped_and_counted(error):
    rows = [*PAIRS, ("Loading...", "Wird geladen …"), ("#1", "#1"), ("Hello", error), (error, "Hallo")]
    aligned = (
        write(name, table_of([row[side]] for row in rows)) for side, name in enumerate(["a.en", "a.de"])
    )
    for corpus in (ParallelText(pairs=write("a.tsv", table_of(rows))), ParallelText(*aligned)):
        assert (texts(corpus), corpus.problems.dropped) == (rows[:4], 2)
        assert f"Hello | {error}" in corpus.problems.messages()[0]


def test_a_row_of_totals_is_dropped_and_counted():
    corpus = ParallelText(pairs=write("a.tsv", f"en\tde\n{TSV}Total\tGesamt\nTotal:\t1,203\n"))
    assert texts(corpus) == [*PAIRS, ("Total", "Gesamt")]
    assert "a row of totals\n  a.tsv:5" in corpus.problems.messages()[0]


FRAGMENTS = [*'\t\n\r,;"{}[]:<> a1', "en", "de", "id", "source", "sep=", '{"en":', "<tmx>", "<tu>", "<seg>"]


@settings(
    max_examples=200,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=30), st.sampled_from(["a", "a.csv", "a.tsv", "a.jsonl"]))
def test_any_text_gives_clean_pairs_or_an_input_error(fragments, name):
    with suppress(InputError):
        for pair in ParallelText(pairs=write(name, "".join(fragments))):
            assert all(side and side == side.strip() and "\n" not in side for side in pair[:2])
