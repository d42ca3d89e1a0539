"""Utterances from manifests, folders and audio files. No audio is decoded here."""

# os.path answers False where pathlib raises, as for a forbidden folder.
# ruff: noqa: PTH112, PTH113

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from pathlib import Path

from dragoman.corpora.problems import Problems, Unusable
from dragoman.corpora.speech.columns import Columns, is_header
from dragoman.corpora.speech.folders import file_entry, folder_entries
from dragoman.corpora.speech.json_document import document_rows, is_json_document
from dragoman.corpora.speech.kaldi import NO_AUDIO, kaldi_entries
from dragoman.corpora.speech.lhotse import AUGMENTED, is_lhotse, lhotse_entries
from dragoman.corpora.speech.paths import (
    absolute,
    folder_of,
    has_audio_suffix,
    is_audio,
    located,
    toolkit_bases,
)
from dragoman.corpora.speech.utterance import Utterance, with_unique_ids
from dragoman.corpora.tables import Row, text_table
from dragoman.errors import InputError
from dragoman.storage import user_path
from dragoman.text.lines import expand, peek, read_lines, read_text, split_lines

__all__ = ["Utterance", "read_utterances"]

_SAMPLE_CHARACTERS = 2**16
_SAMPLE_ROWS = 200


def read_utterances(
    inputs: Sequence[str], *, need_text: bool, encoding: str | None = None, problems: Problems | None = None
) -> list[Utterance]:
    """Read paths and globs in order. Rows that cannot be used go to `problems`, and the ids are unique."""
    reader = _Reader(need_text, encoding, Problems() if problems is None else problems)
    utterances: list[Utterance] = []
    for are_audio, paths in groupby(_paths(inputs, need_text), is_audio):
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
        names, sample, rows = self._rows(file)
        empty = InputError("lists no utterances", file)
        if any(map(is_lhotse, sample)):
            utterances = self._usable(lhotse_entries(rows, file), empty, gaps=(AUGMENTED,))
            return located(utterances, toolkit_bases(folder_of(file)))
        if not any(row.cells for row in sample):
            # With no row to find the columns by, the faults of the rows say what is wrong.
            return self._usable((Unusable(row.fault or "no fields", file, row.line) for row in sample), empty)
        columns = Columns(names, file, self._need_text)
        return columns.resolved(
            self._usable(columns.entries(self._noting(rows, file)), empty), folder_of(file)
        )

    def _rows(self, file: str) -> tuple[list[str], list[Row], Iterable[Row]]:
        """The names of the columns, the first rows, and all rows."""
        start, text = peek(read_text(file, self._encoding, file), _SAMPLE_CHARACTERS)
        if is_json_document(start):
            rows = document_rows(text, file)
            sample = list(islice(rows, _SAMPLE_ROWS))
            return (
                list(dict.fromkeys(name for row in sample for name in row.cells)),
                sample,
                chain(sample, rows),
            )
        table = text_table(split_lines(text, file), file, is_header)
        if table.sample and not table.has_header:
            raise InputError(
                "is neither audio nor a manifest: a manifest needs a header that names its columns, "
                "such as audio and text",
                file,
                table.sample[0].line,
            )
        return table.columns, table.sample, table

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
