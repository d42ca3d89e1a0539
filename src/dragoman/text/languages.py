"""Languages by code or name, in flags, file names and column names. langcodes has the tables."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

from langcodes.data_dicts import ALL_SCRIPTS, LANGUAGE_ALPHA3, LANGUAGE_ALPHA3_BIBLIOGRAPHIC

from dragoman.text.lines import uncompressed_name

_WITHDRAWN = {"bh", "in", "iw", "ji", "jw", "mo", "sh"}
_TWO_LETTERS = {code for code in LANGUAGE_ALPHA3 if len(code) == 2} - _WITHDRAWN
_CODES = {
    **{LANGUAGE_ALPHA3[code]: code for code in _TWO_LETTERS},
    **{alpha3: code for code, alpha3 in LANGUAGE_ALPHA3_BIBLIOGRAPHIC.items()},
    # What corpora and models write for these languages.
    **{"arb": "ar", "cmn": "zh", "jp": "ja", "pes": "fa", "swh": "sw", "zsm": "ms"},
}
_OTHER_NAMES = {
    **{"bengali": "bn", "bokmål": "nb", "farsi": "fa", "mandarin": "zh", "maori": "mi"},
    **{"nynorsk": "nn", "slovene": "sl", "sorani": "ckb"},
}
_SCRIPT_NAMES = {"simplified": "hans", "traditional": "hant"}
# A language is well known if CLDR has its name in more languages than this. About 600 are.
_WELL_KNOWN = 20
# `fr-ca` is Canadian French, but `en-de` is a pair of languages.
_REGIONS_LIKE_CODES = {"ar-sa", "de-ch", "es-ar", "fr-be", "fr-ca", "nl-be", "pt-br", "sv-se", "zh-tw"}
_PROCESSING_SUFFIXES = {"txt", "text", "tok", "detok", "bpe", "spm", "tc", "lc", "norm", "clean", "raw"}


@cache
def _names() -> dict[str, dict[str, str]]:
    """By a language's code, its name in each language. Loading them is slow, and most commands need none."""
    from language_data.name_data import CODE_TO_NAMES

    return {code: names for code, names in CODE_TO_NAMES.items() if re.fullmatch("[a-z]{2,3}", code)}


@cache
def _codes_by_name() -> dict[str, str]:
    """Only well-known languages go by name, since there are rare ones called Label, Male and Bench."""
    well_known = {code: names for code, names in _names().items() if len(names) > _WELL_KNOWN}
    own = {names[code]: code for code, names in well_known.items() if code in names}
    english = {names["en"]: code for code, names in well_known.items() if code not in _WITHDRAWN}
    return {"-".join(_words(name)): code for name, code in (own | english).items()} | _OTHER_NAMES


def _words(text: str) -> list[str]:
    return re.split(r"[-_\s()]+", text.lower().strip(" \t()"))


def _parts(code: str) -> list[str]:
    """The language's shortest code, then the subtags, in lower case."""
    first, *subtags = words = _words(code)
    if len(first) > 3 or not first.isascii():
        if whole := _codes_by_name().get("-".join(words)):
            return [whole]
        first = _codes_by_name().get(first, first)
    return [_CODES.get(first, first), *(_SCRIPT_NAMES.get(subtag, subtag) for subtag in subtags)]


def primary(code: str) -> str:
    """The language without script or region: `zh` for `zh-Hans`, `de` for `deu` or `German`."""
    return _parts(code)[0]


def standard(code: str) -> str:
    """The usual spelling of a tag, known or not: `en-US` for `EN_us`."""
    first, *subtags = _parts(code)
    return "-".join([first, *(tag.title() if len(tag) == 4 else tag.upper() for tag in subtags)])


def recognize(name: str) -> str | None:
    """The tag for a known code or name, such as `pt_br` or `English (US)`; None for any other text."""
    language, *subtags = _parts(name)
    if not all(re.fullmatch(r"[a-z]{2}|\d{3}", each) or each.title() in ALL_SCRIPTS for each in subtags):
        return None
    return (
        standard(name) if language in _TWO_LETTERS or len(_names().get(language, ())) > _WELL_KNOWN else None
    )


def english_name(code: str) -> str:
    """`German` for `de`. What is no language's code or name goes by itself."""
    language = primary(code)
    return _names().get(language, {}).get("en") or language.title()


def compatible(one: str, other: str) -> bool:
    """Whether two tags can mean the same language: `en` and `en-US` can, `en-GB` and `en-US` cannot."""
    parts, other_parts = _parts(one), _parts(other)
    shorter, longer = sorted((set(parts), set(other_parts)), key=len)
    return parts[0] == other_parts[0] and shorter <= longer


def language_of_file(path: str | Path) -> str | None:
    """The language in a suffix, as in `train.de`, `train.de.gz` or `train.de.tok.txt`."""
    for suffix in reversed(uncompressed_name(path).name.split(".")[1:]):
        if suffix.lower() in _PROCESSING_SUFFIXES or suffix.isdigit():
            continue
        first, _, second = suffix.replace("_", "-").partition("-")
        is_pair = recognize(second) and first != second and f"{first}-{second}" not in _REGIONS_LIKE_CODES
        return None if is_pair else recognize(suffix)
    return None


def written_without_spaces(code: str | None) -> bool:
    """Whether the language is written with no spaces between words, as Chinese, Japanese and Thai are."""
    return (
        code is not None
        and primary(code) in {"zh", "yue", "wuu", "lzh", "ja", "th", "lo", "km", "my", "bo", "dz"}
        and "latn" not in _parts(code)
    )
