"""Gets a sentence's spans and terms through a model: what it is shown for each, and whether each came out.

A span that did not come out is shown in another way at the next attempt. The sentence is never cut at
one, since a model invents text for the stubs.
"""

import enum
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import regex

from dragoman.inference.results import OutputWarning
from dragoman.inference.translation.familiarity import Familiarity
from dragoman.inference.translation.masking import MASKS, Masked, has_words
from dragoman.text import spans
from dragoman.text.glossary import Glossary, term_pattern
from dragoman.text.marks import STAND_INS
from dragoman.text.scripts import word_spans

# What has been found in an output is held by one of these, so that it is not found again.
_FIRST_FOUND = 0x100000
_SPACED_LETTER = regex.compile(r"[\p{LC}\d]")
_ANOTHER_WORD = regex.compile(r"\p{Ll}{3}|\p{Lu}")


class Kind(enum.Enum):
    EXACT = enum.auto()
    TERM = enum.auto()
    NAME = enum.auto()  # or a code
    NUMBER = enum.auto()


class Way(enum.Enum):
    """What the model is shown."""

    WRITTEN = enum.auto()
    TARGET = enum.auto()  # a large model copies a word that is in the target language already
    STAND_IN = enum.auto()


@dataclass(eq=False)
class Kept:
    kind: Kind
    source: str
    targets: tuple[str, ...]  # any will do, and the first is the one that is put in
    before: str  # the source's next few characters on each side
    after: str
    ways: Sequence[Way] = ()  # the present one first
    stand_in: str = ""
    was_missed: bool = False
    untranslated: Sequence[OutputWarning] = ()  # for the words in it that are no names

    @property
    def shown(self) -> str:
        if self.ways[0] is not Way.STAND_IN:
            return self.source if self.ways[0] is Way.WRITTEN else self.targets[0]
        before, after = (" " * bool(_SPACED_LETTER.match(each)) for each in (self.before, self.after))
        return before + self.stand_in + after

    @property
    def wanted(self) -> str:
        """In the output."""
        return self.stand_in if self.ways[0] is Way.STAND_IN else self.targets[0]

    @property
    def warning(self) -> OutputWarning:
        """For when it is missing."""
        if self.kind is Kind.TERM:
            return OutputWarning("missing_term", self.targets[0])
        return OutputWarning("missing_span", self.source)

    @property
    def pattern(self) -> str:
        if self.ways[0] is Way.STAND_IN:
            return self.stand_in + r"(?!\d)" * self.stand_in[-1].isdigit()
        if self.kind is Kind.TERM:
            return "|".join(map(term_pattern, self.targets))
        if self.kind is Kind.NUMBER:
            return spans.number_pattern(self.source, self.after)
        return rf"(?<![A-Za-z\d]){re.escape(self.source)}(?!\d)"


class Restored(NamedTuple):
    text: str  # with masks
    missing: list[Kept]
    warnings: list[OutputWarning]
    has_stray_number: bool = False

    @property
    def faults(self) -> tuple[int, bool]:
        loops = sum(each.kind == "repetition" for each in self.warnings)
        return len(self.missing) + loops, self.has_stray_number


