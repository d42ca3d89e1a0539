"""Pairing a system's output with references: by id where both files have ids, or else line by line."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import PureWindowsPath
from typing import NamedTuple

from dragoman.corpora.binary_tables import binary_table
from dragoman.corpora.tables import TOTALS, Row, Table, column_name, text_table
from dragoman.errors import InputError
from dragoman.text.lines import clean, read_lines, uncompressed_name

# Where a table has several of these columns, the earlier one counts.
_ID_NAMES = ("id", "utt_id", "utterance_id", "utterance id", "uttid", "utt", "key")
_AUDIO_NAMES = (
    *("audio", "audio_filepath", "wav", "wav.file", "path", "audio_path", "audio.path", "audio_file"),
    *("file_path", "filepath", "file_name", "filename", "file", "wav_path", "wav_filename"),
)
_TEXT_NAMES = ("text", "sentence", "transcription", "transcript", "wrd", "words", "translation", "target")
_HYPOTHESIS_NAMES = ("hypothesis", "hyp", "prediction", "pred_text")
_REFERENCE_NAMES = ("reference", "ref")
_TRANSLATION_NAMES = _TEXT_NAMES[-2:]
_SOURCE_NAMES = ("source", "src", *_TEXT_NAMES[:-2])
_ALL_TEXT_NAMES = {*_HYPOTHESIS_NAMES, *_REFERENCE_NAMES, *_TEXT_NAMES}

_KALDI = re.compile(r"(?P<id>\S+)(?P<text>.*)", re.DOTALL)
# Sphinx writes a score after the id.
_TRN = re.compile(r"(?P<text>.*)\((?P<id>[^\s()]+)(?: -?\d+)?\)", re.DOTALL)
_CODE = re.compile(r"(?=\D*\d)\w[\w.+-]*\w", re.ASCII)
_LONG_CODE = re.compile(r".{8}|.._.|[a-z\d]{2}-")
# One of a series, as u1, S001 or utt17 are.
_NUMBERED = re.compile(r"^([a-z]|[a-zA-Z]{3,})[01]$|\D0\d|^[a-z]{3}")
# Sentences may open or close with these: 12, 3rd, 2.4.1, 2024-01-05, 1914-1918.
_NUMBER = re.compile(r"\d+((\.\d+|-\d\d?)*|-\d{1,4})[a-zA-Z-]*")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Matched:
    """Texts in the references' order. The ids in `missing` had no hypothesis, and got an empty one."""

    ids: list[str]
    hypotheses: list[str]
    references: list[str]
    missing: list[str]


class _Entry(NamedTuple):
    line: int
    id: str
    text: str
    fault: str | None = None


def matched_transcripts(
    hypotheses: str,
    references: str,
    encoding: str | None,
    *,
    by_line: bool = False,
    columns: Mapping[str, str] | None = None,
    as_source: bool = False,
    translated: bool = False,
) -> Matched:
    """Read two files, of which one may be "-" for standard input.

    With `by_line`, texts pair in order, and a file that does not name its columns is plain text.
    `columns` names the `text` or `id` column of whichever file has it.
    With `as_source`, the first file holds what was translated, in place of the output.
    If the texts are known to be `translated`, a column `translation` comes before `text`.
    """
    if hypotheses == references == "-":
        raise InputError("the hypotheses and the references cannot both come from standard input")
    given = columns or {}
    roles = {"id": "id", "source": "text"} if as_source else {role: role for role in given}
    own = {roles[role]: name for role, name in given.items() if role in roles}
    texts = (*_TRANSLATION_NAMES, *_TEXT_NAMES) if translated else _TEXT_NAMES
    output = _File(hypotheses, encoding, _SOURCE_NAMES if as_source else (*_HYPOTHESIS_NAMES, *texts), own)
    wanted = _File(references, encoding, (*_REFERENCE_NAMES, *texts), given)
    if not translated and "text" not in given:
        wanted.mention_translation()
    found = {*output.given, *wanted.given, "source"}
    if not as_source and (lacking := [role for role in given if role not in found]):
        cause = f"neither file has the columns {', '.join(repr(given[role]) for role in lacking)}"
        table = next(
            (file.table for file in (output, wanted) if file.table and len(file.table.columns) > 1), None
        )
        raise table.unclear(cause, *lacking) if table else InputError(cause)
    if not by_line:
        output.find_evident_ids()
        wanted.find_evident_ids()
        output.find_shuffled_ids(wanted)
        output.find_ids_like(wanted)
        wanted.find_ids_like(output)
    output.check()
    wanted.check()
    if not by_line and output.keyed and wanted.keyed:
        log.info("Matching the two files by id; --by-line pairs their lines as they are instead.")
        return _by_id(output, wanted)
    return _in_order(output, wanted)


def _in_order(output: _File, wanted: _File) -> Matched:
    outputs, texts = ([entry.text for entry in file.entries] for file in (output, wanted))
    count = min(len(outputs), len(texts))
    if any(outputs[count:] + texts[count:]):
        raise InputError(f"{output.name} has {len(outputs)} lines, but {wanted.name} has {len(texts)}")
    named = output if output.keyed and not wanted.keyed else wanted
    ids = [entry.id or str(entry.line) for entry in named.entries[:count]]
    return Matched(ids, outputs[:count], texts[:count], [])


