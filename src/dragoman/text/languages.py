"""Languages by code or name, in flags, file names and column names. langcodes has the tables."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from langcodes import Language, data_dicts

from dragoman.text.lines import uncompressed_name

Languages = tuple[str | None, str | None]  # a source and a target

_WITHDRAWN = {"bh", "in", "iw", "ji", "jw", "mo", "sh"}
_TWO_LETTERS = {code for code in data_dicts.LANGUAGE_ALPHA3 if len(code) == 2} - _WITHDRAWN
_CODES = {
    **{data_dicts.LANGUAGE_ALPHA3[code]: code for code in _TWO_LETTERS},
    **{alpha3: code for code, alpha3 in data_dicts.LANGUAGE_ALPHA3_BIBLIOGRAPHIC.items()},
    # What corpora and models write for these languages.
    **{"arb": "ar", "cmn": "zh", "jp": "ja", "pes": "fa", "swh": "sw", "zsm": "ms"},
    **{"pob": "pt-br", "zhs": "zh-hans", "zht": "zh-hant"},
}
# Models list a language under the code of its main variety, where users know the language's own.
_VARIETY_OF = {
    **{code: macro for code, macro in data_dicts.NORMALIZED_MACROLANGUAGES.items() if len(macro) == 2},
    **{"fil": "tl", "fuv": "ff", "nb": "no", "pbt": "ps", "quy": "qu"},
    **{"iw": "he", "jw": "jv", "ns": "nso"},  # older codes
    "tw": "tw",  # NLLB has Twi beside Akan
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
_SIDE_SUFFIXES = {"src", "source", "input", "in", "tgt", "trg", "target", "ref", "output", "out"}

# Nearly half of all three-letter strings are codes. These mean something else, unless a script follows them.
_OTHER_SUFFIXES = """
aac aif all aln alt amr ans ark asc ass aug avi bak bat big bin bio bmp bpe bwd cfg chr cpy css csv ctm cut
dec dev dic doc dot enc end gld ids inp lab lem lex llm log low lst map mix mkv mod mov mpg ner new nmt npy
nrm odt ogg old one org par phn png pos pot ppt prd pre rar raw res sav sbv scp seg sen seq set sgm smt spc
spm src srt ssa stm sub sym syn sys tab tag tex tgt tgz tif tkn tmp tok top trg trn trs tru tst tsv two
txt uni val wav wma wrd xls xml yml
"""
_OTHER_WORDS = """
abs act add age ago aid aim air amp and ann any api app apt are arm art ask asr ate att aud auf aus axe bad
bag bar bay bed bee beg bei bet bit bow box boy bus but buy cab can cap car cid cmt cnt col con cop cow crc
cry cup dad das day def del dem den der des did dif dig dim dir div dob doi dos dry due dur era err ext fan
far fat fax fit fly for fox frq fun gap gas gay geo gid god got gun gut gym had ham has hay her hid him hit
hot how hug hut ice iii ill int iso ist its jam jar jet job key kid kit kwd lan lap las law lay lbl led leg
len les let lid lie lip lng loc lon los lot mad man mat max may men met mic mid min mit mom mos mot mqm msg
mud mug nan nap nav nbr neg net nid nil nom non not now num ort owl pad pag pat pay per pic pid pie pig pin
pit pop pro pub put ran rat rem rod row rug run sad saw say sea sec see ser sha she shy sid sie sim sip sir
sit six ski sky snr sol son spk spl std str sum tan tap tax tea ten ter the tid tie tim tin tip toe ton too
toy tra try tts tub typ una uri url usa van var ver vid vol was wax way wer wet wie wig win won wow yes yet
zoo
"""
_NO_LANGUAGE = {"mis", "mul", "und", "zxx"}


@cache
def _names() -> dict[str, dict[str, str]]:
    """By a language's code, its name in each language. Loading them is slow, and most commands need none."""
    from language_data.name_data import CODE_TO_NAMES

    return {code: names for code, names in CODE_TO_NAMES.items() if re.fullmatch("[a-z]{2,3}", code)}


@cache
def _codes_by_name() -> dict[str, str]:
    """Only well-known languages go by name, since there are rare ones called Label, Male and Bench."""
    well_known = {code: names for code, names in _names().items() if _is_well_known(code)}
    own = {names[code]: code for code, names in well_known.items() if code in names}
    english = {names["en"]: code for code, names in well_known.items() if code not in _WITHDRAWN}
    return {"-".join(_words(name)): code for name, code in (own | english).items()} | _OTHER_NAMES


def _is_well_known(language: str) -> bool:
    return language in _TWO_LETTERS or len(_names().get(language, ())) > _WELL_KNOWN


def _words(text: str) -> list[str]:
    return re.split(r"[-_\s()]+", text.lower().strip(" \t()"))


def _parts(code: str) -> list[str]:
    """The language's shortest code, then the subtags, in lower case."""
    first, *subtags = words = _words(code)
    if len(first) > 3 or not first.isascii():
        if whole := _codes_by_name().get("-".join(words)):
            return [whole]
        first = _codes_by_name().get(first, first)
    return [*_words(_CODES.get(first, first)), *(_SCRIPT_NAMES.get(subtag, subtag) for subtag in subtags)]


def primary(code: str) -> str:
    """The language without script or region: `zh` for `zh-Hans`, `de` for `deu` or `German`."""
    return _parts(code)[0]