class Protection:
    """For a sentence of a masked line or, with `earlier`, for more of one in a stream.

    `earlier` is the stream's sentence until now, and `turn` the number of spans in that.
    """

    def __init__(
        self,
        masked: Masked,
        text: str,
        model: Familiarity,
        glossary: Glossary,
        earlier: str | None = None,
        turn: int = 0,
    ):
        self._masked, self.text, self._model, self._glossary = masked, text, model, glossary
        self._is_live, self._turn, earlier = earlier is not None, turn, earlier or ""
        recased = model.recased(earlier + text, len(earlier))
        self._in_capitals = recased != text and text.isupper()
        self._parts: list[str | Kept] = []
        self.kept: list[Kept] = []
        done = 0
        for start, stop, kind, targets in _apart(self._spans(recased, not has_words(earlier))):
            # A name comes out as it was written, whatever case the model would have seen.
            source = (recased if kind is Kind.TERM else text)[start:stop]
            before, after = text[:start][-1:], text[stop : stop + 8]
            kept = Kept(kind, source, targets or (model.localised(source),), before, after)
            kept.ways, kept.stand_in = self._ways(kept), self._next_stand_in()
            if not targets:
                words = model.untranslated(recased[start:stop])
                kept.untranslated = [OutputWarning("untranslated", word[0]) for word in words]
            self._parts += [recased[done:start], kept]
            self.kept.append(kept)
            done = stop
        self._parts.append(recased[done:])

    @property
    def source(self) -> str:
        """What the model is shown."""
        return "".join(each if isinstance(each, str) else each.shown for each in self._parts)

    def without_model(self) -> str | None:
        """The translation, if the glossary has it or there are no words to translate."""
        if whole := self._glossary and self._glossary.whole(self._masked.unmasked(self.text)):
            return whole
        if not self._model.has_work(self.text):
            return self.text
        if self._model.has_work("".join(each for each in self._parts if isinstance(each, str))):
            return None
        if any(kept.kind is Kind.TERM and not self._glossary.whole(kept.source) for kept in self.kept):
            return None  # a plural
        return "".join(each if isinstance(each, str) else each.targets[0] for each in self._parts)

    def try_another_way(self, missing: Sequence[Kept]) -> None:
        for kept in missing:
            kept.ways, kept.stand_in = kept.ways[1:] or kept.ways, self._next_stand_in()
            kept.was_missed = True

    def restored(self, output: str) -> Restored:
        """The output with each stand-in replaced. What it lacks is put in, unless that is a term."""
        if not (self.kept or self._in_capitals):
            return Restored(self._without_stand_ins(output), [], [])
        text, found = self._found(output, self.kept)
        missing = [kept for kept in self.kept if kept not in found]
        doubtful = missing + self._reordered(text, found)
        warnings = [replace(kept, source=self._masked.readable(kept.source)).warning for kept in doubtful]
        has_stray_number = bool(missing and re.search(r"\d", text))
        text = self._without_stand_ins(text)
        for kept in missing:
            if kept.ways[0] is Way.STAND_IN and kept.kind is not Kind.TERM:
                text = _inserted(text, self._holder(kept), self.text.find(kept.source) / len(self.text))
                found[kept] = kept.targets[0]
        if self._in_capitals:
            text = self._model.in_capitals(text)
            terms = (kept for kept in found if kept.kind is Kind.TERM)
            found |= {kept: self._model.in_capitals(found[kept]) for kept in terms}
        return Restored(self._filled(text, found), missing, warnings, has_stray_number)

    def _spans(self, recased: str, opens: bool) -> Iterator["_Found"]:
        for start, stop, targets in self._glossary.terms_in(self.text):
            yield start, stop, Kind.NAME if targets == (self.text[start:stop],) else Kind.TERM, targets
        if self._masked.spans:
            yield from ((*each.span(), Kind.EXACT, ()) for each in MASKS.finditer(self.text))
        for start, stop, is_number in self._model.copied(recased, opens):
            yield start, stop, Kind.NUMBER if is_number else Kind.NAME, ()

    def _ways(self, kept: Kept) -> list[Way]:
        model, (written, target, stand_in) = self._model, Way
        if kept.kind is Kind.EXACT or any(each in kept.source for each in model.stand_ins):
            return [stand_in]
        if kept.kind is Kind.TERM and model.is_pretrained and model.can_spell(kept.targets[0]):
            return [target] if self._is_live else [written, target, target, stand_in]
        if kept.kind is Kind.NAME and model.knows_well(kept.source):
            return [written, stand_in]
        if model.learned_stand_ins and (self._is_live or kept.kind is Kind.NAME):
            return [stand_in]
        return [stand_in] if self._is_live and kept.kind is Kind.TERM else [written, stand_in]

    def _next_stand_in(self) -> str:
        stand_ins, used = self._model.stand_ins, {kept.stand_in for kept in self.kept}
        turn, self._turn = self._turn % len(stand_ins), self._turn + 1
        return min([*stand_ins[turn:], *stand_ins[:turn]], key=used.__contains__)

    def _holder(self, kept: Kept) -> str:
        return chr(_FIRST_FOUND + self.kept.index(kept))

    def _found(self, text: str, sought: Sequence[Kept]) -> tuple[str, dict[Kept, str]]:
        """The text with a holder in place of each that it has, and what is to be written for each."""
        found, flags = {}, re.IGNORECASE * self._model.loses_case
        for kept in sorted(sought, key=lambda kept: (kept.ways[0] is not Way.STAND_IN, -len(kept.wanted))):
            searched = spans.ascii_digits(text) if kept.kind is Kind.NUMBER else text
            if not (match := regex.search(kept.pattern, searched, flags)):
                continue
            before, after, written = text[: match.start()], text[match.end() :], text[slice(*match.span())]
            if kept.ways[0] is Way.STAND_IN:
                before, after = self._spaced(kept, before, after)
            if kept.ways[0] is Way.STAND_IN or kept.kind is Kind.NAME:
                written = kept.targets[0]
            elif kept.kind is Kind.NUMBER and kept.source.startswith(written):
                written = self._model.localised(written)
            opens = kept.kind is Kind.TERM and not before and self.text[0].isupper()
            found[kept] = (
                written[0].upper() + written[1:] if opens and written.split()[0].islower() else written
            )
            text = before + self._holder(kept) + after
        return text, found

    def _spaced(self, kept: Kept, before: str, after: str) -> tuple[str, str]:
        """A symbol stays joined to its word, as ™ does. Anything else is parted from the model's words."""
        is_symbol = kept.source[0] in self._masked.unspellable
        if _SPACED_LETTER.match(kept.before):
            before = before.rstrip() if is_symbol else before
        elif before[-1:].isalpha() and _SPACED_LETTER.match(before[-1]):
            before += " "
        if _SPACED_LETTER.match(kept.after):
            after = after.lstrip() if is_symbol else after
        elif _ANOTHER_WORD.match(after):
            after = " " + after
        return before, after

    def _reordered(self, text: str, found: dict[Kept, str]) -> list[Kept]:
        """Placeholders that a program fills in turn are put back in their order. Returns those that moved."""
        ours = [kept for kept in self.kept if kept in found and self._masked.is_unnumbered(kept.source)]
        theirs = sorted(ours, key=lambda kept: text.index(self._holder(kept)))
        found |= {place: kept.source for place, kept in zip(theirs, ours, strict=True)}
        return [kept for place, kept in zip(theirs, ours, strict=True) if place is not kept]

    def _without_stand_ins(self, text: str) -> str:
        """A model may write one twice, or of its own accord."""
        shown = (kept.pattern for kept in self.kept if kept.ways[0] is Way.STAND_IN)
        return regex.sub(f" ?(?:{'|'.join([f'[{STAND_INS}]', *shown])})", "", text)

    def _filled(self, text: str, found: dict[Kept, str]) -> str:
        return text.translate({ord(self._holder(kept)): written for kept, written in found.items()})


_Found = tuple[int, int, Kind, tuple[str, ...]]


def _apart(found: Iterator[_Found]) -> list[_Found]:
    """In order. Of two that overlap, the one given earlier counts."""
    chosen: list[_Found] = []
    for each in found:
        if not any(each[0] < stop and start < each[1] for start, stop, _, _ in chosen):
            chosen.append(each)
    joined: list[_Found] = []
    for each in sorted(chosen, key=lambda each: each[0]):
        # They must not drift apart: Acme™, €5.
        if joined and joined[-1][1] == each[0] and Kind.TERM not in (joined[-1][2], each[2]):
            each = joined.pop()[0], each[1], Kind.EXACT, ()
        joined.append(each)
    return joined


def _inserted(text: str, word: str, share: float) -> str:
    starts = (start for start, _ in word_spans(text))
    at = min(starts, key=lambda start: abs(start - share * len(text)), default=0)
    return f"{text[:at]}{word} {text[at:]}".rstrip()
