"""The parts of a text that a translation must keep: placeholders, addresses, tags, codes and numbers."""

import re
from collections.abc import Iterable, Iterator

import regex

from dragoman.text.languages import primary
from dragoman.text.marks import MARK

_ATTRIBUTES = r"""(?: \s++[\w:.-]++ = (?:"[^"]*+"|'[^']*+'|[^\s<>]++) [^<>]{0,1000} )?"""
EMOJI = r"""(?: (?: \p{Emoji_Presentation} | \p{Extended_Pictographic}\ufe0f | [\d#*]\ufe0f?\u20e3
                  | (?![©®™‼⁉])\p{Extended_Pictographic} ) [\u200d\ufe0f\U000e0020-\U000e007f]*+ )++"""
_PRINTF = r"[-+#0']{0,3} (?:\d+|\*)? (?:\.(?:\d+|\*))? (?:hh?|ll?|[zjtL])? [sdifgGeExXocuprmn@]"
# Three deep, for a placeholder in a branch of a plural.
_BRACES = r"\{ (?: [^{}]++ | \{ (?: [^{}]++ | \{ [^{}]*+ \} )*+ \} )*+ \}"
# Each is kept character for character. The groups tell the tags, and what lies between words.
_EXACT = regex.compile(
    rf"""{MARK.pattern}
    | (?i: <(?P<code>code|codeph|kbd|pre|samp|tt|var)\b[^<>]*+> .{{0,1000}}? </(?P=code)>
         | <(?P<kept>\w++)\s[^<>]{{0,300}}?(?:translate=["']?no\b|\bnotranslate\b)[^<>]*+>
           .{{0,1000}}? </(?P=kept)> )
    | (?P<gap> <br\s?/?> | <!--.{{0,1000}}?--> | (?:\\[nrt])++ | \t++ | \{{\\[^{{}}]{{1,100}}\}} )
    | <(?P<close>/)?(?P<tag>[A-Za-z][\w:-]*+|\d{{1,2}}) {_ATTRIBUTES} \s*+/?>
    | \[(?P<close>/)?(?P<tag>[bius]|url|color|size|quote)(?:=[^\]\s]*+)?\]
    | `[^`]{{1,300}}` | <[%?] .{{0,300}}? [%?]> | \[\[ [^\[\]]{{1,100}} \]\] | \[ [A-Z][A-Z\d_]++ \](?!\()
    | (?i: (?<![a-z\d]) (?:[a-z][a-z\d+]{{1,15}}://|www\.|mailto:) )
      (?: [^\s<>"()\[\]\p{{Han}}\p{{Co}}\ufdd0-\ufdef\u3000-\u30ff\uff00-\uffef] | \([^\s()]*+\) )+
      (?<![.,;:!?'’”»*])
    | (?<![\p{{LC}}\d._%+-]) [\p{{LC}}\d._%+-]++ @ [\p{{LC}}\d-]++ (?:\.[\p{{LC}}\d-]++)++
    | (?<![\w/\\.-]) (?: (?:[A-Za-z]:|\\)\\ (?:[\w.()-]++(?:\ [\w.()-]++){{0,3}}\\)*+
                       | (?:~|\.\.?)/ | /(?=[\w.-]++/)
                       | [\w.-]++ (?=\\[^\Wnrt]|\\[a-z]++\\[a-z]) ) [\w./\\-]* (?<=[\w/\\])
    | [$\#%]? {_BRACES}
    | (?<!\d) %(?: [A-Z_]{{2,}}+% | (?:\d+\$|\([^()]{{1,50}}\)|<\w++>)?{_PRINTF} | \d{{1,2}}(?!\d) )
    | %[sd](?!\w) | %%
    | (?<![A-Za-z\d]) \$(?: [A-Za-z_][A-Za-z\d_]*+ \$? | \(\w++\) )
    | (?<![\w@#:]) (?: [@#][A-Za-z_][\p{{LC}}\d_]*+\#? | :[a-z][a-z\d_]++:? )
    | &(?!apos;|quot;) (?:[A-Za-z]{{2,10}}|\#\d{{1,7}}|\#x\p{{AHex}}{{1,6}});
    | {EMOJI} | [\p{{Co}}\ufdd0-\ufdef]++""",
    regex.VERBOSE | regex.DOTALL,
)
_MAY_HOLD_AN_EXACT = re.compile(
    r"[\t<\[`:@/\\{%$#&\u20e3\u2190-\u2bff\ue000-\ufe0f\U0001f000-\U0010ffff]|www\.", re.I
)
# A program fills these in the order in which they stand.
UNNUMBERED = regex.compile(rf"%{_PRINTF} | \{{ (?:[:!][^{{}}]*)? \}}", regex.VERBOSE)
# Indentation, and the marks of a list, a heading or a quotation. "12. Juli" opens with an ordinal.
LEAD = regex.compile(
    r"""\s*+ (?: (?: [-–—*+•◦▪‣·>]{1,3} | \#{1,6} | \[[ xX]\] | \(?(?:\d{1,3}|[a-z]|[ivx]{2,4})\)
                   | (?P<ordinal>\d{1,2}\.) | (?:\d{1,3}\.){1,4} | [a-z]\. | [IVX]{1,4}\. ) \s++ ){0,4}""",
    regex.VERBOSE,
)

