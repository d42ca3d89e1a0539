"""Takes out of a line what no model should see. Each exact span becomes one private character."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import regex

from dragoman import limits
from dragoman.errors import InputError
from dragoman.inference.translation.tags import Tag
from dragoman.text.marks import MARK, Mark
from dragoman.text.scripts import ABUGIDAS, HAN, KANA
from dragoman.text.spans import EMOJI, UNNUMBERED, exact_spans

# Those in a row are one span to the model.
MASKS = re.compile(r"[\U000f0000-\U000ffffd](?:\s*[\U000f0000-\U000ffffd])*")
# No sentence goes on past this, which stands where a block's tag did.
BREAK = "\u2029"
_BLOCK = re.compile(r"\t|</?(p|div|[uod]l|li|d[td]|t[dhr]|h[1-6]|table|title|option)\b", re.IGNORECASE)
_FORMULA = re.compile(r"\S{1,2}|[\W\d]{1,20}")
_FORMULA_START = re.compile(r"[$€£]?[\w.,]*\d$|\b[^\W\d]{1,2}$")
_FORMULA_END = re.compile(r"\d\w*|[A-Z]\w?\b")
_LONGEST_FORMULA, _MOST_TAGS_IN_A_FORMULA = 30, 8
_FIRST_MASK = 0xF0000
_LETTER = re.compile(r"[^\W\d_]")
_LEADING_EMOJI = regex.compile(rf"(?:{EMOJI}\s*+)*+", regex.VERBOSE)
_TRAILING_EMOJI = regex.compile(rf"(?<=\S)(?:\s*+{EMOJI}){{1,50}}+$", regex.VERBOSE)
_PRIVATE = regex.compile(rf"{MARK.pattern}|\p{{Co}}")
_SPELLED_TOGETHER = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--[{HAN}{KANA}{ABUGIDAS}]]+|\X")
# What a model that lacks these can read in their place.
_PLAINER = str.maketrans(
    dict.fromkeys("‘’‚ʼ", "'")
    | dict.fromkeys("“”„«»", '"')
    | dict.fromkeys("‐‑–—−", "-")
    | dict.fromkeys("\u00ad\u200b\u200e\u200f\u2060\ufeff", "")
    | {"…": "..."}
)


# Gives the characters of a text that the model cannot read.
Unknown = Callable[[str], set[str]]


class _Span(NamedTuple):
    start: int
    stop: int
    name: str = ""  # of a tag that may have a partner
    closes: bool = False
    is_gap: bool = False  # if it has none


@dataclass
class Masked:
    """A line is its `lead`, its `text` with `tags` and masks, and its `trail`."""

    lead: str = ""
    text: str = ""
    trail: str = ""
    tags: list[Tag] = field(default_factory=list)
    spans: dict[int, str] = field(default_factory=dict)  # by the mask's code point
    unspellable: set[str] = field(default_factory=set)  # masks

    def mask(self, span: str) -> str:
        if len(self.spans) >= limits.SPANS_IN_A_LINE:
            raise InputError(f"a line has more than the limit of {limits.SPANS_IN_A_LINE:,} protected spans")
        self.spans[code := _FIRST_MASK + len(self.spans)] = span
        return chr(code)

    def unmasked(self, text: str) -> str:
        return text.translate(self.spans) if self.spans else text

    @property
    def unread(self) -> str:
        """What the model cannot spell."""
        return " ".join(self.unmasked(each) for each in self.text if each in self.unspellable)

    def readable(self, text: str) -> str:
        """For a message, in which a document's marks mean nothing."""
        return MARK.sub("<…>", self.unmasked(text))

    def is_unnumbered(self, text: str) -> bool:
        return any(UNNUMBERED.fullmatch(self.unmasked(each)) for each in text)

    def add(self, text: str, unknown: Unknown | None) -> None:
        """With no `unknown`, only a document's marks are taken out."""
        found = _fused(list(map(_span, exact_spans(text) if unknown else _PRIVATE.finditer(text))), text)
        partners, opened, done = _partners(found), [self.tags], 0
        closing, is_in_a_row = set(partners.values()), False
        for index, span in enumerate(found):
            self._add_words(text[done : span.start], unknown)
            raw, end, is_close_by = text[span.start : span.stop], len(self.text.rstrip()), done == span.start
            done, following = span.stop, text[span.stop : span.stop + 1]
            if index in partners:
                # Items in a row, as of a menu, are not one word.
                is_in_a_row = is_close_by and (is_in_a_row or index - 1 in closing)
                parts = is_in_a_row and following.isupper()
                self.text += BREAK if _BLOCK.match(raw) else " " * (parts and end == len(self.text))
                last = found[partners[index]]
                opened[-1].append(tag := Tag(len(self.text), 0, raw, text[last.start : last.stop]))
                opened.append(tag.inside)
            elif index in closing:
                tag = opened[-2][-1]
                tag.start = len(self.text) - len(self.text[tag.start :].lstrip())
                tag.stop = max(tag.start, end)
                self.text += BREAK * bool(_BLOCK.match(raw))
                opened.pop()
            elif span.is_gap:
                # A line break parts words, where a comment or a style need not.
                is_space = raw.startswith(("<br", "\\", "\t")) and end == len(self.text) and following != " "
                opened[-1].append(Tag(end, end, raw, is_space=is_space))
                self.text += BREAK if _BLOCK.match(raw) else " " * (is_space and end > 0)
            else:
                self.text += self.mask(raw)
        self._add_words(text[done:], unknown)

    def _add_words(self, text: str, unknown: Unknown | None) -> None:
        if self.text.endswith(" "):
            text = text.lstrip()
        if unknown and (lacking := unknown(text)):
            plainer = {ord(each): " " if each.isspace() else each.translate(_PLAINER) for each in lacking}
            lacking = unknown(text := text.translate(plainer))

            def masked(word: regex.Match[str]) -> str:
                if lacking.isdisjoint(word[0]):
                    return word[0]
                self.unspellable.add(mask := self.mask(word[0]))
                return mask

            text = _SPELLED_TOGETHER.sub(masked, text)
        self.text += text


