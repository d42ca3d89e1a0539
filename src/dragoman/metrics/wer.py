"""Corpus word and character error rates, and a report of the errors. jiwer aligns the texts."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest

import jiwer
import regex
from rich.cells import cell_len

from dragoman.errors import InputError
from dragoman.text.scripts import HAN, KANA

# A word or character of the reference over one of the hypothesis. The side that has none is "".
Column = tuple[str, str]

_OPERATIONS = {"S": "substitutions", "D": "deletions", "I": "insertions"}
_MOST_FREQUENT = 20
_ROW_WIDTH = 100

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
    return _count(_tally(hypotheses, references, by_character=False))


def character_errors(hypotheses: Sequence[str], references: Sequence[str]) -> Errors:
    """Code points are compared as written. The white space between two words counts as one space."""
    return _count(_tally(hypotheses, references, by_character=True))


def _tally(hypotheses: Sequence[str], references: Sequence[str], by_character: bool) -> Counter[Column]:
    return Counter(column for each in _alignments(hypotheses, references, by_character) for column in each)


def _alignments(
    hypotheses: Sequence[str], references: Sequence[str], by_character: bool
) -> Iterator[list[Column]]:
    if len(hypotheses) != len(references):
        raise InputError(f"there are {len(hypotheses):,} hypotheses for {len(references):,} references")
    if not references:
        raise InputError("there is nothing to score")
    for hypothesis, reference in zip(hypotheses, references, strict=True):
        # jiwer knows only the ASCII space.
        yield _align(" ".join(hypothesis.split()), " ".join(reference.split()), by_character)


def _align(hypothesis: str, reference: str, by_character: bool) -> list[Column]:
    if not reference:  # jiwer 3 refuses it.
        return [("", unit) for unit in (hypothesis if by_character else hypothesis.split())]
    aligned = (jiwer.process_characters if by_character else jiwer.process_words)(reference, hypothesis)
    columns: list[Column] = []
    for run in aligned.alignments[0]:
        wanted = aligned.references[0][run.ref_start_idx : run.ref_end_idx]
        output = aligned.hypotheses[0][run.hyp_start_idx : run.hyp_end_idx]
        columns += zip_longest(wanted, output, fillvalue="")
    return columns


def _operation(column: Column) -> str:
    wanted, output = column
    return "" if wanted == output else "I" if not wanted else "D" if not output else "S"


def _count(tally: Counter[Column]) -> Errors:
    counts: Counter[str] = Counter()
    for column, count in tally.items():
        counts[_operation(column)] += count
    return Errors(counts["S"], counts["D"], counts["I"], counts.total() - counts["I"])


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
    tally: Counter[Column] = Counter()
    utterances = []
    for columns, name in zip(_alignments(hypotheses, references, by_character), ids, strict=True):
        tally.update(columns)
        if (errors := _count(Counter(columns))).total:
            rows = "\n\n".join(_rows(columns, gap="" if by_character else " "))
            utterances.append(f"{name}: {_summary(errors, by_character)}\n{rows}")
    totals = (
        f"{_summary(_count(tally), by_character)}\n"
        f"Utterances with errors: {len(utterances):,} of {len(references):,}"
    )
    return "\n\n".join([totals, *_most_frequent(tally), *utterances]) + "\n"


def _summary(errors: Errors, by_character: bool) -> str:
    metric, units = ("CER", "characters") if by_character else ("WER", "words")
    counts = ", ".join(f"{name} {getattr(errors, name):,}" for name in _OPERATIONS.values())
    return f"{metric} {errors.rate:.2f}% ({units} {errors.reference_length:,}, {counts})"


def _most_frequent(tally: Counter[Column]) -> Iterator[str]:
    for operation, name in _OPERATIONS.items():
        counts = Counter({column: n for column, n in tally.items() if _operation(column) == operation})
        lines = [
            f"{count:7,}  {' -> '.join(_visible(side) for side in column if side)}"
            for column, count in counts.most_common(_MOST_FREQUENT)
        ]
        if lines:
            yield "\n".join([f"Most frequent {name}", *lines])


def _rows(columns: list[Column], gap: str) -> Iterator[str]:
    """Blocks of three lines: reference, hypothesis, and the operations under them."""
    labels = ["REF  ", "HYP  ", "     "]
    lines, used = labels, 0
    for column in columns:
        operation = _operation(column)
        sides = [_visible(side) for side in column] if operation else column
        width = max(map(cell_len, sides))
        if used and width and used + width > _ROW_WIDTH:
            yield "\n".join(map(str.rstrip, lines)).rstrip()
            lines, used = labels, 0
        cells = [*(side or "*" * width for side in sides), operation]
        lines = [
            line + cell + " " * (width - cell_len(cell)) + gap
            for line, cell in zip(lines, cells, strict=True)
        ]
        used += width + len(gap)
    yield "\n".join(map(str.rstrip, lines)).rstrip()


def _visible(text: str) -> str:
    """A form in which a space or a lone combining mark can be seen, and fills a column."""
    return "␣" if text == " " else f"◌{text}" if text and not cell_len(text) else text