def standard(code: str) -> str:
    """The usual spelling of a tag, known or not: `en-US` for `EN_us`."""
    first, *subtags = _parts(code)
    return "-".join([first, *(tag.title() if len(tag) == 4 else tag.upper() for tag in subtags)])


def recognize(name: str) -> str | None:
    """The tag for a code or name, such as `pt_br`, `shp` or `English (US)`; None for any other text."""
    return _recognize(name, _OTHER_SUFFIXES + _OTHER_WORDS)


def _recognize(name: str, lookalikes: str) -> str | None:
    language, *subtags = _parts(name)
    scripts = [each for each in subtags if each.title() in data_dicts.ALL_SCRIPTS]
    regions = [each for each in subtags if re.fullmatch(r"[a-z]{2}|\d{3}", each)]
    if len(scripts) + len(regions) < len(subtags) or language in _NO_LANGUAGE | _WITHDRAWN:
        return None
    if not scripts:
        is_lookalike = _words(name)[0] in lookalikes.split()
        # `utt_id` is not a rare language as it is spoken in Indonesia.
        if is_lookalike or (regions and not _is_well_known(language)):
            return None
    return standard(name) if language in _TWO_LETTERS or language in _names() else None


def english_name(code: str) -> str:
    """`German` for `de`. What is no language's code or name goes by itself."""
    names = _names().get(primary(code)) or _names().get(broader(code), {})
    return names.get("en") or primary(code).title()


def described(*directions: Languages) -> str:
    return ", ".join(f"{source or 'unknown'} to {target or 'unknown'}" for source, target in directions)


def broader(code: str) -> str:
    """Like `primary`, but the main variety of a language counts as the language: `ne` for `npi_Deva`."""
    return _VARIETY_OF.get(primary(code), primary(code))


def same_language(one: str, other: str) -> bool:
    """Whether a model for one will do for the other: `nb` and `no`, but not `zh-TW` and `zh-Hans`."""
    return broader(one) == broader(other) and len({_stated_script(one), _stated_script(other)} - {None}) < 2


def differ(source: str | None, target: str | None) -> bool:
    """Whether both are known, and going from one to the other is translation."""
    return bool(source and target and broader(source) != broader(target))


def same_variety(one: str, other: str) -> bool:
    """Like `same_language`, but two varieties with codes of their own differ, as `quy` and `quz` do."""
    return same_language(one, other) and len({primary(one), primary(other)} - {broader(one)}) < 2


def nearest(asked: str, offered: Sequence[str]) -> str | None:
    """Of the offered tags for the same language, the one whose script and region are closest."""
    wanted = _language(asked)
    subtags = {_stated_script(asked), wanted.territory}

    def remoteness(tag: str) -> tuple[int, bool, int]:
        language = _language(tag)
        unshared = ({language.script, language.territory} ^ subtags) - {None}
        return wanted.distance(language), primary(tag) != primary(asked), len(unshared)

    return min((tag for tag in offered if same_language(asked, tag)), key=remoteness, default=None)


def _language(code: str) -> Language:
    subtags = standard(code).split("-")[1:]
    script = next((each for each in subtags if len(each) == 4), None)
    region = next((each for each in subtags if len(each) in (2, 3)), None)
    return Language.make(broader(code), script=script, territory=region)


def _stated_script(code: str) -> str | None:
    """The script in a tag, or one that its region gives away, as in `zh-TW`, `zh-CN` and `pa-PK`."""
    language = _language(code)
    if language.script or not language.territory:
        return language.script
    script, usual = language.maximize().script, Language.make(language.language).maximize().script
    return script if script != usual or language.language == "zh" else None


def compatible(one: str, other: str) -> bool:
    """Whether two tags can mean the same language: `en` and `en-US` can, `en-GB` and `en-US` cannot."""
    parts, other_parts = _parts(one), _parts(other)
    shorter, longer = sorted((set(parts), set(other_parts)), key=len)
    return parts[0] == other_parts[0] and shorter <= longer


def language_of_file(path: str | Path) -> str | None:
    """The language in a suffix, as in `train.de`, `train.de.gz` or `train.de.tok.txt`."""
    *earlier, last = [None, *map(language_of_suffix, _telling_suffixes(path))]
    # In `train.de.cln`, the last is more likely a step of preparation than a rare language.
    return None if last and any(earlier) and not _is_well_known(primary(last)) else last


def unknown_language_of_file(path: str | Path) -> str | None:
    """A last suffix that may be meant as a language, but is none that we know: `train.wixarika`."""
    last = "".join(_telling_suffixes(path)[-1:]).lower()
    return last if last.isalpha() and last not in _SIDE_SUFFIXES and not language_of_file(path) else None


def _telling_suffixes(path: str | Path) -> list[str]:
    suffixes = uncompressed_name(path).name.split(".")[1:]
    return [each for each in suffixes if each.lower() not in _PROCESSING_SUFFIXES and not each.isdigit()]


def language_of_suffix(suffix: str) -> str | None:
    first, _, second = suffix.replace("_", "-").partition("-")
    is_pair = second in _TWO_LETTERS and first != second and f"{first}-{second}" not in _REGIONS_LIKE_CODES
    return None if is_pair else _recognize(suffix, _OTHER_SUFFIXES)
