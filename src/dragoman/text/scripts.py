"""Scripts that put no spaces between words, and what stands for a word in them."""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import regex
from icu4py.breakers import LineBreaker

from dragoman.text.languages import primary, standard

# For character classes of `regex`. Stored streaming models read units made of these, so they stay.
HAN = r"\p{Han}"
KANA = r"\p{Hiragana}\p{Katakana}\u30fc"
ABUGIDAS = r"\p{Thai}\p{Lao}\p{Myanmar}\p{Khmer}\p{Tibetan}"
WIDE_PUNCTUATION = r"\u3001-\u303f\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65"

_LANGUAGES = {"zh", "yue", "wuu", "lzh", "ja", "th", "lo", "km", "my", "bo", "dz"}
_UNSPACED = regex.compile(rf"(?V1)[{HAN}{WIDE_PUNCTUATION}[[{KANA}{ABUGIDAS}]--\p{{M}}]]")
_UNSPACED_LETTER = regex.compile(rf"[{HAN}{KANA}{ABUGIDAS}]")
# Less than half, since one ideograph says as much as several Latin letters.
_UNSPACED_SHARE = 0.3
_ABUGIDA = regex.compile(f"[{ABUGIDAS}]")
_WORD = regex.compile(rf"[^\w\s]*+[{HAN}{KANA}]\p{{M}}*[^\w\s]*|[^\s{HAN}{KANA}]+")


def written_without_spaces(language: str | None) -> bool:
    """Whether the language is written with no spaces between words, as Chinese, Japanese and Thai are."""
    return language is not None and primary(language) in _LANGUAGES and "Latn" not in standard(language)


def has_unspaced_script(text: str) -> bool:
    return _UNSPACED.search(text) is not None


def mostly_unspaced(text: str) -> bool:
    """Whether spaces cannot be trusted to part the words of this text."""
    return len(_UNSPACED_LETTER.findall(text)) > _UNSPACED_SHARE * sum(map(str.isalpha, text))


def word_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where each word starts and ends, with its punctuation.

    A Chinese or Japanese character is one. ICU's dictionaries find those of Thai, Lao, Khmer and Burmese.
    """
    for match in _WORD.finditer(text):
        words = LineBreaker(match[0], "th") if _ABUGIDA.search(match[0]) else [match[0]]
        yield from pairwise(accumulate(map(len, words), initial=match.start()))
