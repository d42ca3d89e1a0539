"""Takes out of a line what no model should see. Each exact span becomes one private character."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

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
_BLOCK = re.compile(r"</?(p|div|[uod]l|li|d[td]|t[dhr]|h[1-6]|table|title|option)\b", re.IGNORECASE)
_FIRST_MASK = 0xF0000
_LETTER = re.compile(r"[^\W\d_]")
_LEADING_EMOJI = regex.compile(rf"(?:{EMOJI}\s*+)*+", regex.VERBOSE)
_TRAILING_EMOJI = regex.compile(rf"(?r)(?<=\S)(?:\s*{EMOJI})+$".replace("++", "+"), regex.VERBOSE)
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

    def add(self, text: str, unknown: Callable[[str], set[str]] | None) -> None:
        """With no `unknown`, only a document's marks are taken out."""
        found = list(exact_spans(text) if unknown else _PRIVATE.finditer(text))
        partners, opened, done = _partners(found), [self.tags], 0
        closing = set(partners.values())
        for index, each in enumerate(found):
            self._add_words(text[done : each.start()], unknown)
            done, end = each.end(), len(self.text.rstrip())
            if _BLOCK.match(each[0]):
                self.text += BREAK
            elif index in partners and index - 1 in closing and found[index - 1].end() == each.start():
                # Items in a row, as of a menu, are not one word. A document's marks say where words part.
                self.text += " " * (not each[1] and self.text[-1:].isalnum())
            if index in partners:
                opened[-1].append(tag := Tag(len(self.text), 0, each[0], found[partners[index]][0]))
                opened.append(tag.inside)
            elif index in closing:
                tag = opened[-2][-1]
                tag.start += len(self.text[tag.start :]) - len(self.text[tag.start :].lstrip())
                tag.stop = max(tag.start, end)
                opened.pop()
            elif _is_gap(each):
                # A line break parts words, where a comment or a style need not.
                is_break = each[0].startswith(("<br", "\\")) and not text[done : done + 1].isspace()
                tag = Tag(end, end, each[0], is_space=is_break and 0 < end == len(self.text))
                opened[-1].append(tag)
                self.text += " " * tag.is_space
            else:
                self.text += self.mask(each[0])
        self._add_words(text[done:], unknown)

    def _add_words(self, text: str, unknown: Callable[[str], set[str]] | None) -> None:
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


def masked_line(line: str, unknown: Callable[[str], set[str]] | None, lead: int) -> Masked:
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


def _is_gap(span: regex.Match[str]) -> bool:
    """A tag with no partner is one, unless it stands as a word: Hello, <name>."""
    if _BLOCK.match(span[0]):
        return True
    groups, following = span.groupdict(), span.string[span.end() : span.end() + 1]
    opens_words = (
        groups.get("tag") and not span[0].endswith("/>") and (following.isalnum() or following == "<")
    )
    return bool(span[1] == Mark.GAP or groups.get("gap") or groups.get("close") or opens_words)


def _partners(found: list[regex.Match[str]]) -> dict[int, int]:
    """For each opening tag that is closed, the index of its closing one. No two pairs cross."""
    partners: dict[int, int] = {}
    opened: list[tuple[str, int]] = []
    for index, (name, closes) in enumerate(_tags(found)):
        if name and not closes and len(opened) < limits.XML_DEPTH:
            opened.append((name, index))
        elif closes and (start := dict(opened).get(name)) is not None:
            # A document's own pairs come before tags that its text only spells.
            if name[0] != "#" and any(other[0] == "#" and at > start for other, at in opened):
                continue
            partners[start] = index
            opened = [each for each in opened if each[1] < start]
    return partners


def _tags(found: list[regex.Match[str]]) -> Iterator[tuple[str, bool]]:
    """Each span's name if it is a tag, and whether it closes."""
    for each in found:
        if each[1]:
            yield f"#{each[2]}" * (each[1] in (Mark.OPEN, Mark.CLOSE)), each[1] == Mark.CLOSE
        else:
            groups = each.groupdict()
            yield (groups.get("tag") or "").lower() * (not each[0].endswith("/>")), bool(groups.get("close"))
