"""Units, their tokens, stream files and latency: the parts of live text that need no model."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dragoman.text.units import UnitReader, growths, split_units
from dragoman.tokenizers import SentencePieceTokenizer, TokenizerPair, Vocabulary, unit_table

TEXTS = ["我们在北京用 iPhone拍了3张照片。", "A dog runs on the beach.", "น้ำใจดี", "これは本です。"]


@pytest.fixture(scope="module")
def subwords():
    return SentencePieceTokenizer.train(TEXTS * 20, 400)


@pytest.mark.parametrize(
    ("text", "units"),
    [
        (" A  dog,\truns. ", [" A", " dog,", " runs."]),
        ("用 iPhone拍3张。", ["用", " iPhone", "拍", "3", "张", "。"]),
        ("น้ำดี", ["น้", "ำ", "ดี"]),
        ("か\u3099は cafe\u0301", ["が", "は", " café"]),
        ("ein hun@@ d läuft", ["ein", " hun@@ d", " läuft"]),
        ("한국어 문장", ["한국어", " 문장"]),
    ],
)
def test_units_are_words_or_characters(text, units):
    assert split_units(text) == units


def test_a_word_waits_for_its_space_but_an_ideograph_does_not():
    reader = UnitReader()
    assert [reader.push(text) for text in ("A dog ru", "ns", " 我", "\n")] == [
        ["A", " dog"], [], [" runs", " 我"], ["\n"],
    ]  # fmt: skip


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.text("ab@ \n\r我。か\u3099\u0301ดี", max_size=4), max_size=8), st.booleans())
def test_units_do_not_depend_on_the_fragments(fragments, characters):
    reader = UnitReader(characters)
    units = [unit for fragment in fragments for unit in reader.push(fragment)] + reader.push("", last=True)
    assert units == UnitReader(characters).push("".join(fragments), last=True)


def test_text_with_no_space_is_held_in_bounded_memory():
    reader = UnitReader()
    assert "".join(reader.push("x" * 5500)) + reader.rest == "x" * 5500
    assert len(reader.rest) <= 1000


@pytest.mark.parametrize("text", TEXTS)
def test_training_and_streams_cut_a_source_into_the_same_tokens_and_units(subwords, text):
    pair, units = TokenizerPair(subwords, subwords, by_unit=True), split_units(text)
    pieces = [pair.encode_unit(unit, first=not index) for index, unit in enumerate(units)]
    (tokens,) = pair.encode_sources([text])
    assert tokens == [token for piece in pieces for token in piece]
    assert subwords.decode(tokens) == text
    numbers = [number for number, piece in enumerate([*pieces, [0]], 1) for _ in piece]
    assert unit_table(subwords).numbers(np.array([*tokens, subwords.eos_id])).tolist() == numbers


def test_a_target_piece_of_several_characters_counts_as_several_units(subwords):
    (tokens,) = subwords.encode(["我们在北京"])
    assert len(tokens) < 5
    assert unit_table(subwords).numbers(np.array([*tokens, subwords.eos_id]))[-1] == 6


def test_words_that_were_split_beforehand_end_with_their_last_piece():
    vocabulary = Vocabulary(["ein", "hun@@", "d", "我们"])
    table = unit_table(vocabulary)
    assert table.numbers(np.array([0, 1, 2, 3, vocabulary.eos_id])).tolist() == [1, 2, 2, 3, 4]
    assert [table.ends_unit(token) for token in range(3)] == [True, False, True]


def test_a_line_extends_the_one_before_or_begins_a_sentence():
    lines = ["A", "A dog ru ", "A dog runs", "A dog runs", "A cat", "", "A cat", "caf", "cafe", "café"]
    assert [tuple(each) for each in growths(lines)] == [
        (True, "A"), (False, " dog ru"), (False, "ns"), (False, ""), (True, "A cat"), (True, ""),
        (True, "A cat"), (True, "caf"), (False, "e"), (False, "\u0301"),
    ]  # fmt: skip


def test_the_spaces_in_a_stream_file_do_not_begin_a_sentence():
    assert [each.begins for each in growths(["A dog", "A\xa0dog  runs ", "A dog runs on"])] == [
        True,
        False,
        False,
    ]