_NUMBER = r"\d++(?:[.,:]\d++|(?<=(?<!\d)\d{1,3})['’\u00a0\u202f]\d{3}(?!\d))*+"
_CODE_PART = r"(?:[A-Z\d]++(?![a-z])|[A-Za-z]*(?:[a-z][A-Z]|[A-Za-z]\d)[A-Za-z\d]*+)"
_CODE_OR_NUMBER = regex.compile(
    rf"""(?<![\p{{Latin}}\d_]) (?P<code>
        --[a-z][a-z\d-]++
      | [A-Za-z\d][A-Za-z\d-]{{1,60}}+ (?:[._][A-Za-z\d_-]++){{0,8}}? \.[a-z][a-z\d]{{1,3}}   # a file or host
        (?:/[\w./-]*[\w/])?
      | [A-Za-z\d]*+ (?:_++[A-Za-z\d]++)++ _*+
      | (?:[12]?\d\d?\.){{3}} (?!000)[12]?\d\d? (?!\.\d)                                # an IP address
      | (?!\d{{1,3}}(?:\.\d{{3}})++(?!\.?\d)) \d++ (?:\.\d++){{2,}}+                     # a version
      | {_CODE_PART} (?:(?:-|\.(?=\d)){_CODE_PART})*+
        (?<=(?:\d|-|[a-z][A-Z])[A-Za-z]*) (?<=[A-Za-z][\d.-]*)
    ) (?![\p{{Latin}}\d]) | {_NUMBER} \p{{Latin}}{{0,5}}+""",
    regex.VERBOSE,
)
_SIGN = regex.compile(r"(?r)(?<![\w.-])[-+.]\p{Sc}?|\p{Sc}")
_UNIT = regex.compile(r"(?:[-–/]\d++)*+(?: ?[%‰°\p{Sc}])?")
_MAY_HOLD_A_CODE = re.compile(r"[\d_]|[a-z][A-Z]|[A-Z]-[A-Z]|--|\.[a-z]")
_DECIMAL_COMMA = (
    "af az be bg bs ca cs da de el eo es et eu fi fo fr gl hr hu hy id is it ka kk lt lv mk nb nl nn no pl "
    "pt ro ru sk sl sq sr sv tr uk uz vi"
)
_DECIMAL_POINT = "bn cy en ga gu he hi ja km kn ko ml mr ms mt my ne pa si sw ta te th tl ur zh"
_THOUSANDS = dict.fromkeys(_DECIMAL_COMMA.split(), ".") | dict.fromkeys(_DECIMAL_POINT.split(), ",")


def exact_spans(text: str) -> Iterable[regex.Match[str]]:
    return _EXACT.finditer(text) if _MAY_HOLD_AN_EXACT.search(text) else ()


def codes_and_numbers(text: str) -> Iterator[tuple[int, int, bool]]:
    """Where each starts and stops, and whether it is a code, such as XR-2000, iPhone or photo.jpg."""
    for found in _CODE_OR_NUMBER.finditer(text) if _MAY_HOLD_A_CODE.search(text) else ():
        yield found.start(), found.end(), bool(found["code"])


def with_unit(text: str, start: int, stop: int) -> tuple[int, int]:
    """A number's place, with any sign or currency, and the rest of a date, range or fraction."""
    before, after = _SIGN.match(text, 0, start), _UNIT.match(text, stop)
    return before.start() if before else start, after.end() if after else stop


def number_pattern(number: str, following: str = "") -> str:
    """For the same value with any separators, in a text with `ascii_digits`."""
    parts = re.split(r"\D(?!\d{3}(?!\d))", ascii_digits(number))
    digits = list(filter(None, (re.sub(r"\D", "", part) for part in parts)))
    groups = [re.sub(r"\B(?=(\d{3}){1,5}$)", "[.,'’ \u00a0\u202f٬]?", each) for each in digits]
    if re.match(r"\d\d?(:\d\d\b|\S{0,3} ?[ap]\.?m\b)", number + following, re.IGNORECASE):
        # The other language may have the other clock.
        groups[0] = f"(?:{int(digits[0])}|{(int(digits[0]) + 12) % 24})"
    return rf"(?<!\d)0?{'[.,:h٫] ?'.join(groups)}(?!\d|[.,]\d{{3}}(?!\d))"


def ascii_digits(text: str) -> str:
    return text if text.isascii() else re.sub(r"\d", lambda digit: str(int(digit[0])), text)


def localised(text: str, source_lang: str | None, target_lang: str | None) -> str:
    """With the target's separator of thousands. Copied into German, 3,400 would be three and a bit."""
    ours, theirs = (_THOUSANDS.get(primary(each or "")) for each in (source_lang, target_lang))
    if not (ours and theirs) or ours == theirs:
        return text
    grouped = rf"(?<![\w.,])[1-9]\d{{0,2}}([{ours}]\d{{3}})+([{theirs}]\d+)?(?![.,]?\d)"
    return re.sub(grouped, lambda number: number[0].translate(str.maketrans(".,", ",.")), text)


def repetition(text: str) -> str | None:
    """A stretch that stands three times or more in a row, as when a model loops."""
    loops = re.finditer(r"(.{4,80}?)\1{2,}|(.{1,3}?)\2{5,}", f" {text} ")
    loop = next((each for each in loops if any(map(str.isalpha, each[0]))), None)
    return loop and loop.string[loop.string.rfind(" ", 0, loop.start() + 1) : loop.end()].strip()[-200:]