def _by_id(output: _File, wanted: _File) -> Matched:
    outputs, texts = output.by_id(), wanted.by_id()
    if strays := [entry for entry in outputs.values() if entry.id not in texts]:
        cause = f"the id {strays[0].id!r} is not in {wanted.name}"
        if texts and len(strays) == len(outputs):
            cause += f", whose first is {next(iter(texts))!r}; the files have no id in common"
        elif len(strays) > 1:
            cause += f"; {len(strays):,} ids in all are not"
        raise InputError(cause, output.name, strays[0].line)
    if not outputs:
        raise InputError("has no transcripts", output.name)
    return Matched(
        ids=list(texts),
        hypotheses=[outputs[key].text if key in outputs else "" for key in texts],
        references=[entry.text for entry in texts.values()],
        missing=[key for key in texts if key not in outputs],
    )


class _File:
    """One side's texts. Unless it names its columns, a file is plain lines until ids are found in it."""

    def __init__(
        self, file: str, encoding: str | None, text_names: tuple[str, ...], given: Mapping[str, str]
    ):
        self.name = "standard input" if file == "-" else file
        self._suffix = uncompressed_name(self.name).suffix.lower()
        is_header = partial(
            _is_header, {column_name(name) for name in given.values() if not name.isdecimal()}
        )
        self.table = binary_table(file, is_header)
        source = sys.stdin.buffer if file == "-" else file
        self._lines = [] if self.table else list(read_lines(source, encoding, self.name))
        self.entries = [_Entry(number, "", clean(line)) for number, line in enumerate(self._lines, 1)]
        self._has_tabs = _mostly("\t" in line for line in self._lines if line.strip())
        self._has_cells = self._has_tabs or self._suffix in (".csv", ".tsv", ".xlsx")
        self.keyed = False
        self._plain = not self.table and self._suffix not in (".jsonl", ".ndjson", ".json")
        self.given: dict[str, str] = {}
        try:
            self.table = self.table or text_table(self._lines, self.name, is_header)
        except InputError:
            if not self._plain:  # A sentence may open with a bracket.
                raise
        else:
            self._read_columns(self.table, text_names, given)

    def check(self) -> None:
        """Refuse a bad row, and never score the rows of a table as sentences in silence."""
        if bad := next((entry for entry in self.entries if entry.fault), None):
            raise InputError(bad.fault or "", self.name, bad.line)
        if self._plain and self._has_cells and self.table:
            if not _ALL_TEXT_NAMES.isdisjoint(map(column_name, self.table.first.cells.values())):
                raise self.table.unclear("cannot tell whether this row is a header", "text")
            if len(self.table.columns) > 1:
                log.warning("%s: whole lines are scored; for one column, give --column text=NAME.", self.name)

    def mention_translation(self) -> None:
        names = [
            name for name in (*_REFERENCE_NAMES, *_TEXT_NAMES) if self.table and name in self.table.columns
        ]
        if (
            names
            and names[-1] in _TRANSLATION_NAMES
            and names[0] not in _REFERENCE_NAMES + _TRANSLATION_NAMES
        ):
            log.warning(
                f"{self.name}: the column {names[0]!r} is the reference; "
                f"for the other, give --column text={names[-1]}."
            )

    def by_id(self) -> dict[str, _Entry]:
        found: dict[str, _Entry] = {}
        for entry in self.entries:
            if not entry.id:
                raise InputError("there is no id to match this line by", self.name, entry.line)
            if (first := found.setdefault(entry.id, entry)) is not entry:
                raise InputError(f"the id {entry.id!r} is also on line {first.line}", self.name, entry.line)
        return found

    def find_evident_ids(self) -> None:
        """Take ids from lines that could not be sentences."""
        if not self._plain:
            return
        trn, kaldi = self._split(_TRN), self._split(_KALDI)
        if self._suffix == ".trn":
            self._use(trn)
        elif entries := self._two_columns() or next(filter(_are_codes, (trn, kaldi)), []):
            self._use(entries)

    def find_shuffled_ids(self, other: _File) -> None:
        """Codes such as 17 or A320 are ids if the files' lines do not pair in order, or else words."""
        for form in (_TRN, _KALDI) if self._plain and other._plain else ():
            mine, theirs = ([entry.id for entry in file._split(form)] for file in (self, other))
            are_codes = all(_CODE.fullmatch(key) or key.isdigit() for key in mine + theirs)
            if not (are_codes and 2 * len({*mine} & {*theirs}) > len(mine) > 1):
                continue
            if len(mine) != len(theirs) or _mostly(map(str.__ne__, mine, theirs)):
                other._use(other._split(form))
            else:
                log.warning(
                    "Codes such as %s are scored as words; put a tab after any that are ids.", mine[0]
                )

    def find_ids_like(self, other: _File) -> None:
        """Take ids of any shape, if most of them are the other file's too."""
        if self._plain and other.keyed:
            known = {entry.id for entry in other.entries if entry.id}
            for entries in (self._split(_TRN), self._cells()[0], self._split(_KALDI)):
                if _mostly(entry.id in known for entry in entries):
                    self._use(entries)
                    return

    def _use(self, entries: list[_Entry], keyed: bool = True) -> None:
        self.entries, self.keyed, self._plain = entries, keyed, False

    def _read_columns(self, table: Table, text_names: tuple[str, ...], given: Mapping[str, str]) -> None:
        if table.has_header or self._has_cells:
            self.given = {role: column for role, name in given.items() if (column := table.find(name))}
        text, key, audio = (
            self.given.get(role) or next((name for name in names if name in table.columns), "")
            for role, names in (("text", text_names), ("id", _ID_NAMES), ("audio", _AUDIO_NAMES))
        )
        if not (text and table.sample):
            if table.sample and (key or audio or not self._plain):
                raise table.unclear(f"has no column {given.get('text', 'text')!r}", "text")
            return
        entries = []
        for row in table:
            name = row.cells.get(key) or PureWindowsPath(clean(row.cells.get(audio, ""))).stem
            # A TSV row may lose its last tab, but an object that lacks the key is more likely mistyped.
            if row.fields is not None and text not in row.cells and "error" not in row.cells:
                row = row._replace(fault=f"there is no {text!r} here")
            if row.fault != TOTALS:
                entries.append(_entry(row, name, row.cells.get(text, "")))
        # Files in different folders, and segments of one recording, share a name.
        self._use(entries, keyed=bool(key or (audio and len({each.id for each in entries}) == len(entries))))

    def _two_columns(self) -> list[_Entry]:
        """The rows of `id TAB text`, or of such a CSV. No rows if the first cells are not ids."""
        if not (self._has_cells or _mostly("|" in line for line in self._lines)):
            return []
        entries, table = self._cells()
        ids = [entry.id for entry in entries if entry.id]
        numbered = _mostly(any(map(str.isdigit, key)) for key in ids)
        # Speakers' names repeat, list marks end in punctuation, and sentences open with "Yes," too.
        are_names = self._has_tabs and 2 * len(set(ids)) > len(ids) > 1
        if not (_mostly(re.fullmatch(r"\S*\w", key) for key in ids) and (numbered or are_names)):
            return []
        first = entries[0]
        is_name = numbered and not re.search(r"\d", first.id) and len(first.text.split()) < 3
        if len(table.columns) < 3 and is_name and first.text.lower() in _ALL_TEXT_NAMES:
            return entries[1:]
        is_name = is_name and all(re.search(r"\d", key) for key in ids[1:])
        if len(table.columns) > 2 or is_name or first.id.lower() in _ID_NAMES + _AUDIO_NAMES:
            raise table.unclear("cannot tell the id and the text", "id", "text")
        return entries

    def _cells(self) -> tuple[list[_Entry], Table]:
        """The lines as a table of id and text, in either order."""
        # The content chooses the delimiter, whatever the file's own suffix says.
        table = text_table(self._lines, "cells.tsv" if self._has_tabs else "cells.csv", lambda names: False)
        table.file = self.name
        entries = [
            _entry(row, row.cells.get("1", ""), row.cells.get("2", ""))
            for row in table
            if row.fault != TOTALS
        ]
        swapped = [entry._replace(id=entry.text, text=entry.id) for entry in entries]
        return swapped if _are_codes(swapped) and not _are_codes(entries) else entries, table

    def _split(self, form: re.Pattern[str]) -> list[_Entry]:
        """A line that does not have the form gets no id."""
        matches = [(entry, form.fullmatch(entry.text)) for entry in self.entries if entry.text]
        return [
            _Entry(entry.line, clean(match["id"]), clean(match["text"])) if match else entry
            for entry, match in matches
        ]


