from dataclasses import replace

from dragoman import Transcript, Translation, Word
from dragoman.inference.speech.phrases import conversation, phrases, translated


def said(*parts, confidence=0.9):
    """Each part is a start and a text, whose words take 0.4 s each."""
    words = [
        Word(word, round(start + 0.4 * index, 3), round(start + 0.4 * (index + 1), 3), confidence)
        for start, text in parts
        for index, word in enumerate(text.split())
    ]
    return Transcript("a", " ".join(text for _, text in parts), tuple(words))


def test_overlapping_speakers_keep_their_phrases_whole():
    found = conversation([said((0, "we went there by train"), (5, "yes")), said((0.5, "did you really"))])
    assert found.text == "we went there by train did you really yes"
    assert "".join(word.speaker for word in found.words) == "111112221"
    assert "\n00:00:00.500 --> 00:00:01.700\n<v Speaker 2>did you really\n" in found.subtitles("vtt")
    assert "\n[1] we went there by\ntrain\n" in found.subtitles(
        line_width=20
    ) or "\n[1] we went there\nby train\n" in found.subtitles(line_width=20)


def test_what_the_other_microphone_picked_up_is_not_written_twice():
    near = said((0, "we went there by train"))
    far = said((0.04, "we want there by train"), (4, "did you"), confidence=0.6)
    assert conversation([far, near]).text == "we went there by train did you"
    assert [word.speaker for word in conversation([near, near]).words] == ["1"] * 5


def test_no_word_is_lost_where_the_microphones_cut_their_phrases_differently():
    one = said((0, "we went there by train. It took all day"), confidence=0.8)
    one = replace(
        one,
        text=one.text.replace(".", ""),
        words=tuple(replace(w, word=w.word.strip(".")) for w in one.words),
    )
    first, second = said((0, "we went there by train."), confidence=0.7), said((2, "It took all day"))
    other = replace(first, text=f"{first.text} {second.text}", words=first.words + second.words)
    assert conversation([one, other]).text == "we went there by train It took all day"


def test_a_quick_reply_is_not_taken_for_an_echo():
    near, far = (
        said((0, "we went there by train")),
        said((0, "we went there by train really"), confidence=0.6),
    )
    found = conversation([near, far], first_speaker=3)
    assert found.text == "we went there by train really"
    assert "".join(word.speaker for word in found.words) == "333334"


def test_endless_speech_is_cut_at_its_longest_pause():
    transcript = said((0, "a " * 39 + "b"), (16.3, "c " * 59 + "d"))
    assert [each.words[-1].word for each in phrases(transcript)] == ["b", "d"]
    assert "".join(each.text for each in phrases(transcript)) == transcript.text


def test_a_translation_is_shown_while_its_sentence_is_spoken():
    german = {"We went by train.": "Wir sind mit dem Zug gefahren.", "It was late.": "Er hatte Verspätung."}
    transcript = said((1, "We went"), (3, "by train."), (9, "It was late."))
    found = translated(transcript, lambda texts: [Translation(german[text], 0, False) for text in texts])
    assert found.text == " ".join(german.values()) == " ".join(word.word for word in found.words)
    assert [(found.words[first].start, found.words[last].end) for first, last in [(0, 5), (6, 8)]] == [
        (1, 3.8),
        (9, 10.2),
    ]
    assert not [word for word in found.words if 2 < word.start < 2.8]
