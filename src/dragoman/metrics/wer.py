"""Corpus word and character error rates, and a report of the errors. jiwer aligns the texts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, zip_longest

import jiwer
import regex
from rich.cells import cell_len

from dragoman.errors import InputError
from dragoman.text.scripts import HAN, KANA

_Alignment = jiwer.WordOutput | jiwer.CharacterOutput

_KINDS = {"substitute": "substitutions", "delete": "deletions", "insert": "insertions"}
_MOST_FREQUENT = 20
_LINE_WIDTH = 105

# Soft hyphens, zero-width spaces and direction marks. The joiners U+200C and U+200D are part of spelling.
_INVISIBLE = re.compile("[\u00ad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_APOSTROPHES = re.compile("[’‘`´＇׳]|(?<=\\w)ʼ(?=\\w)")
_INITIALS = re.compile(r"(?<![\w'.])[^\W\d_](?:\.[^\W\d_])+(?![^\W\d_])")
_HAN_OR_KANA = regex.compile(f"[{HAN}{KANA}]")
_START_OF_NUMBER = re.compile(r"(?<![.-])(-\.?|\.)$")
# Unicode counts these as punctuation, but they are read aloud.
_SPOKEN = frozenset("%‰٪％&＆@＠#＃§")
_INSIDE_NUMBERS = frozenset(".,:/'٫٬")
# The Catalan middle dot, the Hebrew mark of an acronym, and Armenian marks of intonation.
_INSIDE_WORDS = frozenset("·״՛՜՞")


@dataclass(frozen=True)
class Errors:
    """The edits that turn references into hypotheses, in words or in characters."""

    substitutions: int
    deletions: int
    insertions: int
    reference_length: int

    @property
    def total(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    @property
    def rate(self) -> float:
        """A percentage. If the references are all empty, each insertion counts 100."""
        return 100 * self.total / max(1, self.reference_length)


def word_errors(hypotheses: Sequence[str], references: Sequence[str]) -> Errors:
    """Words are compared as written. Any white space separates them."""
    return _count(_alignments(hypotheses, references, by_character=False))


def character_errors(hypotheses: Sequence[str], references: Sequence[str]) -> Errors:
    """Code points are compared as written. The white space between two words counts as one space."""
    return _count(_alignments(hypotheses, references, by_character=True))


def _alignments(
    hypotheses: Sequence[str], references: Sequence[str], by_character: bool
) -> Iterator[_Alignment]:
    if len(hypotheses) != len(references):
        raise InputError(f"there are {len(hypotheses):,} hypotheses for {len(references):,} references")
    if not references:
        raise InputError("there is nothing to score")
    align = jiwer.process_characters if by_character else jiwer.process_words
    for hypothesis, reference in zip(hypotheses, references, strict=True):
        # jiwer knows only the ASCII space.
        yield align(" ".join(reference.split()), " ".join(hypothesis.split()))


def _count(alignments: Iterable[_Alignment]) -> Errors:
    counts = (
        (each.substitutions, each.deletions, each.insertions, len(each.references[0])) for each in alignments
    )
    return Errors(*map(sum, zip(*counts, strict=True)))


def normalize(text: str) -> str:
    """Fold case and punctuation, in any script. `docs/scoring.md` lists the rules."""
    # Folding a Turkish İ leaves a second dot on the i.
    text = unicodedata.normalize("NFD", _INVISIBLE.sub("", text)).casefold().replace("i\u0307", "i")
    text = _APOSTROPHES.sub("'", unicodedata.normalize("NFC", text)).replace("−", "-")
    text = _INITIALS.sub(lambda initials: initials[0].replace(".", ""), text)
    # With a space at each end, every second run is punctuation, and has a neighbour on both sides.
    runs = ["".join(run) for _, run in groupby(f" {text} ", _is_punctuation)]
    for index in range(1, len(runs), 2):
        runs[index] = _folded(runs[index - 1][-1], runs[index], runs[index + 1][0])
    return " ".join("".join(runs).split())


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character)[0] == "P" and character not in _SPOKEN


def _folded(before: str, marks: str, after: str) -> str:
    """What is left of punctuation marks between two characters."""
    if after.isdecimal():
        if before.isdecimal() and marks in _INSIDE_NUMBERS:
            return marks
        may_open_number = before.isspace() or unicodedata.category(before) == "Sc"
        if may_open_number and (start := _START_OF_NUMBER.search(marks)):
            return start[0]
    if _HAN_OR_KANA.search(before + after):
        return ""
    if all(unicodedata.category(neighbour)[0] in "LMN" for neighbour in (before, after)):
        return marks if marks == "'" else "" if marks in _INSIDE_WORDS else " "
    return " "


def error_report(
    ids: Sequence[str], hypotheses: Sequence[str], references: Sequence[str], by_character: bool = False
) -> str:
    """The totals, the most frequent errors, and then the alignment of each utterance that has errors."""
    alignments = list(_alignments(hypotheses, references, by_character))
    utterances = [
        f"{name}: {_summary(errors, by_character)}\n{_picture(alignment)}"
        for name, alignment in zip(ids, alignments, strict=True)
        if (errors := _count([alignment])).total
    ]
    totals = (
        f"{_summary(_count(alignments), by_character)}\n"
        f"Utterances with errors: {len(utterances):,} of {len(references):,}"
    )
    return "\n\n".join([totals, *_most_frequent(alignments), *utterances]) + "\n"


def _summary(errors: Errors, by_character: bool) -> str:
    metric, units = ("CER", "characters") if by_character else ("WER", "words")
    counts = ", ".join(f"{name} {getattr(errors, name):,}" for name in _KINDS.values())
    return f"{metric} {errors.rate:.2f}% ({units} {errors.reference_length:,}, {counts})"


def _most_frequent(alignments: Sequence[_Alignment]) -> Iterator[str]:
    """By the word, where jiwer's own tally takes a run of wrong words for one error."""
    for kind, title in _KINDS.items():
        tally = Counter(
            " -> ".join(_visible(word) for word in pair if word)
            for each in alignments
            for run in each.alignments[0]
            if run.type == kind
            for pair in zip_longest(
                each.references[0][run.ref_start_idx : run.ref_end_idx],
                each.hypotheses[0][run.hyp_start_idx : run.hyp_end_idx],
            )
        )
        if lines := [f"{count:7,}  {error}" for error, count in tally.most_common(_MOST_FREQUENT)]:
            yield "\n".join([f"Most frequent {title}", *lines])


def _picture(alignment: _Alignment) -> str:
    """jiwer lines up code points, not columns, so it draws stand-ins that are as wide as the words."""
    sides = {"r": alignment.references[0], "h": alignment.hypotheses[0]}
    drawn = {key: [key.ljust(cell_len(word), "-") for word in side] for key, side in sides.items()}
    stand_ins = replace(alignment, references=[drawn["r"]], hypotheses=[drawn["h"]])
    picture = jiwer.visualize_alignment(stand_ins, show_measures=False, line_width=_LINE_WIDTH)
    words = {key: map(_visible, side) for key, side in sides.items()}
    picture = re.sub("([rh])-*", lambda stand_in: next(words[stand_in[1]]), picture[picture.index("REF") :])
    return "\n".join(line.rstrip() for line in picture.splitlines()).rstrip()


def _visible(text: str) -> str:
    """A form in which a space or a lone combining mark can be seen, and fills a column."""
    return "␣" if text == " " else text if cell_len(text) else f"◌{text}"
