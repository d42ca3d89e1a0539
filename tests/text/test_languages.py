import pytest

from dragoman.text.languages import compatible, language_of_file, primary, recognize, written_without_spaces


@pytest.mark.parametrize(
    ("name", "language"),
    [
        ("train.de", "de"),
        ("data.fr/train.DE.gz", "de"),
        ("train.no", "no"),
        ("news.de-en.en", "en"),
        ("train.de.tok.bpe.32000.txt", "de"),
        ("train.pt_br", "pt-BR"),
        ("dev.zho_Hans", "zh-Hans"),
        ("train.en-de", None),
        ("train.en-de.src", None),
        ("my.txt", None),
        ("/dev/fd/63", None),
    ],
)
def test_language_of_file(name, language):
    assert language_of_file(name) == language


def test_codes_and_names():
    assert [primary(code) for code in ("zh-Hans", "deu", "EN_us", "xx-YY")] == ["zh", "de", "en", "xx"]
    assert [recognize(name) for name in ("German", "English (US)", "notes", "")] == [
        "de",
        "en-US",
        None,
        None,
    ]
    assert compatible("en", "EN-us")
    assert not compatible("en-GB", "en-US")


def test_written_without_spaces():
    assert all(map(written_without_spaces, ["zh", "zh-TW", "jpn", "th"]))
    assert not any(map(written_without_spaces, [None, "", "de", "ko", "zh-Latn"]))
