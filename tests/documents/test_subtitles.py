import html
import re
from itertools import count, islice, pairwise
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from dragoman.documents.subtitles import pieces_of, srt, vtt
from dragoman.text.scripts import word_spans


class Word(NamedTuple):
    word: str
    start: float
    end: float
    speaker: str | None = None


class Cue(NamedTuple):
    start: int
    end: int
    lines: list[str]


def spoken(text, start=0.0, pace=0.3):
    words = text.split() if isinstance(text, str) else text
    return [Word(word, start + pace * n, start + pace * (n + 1)) for n, word in enumerate(words)]


def pieces(words, spaced=True):
    return pieces_of((" " if spaced else "").join(word.word for word in words), words)


def subtitled(text, pace):
    words = spoken([text[start:end] for start, end in word_spans(text)], pace=pace)
    return parsed(pieces_of(text, words))


def cues(words, spaced=True):
    return parsed(pieces(words, spaced))


def parsed(pieces):
    found = []
    for number, block in enumerate("".join(srt(pieces)).split("\n\n")[:-1], 1):
        label, times, *lines = block.split("\n")
        assert label == str(number)
        clocks = re.fullmatch(" --> ".join([r"(\d\d+):([0-5]\d):([0-5]\d),(\d{3})"] * 2), times).groups()
        start, end = (
            int(h) * 3_600_000 + int(m) * 60_000 + int(s + ms) for h, m, s, ms in (clocks[:4], clocks[4:])
        )
        found.append(Cue(start, end, lines))
    return found


def texts(words):
    return [" ".join(cue.lines) for cue in cues(words)]


def test_both_formats_with_hours_and_rounding():
    words = [Word("Hello", 0.1, 0.5), Word("again", 3599.9996, 3601.5004)]
    assert "".join(srt(pieces(words))) == (
        "1\n00:00:00,100 --> 00:00:01,100\nHello\n\n2\n01:00:00,000 --> 01:00:01,500\nagain\n\n"
    )
    assert "".join(vtt(pieces(words))) == (
        "WEBVTT\n\n00:00:00.100 --> 00:00:01.100\nHello\n\n01:00:00.000 --> 01:00:01.500\nagain\n\n"
    )


@pytest.mark.parametrize("words", [[], [Word(" \n", 0, 1)]])
def test_no_words_give_an_empty_file(words):
    assert ("".join(srt(pieces(words))), "".join(vtt(pieces(words)))) == ("", "WEBVTT\n\n")


def test_cues_end_at_pauses_and_after_sentences():
    assert texts(spoken("one two") + spoken("three", start=2)) == ["one two", "three"]
    assert texts(spoken("I went to see Dr. Smith. He was out.")) == [
        "I went to see Dr. Smith.",
        "He was out.",
    ]


def test_a_number_can_end_a_sentence():
    assert texts(spoken("He is now 23. She is not.")) == ["He is now 23.", "She is not."]


def test_a_sentence_too_brief_to_read_shares_a_cue():
    assert texts(spoken("No. He was out.")) == ["No. He was out."]


def test_a_long_sentence_is_cut_at_a_comma_or_else_evenly():
    first, second = (
        "When the rain had stopped at last,",
        "we walked down to the harbour and looked at the boats",
    )
    assert texts(spoken(f"{first} {second}")) == [first, second]
    assert [len(text.split()) for text in texts(spoken(["word"] * 18))] == [9, 9]


def test_two_lines_are_balanced():
    assert cues(spoken(["word"] * 10))[0].lines == ["word word word word word"] * 2


def test_wide_text_without_spaces():
    (cue,) = cues(spoken([*"好" * 15, "，", *"好" * 15], pace=0.2), spaced=False)
    assert cue.lines == ["好" * 15 + "，", "好" * 15]


def test_cues_come_before_the_words_run_out():
    endless = (Word("word", n / 3, (n + 1) / 3) for n in count())
    assert len(list(islice(srt(pieces_of("", endless)), 3))) == 3


@pytest.mark.parametrize("spaced", [True, False])
def test_text_cannot_become_markup(spaced):
    words = spoken(["<i>", "a\n\n2\r\u2028b\0", "--", ">", "-->", r"{\an8}", "&lt;"], pace=0.1)
    expected = (" " if spaced else "").join(["<i>", "a 2 b", "--", ">", "-->", r"{\an8}", "&lt;"])
    ((_, _, (line,)),) = cues(words, spaced)
    assert not re.search(r"<i>|-->|\{\\|\\a|&lt;", line)
    assert line.replace("\u2060", "") == expected
    _, _, _, line, _, _ = "".join(vtt(pieces(words, spaced))).split("\n")
    assert not re.search("[<>]", line)
    assert html.unescape(line) == expected


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["a", "Word", "end.", "so,", "好好", "!", "x" * 30]),
            st.sampled_from([0, 0, 0.1, 0.1, 0.5, -0.2, 2]),
            st.sampled_from([0, 0.2, 0.2, 0.6, 9]),
        ),
        max_size=60,
    )
)
def test_cues_keep_every_word_within_the_limits(steps):
    words, time = [], 0
    for text, gap, length in steps:
        words.append(Word(text, time + gap, time := time + gap + length))
    found = cues(words)
    assert [word for cue in found for word in " ".join(cue.lines).split()] == [word.word for word in words]
    assert all(0 < cue.end - cue.start <= 7000 and len(cue.lines) in (1, 2) for cue in found)
    assert all(cell_len(line) <= 42 for cue in found for line in cue.lines)
    assert all(cue.end <= following.start for cue, following in pairwise(found))


@pytest.mark.parametrize(
    "text", ["我住在New York，很好。", "我用 a pen 写", "東京から Los Angeles へ", "ไป New York กัน"]
)
def test_spaces_stand_where_the_text_has_them(text):
    assert [cue.lines for cue in subtitled(text, pace=0.1)] == [[text]]


@pytest.mark.parametrize(
    "phrase",
    ["วันนี้อากาศดีมากเราจึงไปเดินเล่น", "ຂ້ອຍມັກກິນເຂົ້າໜຽວ", "ខ្ញុំចូលចិត្តញ៉ាំបាយ", "ကျွန်တော်ကျောင်းသွားမယ်", "ང་བོད་པ་ཡིན་"],
)
def test_a_long_stretch_without_spaces_gives_ordinary_cues(phrase):
    found = subtitled(phrase * 12, pace=0.4)
    assert "".join(line for cue in found for line in cue.lines) == phrase * 12
    assert len(found) > 1
    assert all(cell_len(line) <= 42 for cue in found for line in cue.lines)


def test_live_text_is_spaced_across_its_updates():
    words = spoken(["在", "New", "York", "住"], pace=0.1)
    updates = [("在New", words[:2]), (" York", words[2:3]), ("住", words[3:])]
    assert parsed(piece for update in updates for piece in pieces_of(*update))[0].lines == ["在New York住"]
