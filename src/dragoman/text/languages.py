"""Recognising languages by code or name, in file names and column names."""

from __future__ import annotations

import re
from pathlib import Path

from dragoman.text.lines import uncompressed_name

# A code, then the three-letter codes and the names that stand for it.
_ALIASES = """
af afr afrikaans; am amh amharic; ar ara arb arabic; az aze azerbaijani; be bel belarusian; bg bul bulgarian;
bn ben bengali; bo bod tibetan; br bre breton; bs bos bosnian; ca cat catalan; cs ces cze czech čeština;
cy cym welsh; da dan danish dansk; de deu ger german deutsch; dz dzo dzongkha; el ell gre greek;
en eng english; eo epo esperanto; es spa spanish español; et est estonian; eu eus basque;
fa fas pes persian farsi; fi fin finnish suomi; fr fra fre french français; ga gle irish; gl glg galician;
gu guj gujarati; ha hau hausa; he heb hebrew; hi hin hindi; hr hrv croatian; hu hun hungarian magyar;
hy hye armenian; id ind indonesian; ig ibo igbo; is isl icelandic; it ita italian italiano;
ja jpn jp japanese 日本語; jv jav javanese; ka kat georgian; kk kaz kazakh; km khm khmer; kn kan kannada;
ko kor korean 한국어; ku kur kurdish; ky kir kyrgyz; la lat latin; lo lao; lt lit lithuanian; lv lav latvian;
mg mlg malagasy; mi mri maori; mk mkd macedonian; ml mal malayalam; mn mon mongolian; mr mar marathi;
ms msa zsm malay; mt mlt maltese; my mya burmese; nb nob bokmål; ne nep nepali; nl nld dut dutch nederlands;
nn nno nynorsk; no nor norwegian norsk; or ori odia; pa pan punjabi; pl pol polish polski; ps pus pashto;
pt por portuguese português; ro ron rum romanian; ru rus russian русский; rw kin kinyarwanda; si sin sinhala;
sk slk slovak; sl slv slovenian slovene; sn sna shona; so som somali; sq sqi albanian; sr srp serbian;
sv swe swedish svenska; sw swa swh swahili; ta tam tamil; te tel telugu; tg tgk tajik; th tha thai;
ti tir tigrinya; tl tgl tagalog; tr tur turkish türkçe; ug uig uyghur; uk ukr ukrainian; ur urd urdu;
uz uzb uzbek; vi vie vietnamese; wo wol wolof; xh xho xhosa; yi yid yiddish; yo yor yoruba;
zh zho chi cmn chinese mandarin 中文; zu zul zulu; yue cantonese; fil filipino; ast asturian; ceb cebuano;
kab kabyle; ckb sorani; hsb; dsb; nds; gsw; wuu; lzh
"""
_OTHER_CODES = """
aa ab ae ak an as av ay ba bi bm ce ch co cr cu cv dv ee ff fj fo fy gd gn gv ho ht hz ia ie ii ik io iu kg ki
kj kl kr ks kv kw lb lg li ln lu mh na nd ng nr nv ny oc oj om os pi qu rm rn sa sc sd se sg sm ss st su tk tn
to ts tt tw ty ve vo wa za
"""
_CODES = {code: code for code in _OTHER_CODES.split()} | {
    alias: entry.split()[0] for entry in _ALIASES.split(";") for alias in entry.split()
}
_SUBTAG = re.compile(r"[a-z]{2}|\d{3}|latn|cyrl|arab|hans|hant|deva|jpan|hang|grek|hebr|thai|beng|ethi")
_SCRIPT_NAMES = {"simplified": "hans", "traditional": "hant"}
# `fr-ca` is Canadian French, but `en-de` is a pair of languages.
_REGIONS_LIKE_CODES = {"ar-sa", "de-ch", "es-ar", "fr-be", "fr-ca", "nl-be", "pt-br", "sv-se", "zh-tw"}
_PROCESSING_SUFFIXES = {"txt", "text", "tok", "detok", "bpe", "spm", "tc", "lc", "norm", "clean", "raw"}
_WITHOUT_SPACES = {"zh", "yue", "wuu", "lzh", "ja", "th", "lo", "km", "my", "bo", "dz"}


def _parts(code: str) -> list[str]:
    first, *subtags = re.split(r"[-_\s()]+", code.lower().strip(" \t()"))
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
    first, *subtags = _parts(name)
    return standard(name) if first in _CODES and all(map(_SUBTAG.fullmatch, subtags)) else None


def english_name(code: str) -> str:
    """`German` for `de`. A language that is not in the table goes by its code."""
    names = (alias for alias, known in _CODES.items() if known == primary(code) and len(alias) > 3)
    return next(names, primary(code)).title()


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
        is_pair = second in _CODES and first != second and f"{first}-{second}" not in _REGIONS_LIKE_CODES
        return None if is_pair else recognize(suffix)
    return None


def written_without_spaces(code: str | None) -> bool:
    """Whether the language is written with no spaces between words, as Chinese, Japanese and Thai are."""
    return code is not None and primary(code) in _WITHOUT_SPACES and "latn" not in _parts(code)
