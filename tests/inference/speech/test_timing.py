from dragoman.decoding.hypotheses import Span
from dragoman.inference.speech.timing import timed_words


def test_words_get_the_times_of_their_own_tokens():
    pieces = [b" ", b"h", b"\xc3", b"\xa9", b" yo", b"u,", "你好".encode(), "。".encode()]

    def text_of(tokens):
        return b"".join(pieces[token] for token in tokens).decode(errors="replace").strip()

    spans = [Span(2 * index, 2 * index + 1, 1 - index / 10) for index in range(8)]
    words = timed_words(range(8), spans, text_of, 0.5, 10, 17.2, 0)
    assert [tuple(word.fields().values()) for word in words] == [
        ("hé", 11, 13.5, 0.7),
        ("you,", 14, 15.5, 0.5),
        ("你", 16, 16.5, 0.4),
        ("好。", 16, 17.2, 0.3),
    ]
    assert [word.confidence for word in timed_words(range(6), None, text_of, 0.5, 0, 1, 0)] == [0, 0]