def _is_header(given: set[str], names: list[str]) -> bool:
    if given and given <= set(names):
        return True
    return bool(_ALL_TEXT_NAMES & {*names} and {*_ID_NAMES, *_AUDIO_NAMES, "source", "src"} & {*names})


def _entry(row: Row, name: str, text: str) -> _Entry:
    return _Entry(row.line, clean(name), clean(text), row.fault or row.doubt)


def _are_codes(entries: list[_Entry]) -> bool:
    """A few sentences can open with words such as MP3 or A320, so a short file needs ids that look it."""
    ids = [entry.id for entry in entries]
    if not 2 * len(set(ids)) > len(ids) > 1 or not all(map(_CODE.fullmatch, ids)):
        return False
    if any(map(_NUMBER.fullmatch, ids)):
        return all(map(str.isdigit, ids)) and min(ids).startswith("00")
    if len(ids) >= 20 or (len(ids) < 5 and len({key[:3] for key in ids}) > 1):
        return len(ids) >= 20
    is_series = len({re.sub(r"\d+", "0", key) for key in ids}) == 1
    return all(map(_LONG_CODE.search, ids)) or (is_series and any(map(_NUMBERED.search, ids)))


def _mostly(findings: Iterable[object]) -> bool:
    return sum(1 if found else -1 for found in findings) > 0
