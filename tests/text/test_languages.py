import pytest

from dragoman.text.languages import (
    compatible,
    english_name,
    language_of_file,
    primary,
    recognize,
    same_language,
)

OTHER_SUFFIXES = "tsv csv tmx xml srt src tgt trg bpe spm ref hyp dev tst in out log und"
HEADER_WORDS = "url row key age num idx tag run the and utt_id doc_id label male germane"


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
        ("train.shp", "shp"),
        ("train.es-bzd.BZD.gz", "bzd"),
        ("train.quy.tok.txt", "quy"),
        ("train.aym", "ay"),
        ("train.run", "rn"),
        ("train.tl", "tl"),
        ("train.tar", "tar"),
        ("train.tab_Cyrl", "tab-Cyrl"),
        ("train.pob", "pt-BR"),
        ("train.es-shp", None),
        ("train.shp-es", None),
        ("train.de.prp", None),
        ("train", None),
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


@pytest.mark.parametrize("suffix", OTHER_SUFFIXES.split())
def test_formats_and_roles_are_no_languages(suffix):
    assert language_of_file(f"train.{suffix}") is None
    assert recognize(suffix) is None


def test_any_iso_code_can_head_a_column():
    codes = ["shp", "bzd", "cni", "hch", "nah", "fon", "kab", "yue", "fil"]
    assert list(map(recognize, codes)) == codes
    names = ["grn", "que", "min_Latn", "Haitian Creole", "Deutsch", "中文", "Farsi", "Chinese (Traditional)"]
    assert list(map(recognize, names)) == ["gn", "qu", "min-Latn", "ht", "de", "zh", "fa", "zh-Hant"]


@pytest.mark.parametrize("word", HEADER_WORDS.split())
def test_ordinary_words_are_no_languages(word):
    assert recognize(word) is None


def test_names():
    codes = ["lo", "fo", "ace_Latn", "prs_Arab", "shp", "tl", "ns", "de-AT", "elvish"]
    assert list(map(english_name, codes)) == [
        *(
            "Lao",
            "Faroese",
            "Acehnese",
            "Dari",
            "Shipibo-Conibo",
            "Tagalog",
            "Northern Sotho",
            "German",
            "Elvish",
        ),
    ]


def test_same_language():
    same = (
        "nb:no npi_Deva:ne pt-BR:pob zh-TW:zh-Hant zh-TW:zh ko-KR:kor_Hang fil:tl Elvish:elvish en-GB:en-US"
    )
    different = "nb:nn zh-TW:zh-Hans zh-CN:zho_Hant sr-Latn:srp_Cyrl zh:yue ar:arz tw:ak shp:bzd"
    assert all(same_language(*pair.split(":")) for pair in same.split())
    assert not any(same_language(*pair.split(":")) for pair in different.split())
