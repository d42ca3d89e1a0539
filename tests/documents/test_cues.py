import pytest
from document_helpers import read, saying, segments, translated

from dragoman import InputError


def srt(*texts, every=2):
    return "\n".join(
        f"{number}\n00:00:{number * every:02},000 --> 00:00:{number * every + 1:02},500\n{text}\n"
        for number, text in enumerate(texts, 1)
    )


@pytest.mark.parametrize(
    ("cues", "expected"),
    [
        (
            ["A man rides\na bicycle", "down the street.", "He falls."],
            ["A man rides¦ a bicycle¦ down the street.", "He falls."],
        ),
        (["<i>A man rides</i>", "<i>a bicycle.</i>"], ["A man rides¦ a bicycle."]),
        (["{\\an8}A <b>red</b> car."], ["A ⟦red⟧ car."]),
        (["- Who\n- Nobody"], ["Who", "Nobody"]),
        (["JOHN: Run\n[door slams]", "♪ la la ♪"], ["Run", "[door slams]", "la la"]),
        (["We met Mr.", "Okafor there."], ["We met Mr.¦ Okafor there."]),
        (["Chapter one", "The dog saw the cat."], ["Chapter one", "The dog saw the cat."]),
        (["42"], []),
    ],
)
def test_a_sentence_is_a_segment(cues, expected):
    assert segments(srt(*cues), "srt") == expected


def test_a_pause_or_many_words_end_a_segment():
    assert segments(srt("a man", "a dog", every=10), "srt") == ["a man", "a dog"]
    assert len(segments(srt(*["so we went on again"] * 12), "srt")) == 4


def test_words_move_between_cues_and_none_is_left_empty():
    source = srt("<i>He has\nbought</i>", "a car.")
    assert translated(source, "srt", saying("Er hat{0} ein Auto {1} gekauft.")) == srt(
        "<i>Er hat\nein Auto</i>", "gekauft."
    )
    assert translated(source, "srt", saying("Gekauft.{0}{1}")) == srt("<i>Gekauft.</i>", "…")


def test_a_translation_cannot_become_markup():
    assert translated(srt("a"), "srt", saying("<b> -->\n\nb")) == srt("<\u2060b> --\u2060> b")
    assert translated("WEBVTT\n\n0:01.0 --> 0:02.0\na &amp; b", "vtt", lambda text: text + "<").endswith(
        "a &amp; b&lt;"
    )


def test_vtt_keeps_all_but_its_words():
    source = (
        "WEBVTT - a title\nKind: captions\n\nSTYLE\n::cue {{ color: red }}\n\nNOTE a note\nof two lines\n\n"
        "intro\n00:01.000 --> 00:02.000 align:start\n<v Ann>{}</v>\n<v Bob>{} <00:01.500>{}</v>\n"
    )
    assert translated(source.format("a", "b", "c"), "vtt") == source.format("A", "B", "C")


@pytest.mark.parametrize(
    ("source", "format", "message"),
    [
        (srt("a", "b").replace("04,000 -->", "04,000 ->"), "srt", "file:6: .* is not a cue's start --> end"),
        (srt("a") + "\n2\nb\n", "srt", "file:5: '2' is in no cue"),
        ("Just prose.\n", "srt", "file:1: .* is in no cue"),
        (srt("a"), "vtt", "file:1: a WebVTT file begins with WEBVTT"),
    ],
)
def test_a_malformed_file_is_refused(source, format, message):
    with pytest.raises(InputError, match=message):
        read(source, format)