def masked_line(line: str, unknown: Unknown | None, lead: int) -> Masked:
    """`lead` is the length of the indentation and list marks. Emoji at either end are set apart too."""
    end = len(line)
    if unknown and not line.isascii():
        lead = _LEADING_EMOJI.match(line, lead).end()
        end = trailing.start() if (trailing := _TRAILING_EMOJI.search(line, lead)) else end
    masked = Masked(line[:lead], trail=line[end:])
    masked.add(unicodedata.normalize("NFC", line[lead:end]), unknown)
    return masked


def has_words(masked: str) -> bool:
    return _LETTER.search(masked) is not None


def _span(found: regex.Match[str]) -> _Span:
    if found[1]:
        name = f"#{found[2]}" * (found[1] in (Mark.OPEN, Mark.CLOSE))
        return _Span(found.start(), found.end(), name, found[1] == Mark.CLOSE, found[1] == Mark.GAP)
    groups, text = found.groupdict(), found.string
    name = (groups.get("tag") or "").lower() * (not found[0].endswith("/>"))
    before, after = text[: found.start()][-1:], text[found.end() : found.end() + 1]
    # A tag with no partner is a gap, unless it stands as a word: Hello, <name>.
    is_word = (before == " " or not _BLOCK.match(found[0])) and not (after.isalnum() or after == "<")
    closes = bool(groups.get("close"))
    is_gap = bool(groups.get("gap") or closes or (name and not is_word))
    return _Span(found.start(), found.end(), name, closes, is_gap)


def _partners(found: list[_Span]) -> dict[int, int]:
    """For each opening tag that is closed, the index of its closing one. No two pairs cross."""
    partners: dict[int, int] = {}
    opened: list[tuple[str, int]] = []
    for index, (_, _, name, closes, _) in enumerate(found):
        if name and not closes and len(opened) < limits.XML_DEPTH:
            opened.append((name, index))
        elif closes and (start := dict(opened).get(name)) is not None:
            # A document's own pairs come before tags that its text only spells.
            if name[0] != "#" and any(other[0] == "#" and at > start for other, at in opened):
                continue
            partners[start] = index
            opened = [each for each in opened if each[1] < start]
    return partners


def _fused(found: list[_Span], text: str) -> list[_Span]:
    """With one span for each pair that is part of a number or formula, as in 10<sup>6</sup>."""
    partners, fused, index = _partners(found), list[_Span](), 0
    closing = set(partners.values())
    while index < len(found):
        span, last = found[index], partners.get(index)
        if last and last - index < _MOST_TAGS_IN_A_FORMULA:
            inside, stop = found[index : last + 1], found[last].stop
            words = "".join(text[one.stop : other.start] for one, other in pairwise(inside))
            before = text[max(span.start - _LONGEST_FORMULA, fused[-1].stop if fused else 0) : span.start]
            after = text[stop : found[last + 1].start if last + 1 < len(found) else None][:_LONGEST_FORMULA]
            left, right = _FORMULA_START.search(before), _FORMULA_END.match(after)
            touches = (not after and last + 1 in partners) or (index - 1 in closing and not before)
            is_formula = _FORMULA.fullmatch(words) and not any(
                each.is_gap and not each.name for each in inside
            )
            if is_formula and (left or right or (touches and not has_words(words))):
                span = _Span(span.start - len(left[0] if left else ""), stop + len(right[0] if right else ""))
                index = last
            elif is_formula and before[-1:].isalpha() and not has_words(words):
                span, index = _Span(span.start, stop, is_gap=True), last  # a footnote's number
        fused.append(span)
        index += 1
    return fused
