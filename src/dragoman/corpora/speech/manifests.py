"""Utterances from manifests, folders and audio files."""

# os.path answers False where pathlib raises, as for a forbidden folder.
# ruff: noqa: PTH112, PTH113

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path

from dragoman import limits
from dragoman.audio.decoding import native_rate
from dragoman.corpora.problems import Problems, Unusable
from dragoman.corpora.speech.columns import Columns, is_header
from dragoman.corpora.speech.folders import (
    NO_AUDIO,
    file_entry,
    folder_entries,
    has_audio_suffix,
    is_text,
    kaldi_entries,
)
from dragoman.corpora.speech.lhotse import AUGMENTED, is_lhotse, lhotse_entries
from dragoman.corpora.speech.utterance import Utterance, absolute, located, toolkit_bases, with_unique_ids
from dragoman.corpora.tables import Row, Table, json_row, text_table
from dragoman.errors import InputError
from dragoman.storage import user_path
from dragoman.text.lines import BOM, expand, peek, read_lines, read_text, split_lines

__all__ = ["Utterance", "read_utterances"]

_SAMPLE_CHARACTERS = 2**16
# FFmpeg would find the MP3 frames inside these.
_ARCHIVE_SUFFIXES = (".parquet", ".parq", ".pq", ".arrow", ".tar", ".zip")
# A list of objects, or SpeechBrain's objects by id; unless another object starts on a later line.
_ONE_JSON_VALUE = re.compile(r'\s*(\[\s*[{\]]|\{\s*"(?!audio"|wav"|recording")[^"]*"\s*:\s*\{)')
_JSON_LINES = re.compile(r"\}\s*[\r\n]\s*\{")


def read_utterances(
    inputs: Sequence[str], *, need_text: bool, encoding: str | None = None, problems: Problems | None = None
) -> list[Utterance]:
    """Read paths and globs in order. Rows that cannot be used go to `problems`, and the ids are unique."""
    reader = _Reader(need_text, encoding, Problems() if problems is None else problems)
    utterances: list[Utterance] = []
    for are_audio, paths in groupby(_paths(inputs, need_text), _is_audio):
        if are_audio:
            utterances += reader.audio_files(paths)
        else:
            utterances += chain.from_iterable(map(reader.manifest_or_folder, paths))
    return with_unique_ids(utterances)


def _paths(inputs: Sequence[str], need_text: bool) -> list[Path]:
    paths: list[Path] = []
    for name in inputs:
        try:
            paths += expand([name], folders=True)
        except InputError:
            # A missing recording is named when it is decoded, so that the others go on.
            if need_text or not has_audio_suffix(name) or "*" in name or "?" in name:
                raise
            paths.append(user_path(name))
    # `clips/*` also matches the transcripts.
    beside = {path.with_suffix(".txt") for path in paths if has_audio_suffix(path.name)}
    return [path for path in paths if path not in beside]


def _is_audio(path: Path) -> bool:
    """Go by the suffix, so that a broken file is named when it is decoded, or else ask the decoders."""
    if has_audio_suffix(path.name):
        return not os.path.isdir(path)
    if os.path.isfile(path) and path.suffix.lower() not in _ARCHIVE_SUFFIXES and not is_text(path):
        with suppress(InputError):
            return bool(native_rate(str(path)))
    return False


