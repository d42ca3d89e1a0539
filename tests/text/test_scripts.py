import pytest

from dragoman.text.scripts import mostly_unspaced, word_spans, written_without_spaces


def words(text):
    return [text[start:end] for start, end in word_spans(text)]


def test_written_without_spaces():
    assert all(map(written_without_spaces, ["zh", "zh-TW", "jpn", "th"]))
    assert not any(map(written_without_spaces, [None, "", "de", "ko", "zh-Latn"]))


def test_mostly_unspaced():
    assert all(map(mostly_unspaced, ["Tom喜欢小狗。", "私は犬が好きです。", "ฉันชอบสุนัข", "ང་བོད་པ་ཡིན།"]))
    assert not any(map(mostly_unspaced, ["", "42", "The sign 犬 means dog.", "나는 개를 좋아한다."]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" It's  here, now. ", ["It's", "here,", "now."]),
        ("我在New York。“好”", ["我", "在", "New", "York。“", "好”"]),
        ("「コーヒー」を", ["「コ", "ー", "ヒ", "ー」", "を"]),
        ("เราไปเดินเล่น (ใกล้บ้าน)😀ดีมาก", ["เรา", "ไป", "เดิน", "เล่น", "(ใกล้", "บ้าน)", "😀", "ดี", "มาก"]),
        ("ང་བོད་པ་ཡིན།", ["ང་", "བོད་", "པ་", "ཡིན།"]),
    ],
)
def test_word_spans(text, expected):
    assert words(text) == expected
