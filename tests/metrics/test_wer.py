import random
import tracemalloc

import pytest
from helpers import DATA
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from dragoman.corpora.transcripts import matched_transcripts
from dragoman.errors import InputError
from dragoman.metrics.wer import Errors, character_errors, error_report, normalize, word_errors

PUBLISHED = DATA / "wer"
QUICK = settings(max_examples=100, derandomize=True, deadline=None, database=None)
TEXTS = st.text("ab好 \t\u3000", max_size=12)


def edit_distance(one, other):
    row = list(range(len(other) + 1))
    for i, left in enumerate(one, 1):
        above, row = row, [i]
        for j, right in enumerate(other, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (left != right)))
    return row[-1]


@pytest.mark.parametrize(
    ("count", "units"), [(word_errors, str.split), (character_errors, lambda text: " ".join(text.split()))]
)
@QUICK
@given(pairs=st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=3))
def test_errors_equal_the_edit_distance(count, units, pairs):
    hypotheses, references = zip(*pairs, strict=True)
    errors = count(hypotheses, references)
    assert errors.total == sum(edit_distance(units(one), units(other)) for one, other in pairs)
    assert errors.reference_length == sum(len(units(text)) for text in references)
    output_length = sum(len(units(text)) for text in hypotheses)
    assert errors.reference_length - errors.deletions + errors.insertions == output_length


def test_the_rate_is_of_the_corpus_and_not_a_mean_of_utterances():
    assert word_errors(["no", "a b c d e f g h i"], ["yes", "a b c d e f g h i"]).rate == 10


def test_text_is_compared_as_written():
    assert word_errors(["hello world"], ["Hello\u00a0world."]) == Errors(2, 0, 0, 2)
    assert character_errors([" a \t b "], ["a b"]) == Errors(0, 0, 0, 3)


def test_empty_texts():
    assert word_errors(["", "c"], ["a b", ""]) == Errors(0, 2, 1, 2)
    assert word_errors([""], [""]).rate == 0
    assert word_errors(["a b"], [""]).rate == 200


def test_unequal_or_empty_lists_are_refused():
    with pytest.raises(InputError, match="1 hypotheses for 2 references"):
        word_errors(["a"], ["a", "b"])
    with pytest.raises(InputError, match="nothing to score"):
        character_errors([], [])


def test_an_hour_in_one_utterance_takes_little_memory():
    words = ["".join(random.Random(seed).choices("abcdefgh", k=5)) for seed in range(10_000)]
    output = ["zzzzz" if index % 10 == 0 else word for index, word in enumerate(words)]
    texts = [" ".join(output)], [" ".join(words)]
    tracemalloc.start()
    try:
        assert word_errors(*texts) == Errors(1000, 0, 0, 10_000)
        assert character_errors(*texts) == Errors(5000, 0, 0, 59_999)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(not PUBLISHED.is_dir(), reason="the LibriSpeech transcripts are not beside the checkout")
def test_a_published_score():
    matched = matched_transcripts(
        str(PUBLISHED / "test-clean.hyp.tsv.gz"), str(PUBLISHED / "test-clean.ref.tsv.gz"), None
    )
    errors = word_errors(matched.hypotheses, matched.references)
    assert (errors.total, errors.reference_length, round(errors.rate, 3)) == (1921, 52_576, 3.654)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Hello,  World! ", "hello world"),
        ("¿Qué?—«Sí»…no", "qué sí no"),
        ("STRASSE Straße İzmir ΟΔΟΣ οδος", "strasse strasse izmir οδοσ οδοσ"),
        ("Cafe\u0301’s", "café's"),
        ("‘Don’t,’ he said; the dogs' pʼyat", "don't he said the dogs p'yat"),
        ("well-known and/or yes,no", "well known and or yes no"),
        ("The U.S.A. at 5 p.m.", "the usa at 5 pm"),
        ("3.5, 1,000. 10:30 1/2 3-5", "3.5 1,000 10:30 1/2 3 5"),
        ("(-5) −5 .5 $.50 so ...5 - 5", "-5 -5 .5 $.50 so 5 5"),
        ("$5, 20% R&D C++ m²", "$5 20% r&d c++ m²"),
        ("नमस्ते, दुनिया।", "नमस्ते दुनिया"),
        ("น้ำ ที่นี่!", "น้ำ ที่นี่"),
        ("مَرْحَبًا، ٣٫٥؟\u200f", "مَرْحَبًا ٣٫٥"),
        ("می\u200cروم", "می\u200cروم"),
        ("他说：“你好。”「好」Tom、コーヒー", "他说你好好tomコーヒー"),
        ("안녕,세상", "안녕 세상"),
        ("col·lecció Ինչո՞ւ co\u00adop", "collecció ինչու coop"),
        ("?!", ""),
    ],
)
def test_normalizing(text, expected):
    assert normalize(text) == expected
    assert normalize(expected) == expected


def test_the_report():
    report = error_report(
        ["u1", "u2", "u3"], ["a dog sat", "fine", "好 oh no"], ["a cat sat down", "fine", "好 no"]
    )
    assert report.splitlines() == [
        "WER 42.86% (words 7, substitutions 1, deletions 1, insertions 1)",
        "Utterances with errors: 2 of 3",
        *("", "Most frequent substitutions", "      1  cat -> dog"),
        *("", "Most frequent deletions", "      1  down"),
        *("", "Most frequent insertions", "      1  oh"),
        "",
        "u1: WER 50.00% (words 4, substitutions 1, deletions 1, insertions 0)",
        "REF: a cat sat down",
        "HYP: a dog sat ****",
        "         S        D",
        "",
        "u3: WER 50.00% (words 2, substitutions 0, deletions 0, insertions 1)",
        "REF: 好 ** no",
        "HYP: 好 oh no",
        "         I",
    ]


def test_a_report_by_character_shows_spaces_and_marks():
    report = error_report(["u"], ["ที好xนab"], ["ที好好น้a b"], by_character=True)
    assert report.startswith("CER 33.33% (characters 9,")
    assert report.splitlines()[-3:] == ["REF: ท◌ี好好น◌้a␣b", "HYP: ท◌ี好 xน*a*b", "          S D D"]


def test_long_utterances_are_wrapped():
    words = [f"word{number}" for number in range(100)]
    lines = error_report(["u"], [" ".join(words[1:])], [" ".join(words)]).splitlines()
    assert max(map(cell_len, lines)) <= 105
    assert [word for line in lines if line.startswith("REF") for word in line.split()[1:]] == words