class _Reader:
    def __init__(self, need_text: bool, encoding: str | None, problems: Problems):
        self._need_text, self._encoding, self._problems = need_text, encoding, problems

    def audio_files(self, paths: Iterable[Path]) -> list[Utterance]:
        return self._usable(file_entry(path, path.stem, self._need_text, self._encoding) for path in paths)

    def manifest_or_folder(self, path: Path) -> list[Utterance]:
        if os.path.isfile(path / "wav.scp"):
            return self._kaldi(path)
        if path.name == "wav.scp":
            return self._kaldi(path.parent)
        if not os.path.isdir(path):
            return self._manifest(str(path))
        # Hugging Face's layout. Other corpora use these names for files with no header.
        for metadata in filter(os.path.isfile, (path / "metadata.csv", path / "metadata.jsonl")):
            if "file_name" in next(read_lines(metadata, self._encoding), ""):
                return self._manifest(str(metadata))
        entries = folder_entries(path, self._need_text, self._encoding)
        return self._usable(entries, InputError("has no audio files, and no wav.scp", path))

    def _kaldi(self, folder: Path) -> list[Utterance]:
        entries = kaldi_entries(folder, self._need_text, self._encoding)
        empty = InputError("lists no utterances", folder)
        utterances = self._usable(entries, empty, gaps=() if self._need_text else (NO_AUDIO,))
        return located(utterances, toolkit_bases(Path(absolute(folder))))

    def _manifest(self, file: str) -> list[Utterance]:
        table = self._table(file)
        empty = InputError("lists no utterances", file)
        # A manifest that comes through a pipe has no folder of its own.
        is_piped = not os.path.isfile(file) or file.startswith(("/dev/stdin", "/dev/fd/"))
        folder = Path.cwd() if is_piped else Path(absolute(file)).parent
        if any(map(is_lhotse, table.sample)):
            utterances = self._usable(lhotse_entries(table, file), empty, gaps=(AUGMENTED,))
            return located(utterances, toolkit_bases(folder))
        if not any(row.cells for row in table.sample):
            # With no row to find the columns by, the faults of the rows say what is wrong.
            faults = (Unusable(row.fault or "no fields", file, row.line) for row in table.sample)
            return self._usable(faults, empty)
        columns = Columns(table.columns, file, self._need_text)
        return columns.resolved(self._usable(columns.entries(self._noting(table, file)), empty), folder)

    def _table(self, file: str) -> Table:
        start, text = peek(read_text(file, self._encoding, file), _SAMPLE_CHARACTERS)
        if _ONE_JSON_VALUE.match(start.lstrip(BOM)) and not _JSON_LINES.search(start):
            return Table(file, _json_rows(text, file))
        table = text_table(split_lines(text, file), file, is_header)
        if table.sample and not table.has_header:
            raise InputError(
                "is neither audio nor a manifest: a manifest needs a header that names its columns, "
                "such as audio and text",
                file,
                table.sample[0].line,
            )
        return table

    def _noting(self, rows: Iterable[Row], file: str) -> Iterator[Row]:
        for row in rows:
            if row.doubt:
                self._problems.add(row.doubt, file, row.line, dropped=False)
            yield row

    def _usable(
        self,
        entries: Iterable[Utterance | Unusable],
        if_empty: InputError | None = None,
        gaps: Collection[str] = (),
    ) -> list[Utterance]:
        checked = (
            Unusable("no transcript", entry.file, entry.line)
            if self._need_text and isinstance(entry, Utterance) and entry.text is None
            else entry
            for entry in entries
        )
        return list(self._problems.screen(checked, if_empty or InputError("no audio is given"), gaps))


def _json_rows(pieces: Iterable[str], file: str) -> Iterator[Row]:
    """The items of one JSON value, numbered from 1 in place of lines."""
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        if (size := size + len(piece)) > limits.JSON_DOCUMENT_CHARACTERS:
            cause = f"one JSON value may have {limits.JSON_DOCUMENT_CHARACTERS:,} characters at most"
            raise InputError(f"{cause}; write it as JSON Lines", file)
    outermost: list[tuple[str, object]] = []

    def keeping_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        outermost[:] = pairs  # A dictionary would hide an id that repeats.
        return dict(pairs)

    try:
        value = json.loads(
            "".join(held).lstrip(BOM), parse_int=str, strict=False, object_pairs_hook=keeping_repeats
        )
        items = [("", item) for item in value] if isinstance(value, list) else outermost
        for number, (key, item) in enumerate(items, 1):
            row = json_row(json.dumps(item), file, number)
            yield row._replace(cells=row.cells | {"id": key}) if key and not row.fault else row
    except json.JSONDecodeError as error:
        raise InputError(f"not valid JSON: {error.msg}", file, error.lineno) from None
    except RecursionError:
        raise InputError(f"JSON nests deeper than {limits.JSON_DEPTH} levels", file) from None
