"""Utterances from manifests, folders and audio files."""

# os.path answers False where pathlib raises, as for a forbidden folder.
# ruff: noqa: PTH112, PTH113

import json
import logging
import os
import re
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, groupby, repeat
from pathlib import Path
from types import MappingProxyType

from dragoman import limits
from dragoman.audio.decoding import native_rate
from dragoman.corpora.binary_tables import binary_table, open_parquet, reading
from dragoman.corpora.problems import Problems, Unusable
from dragoman.corpora.speech import folders, layouts
from dragoman.corpora.speech.annotations import UNLABELLED, is_annotated
from dragoman.corpora.speech.columns import Columns, is_header
from dragoman.corpora.speech.utterance import Utterance, absolute, located, toolkit_bases, with_unique_ids
from dragoman.corpora.tables import Row, Table, json_row, text_table
from dragoman.errors import InputError
from dragoman.storage import user_path
from dragoman.text.lines import BOM, check_size, expand, peek, read_lines, read_text, split_lines

_ROLES = ("audio", "text", "translation", "start", "end", "speaker", "id")
_UNTRANSLATED = "no translation"
_SAMPLE_CHARACTERS = 2**16
_BATCH_ROWS = 8
# FFmpeg would find the MP3 frames inside these.
_ARCHIVE_SUFFIXES = (".parquet", ".parq", ".pq", ".arrow", ".tar", ".zip")
# A list of objects, or SpeechBrain's objects by id; unless another object starts on a later line.
_ONE_JSON_VALUE = re.compile(r'\s*(\[\s*[{\]]|\{\s*"(?!audio"|wav"|recording")[^"]*"\s*:\s*\{)')
_JSON_LINES = re.compile(r"\}\s*[\r\n]\s*\{")


def read_utterances(
    inputs: Sequence[str],
    *,
    need_text: bool,
    translated: bool = False,
    encoding: str | None = None,
    problems: Problems | None = None,
    columns: Mapping[str, str] = MappingProxyType({}),
    track: int | None = None,
    unpack_to: Path | None = None,
) -> list[Utterance]:
    """Read paths and globs in order. Rows that cannot be used go to `problems`, and the ids are unique.

    `columns` maps roles to names. Audio inside Parquet is written to `unpack_to`, or to a temporary folder.
    If `translated`, each has a translation: if no input has a column for that, its text.
    """
    for role in columns:
        if role not in _ROLES:
            raise InputError(f"speech data has no --column {role}; its roles are {', '.join(_ROLES)}")
    if need_text and "translation" in columns and not translated:
        raise InputError(
            "--column translation is for speech translation: give --source-lang and another --target-lang"
        )
    roles = ("text", "translation")[: need_text + translated]
    reader = _Reader(roles, encoding, Problems() if problems is None else problems, columns, unpack_to)
    utterances: list[Utterance] = []
    listed = _paths(inputs, need_text, reader.sidecars)
    reader.names_tiers = bool(listed[1:]) and any(
        is_annotated(each.name) or os.path.isdir(each) for each in listed
    )
    for are_audio, paths in groupby(listed, _is_audio):
        if are_audio:
            utterances += reader.audio_files(paths)
        else:
            utterances += chain.from_iterable(map(reader.manifest_or_folder, paths))
    if track is not None:
        utterances = [item._replace(clip=item.clip._replace(track=track)) for item in utterances]
    if need_text and translated:
        entries = _translated(utterances, "translation" in columns)
        utterances = [*reader.problems.screen(entries, InputError("no audio is given"), [_UNTRANSLATED])]
    return with_unique_ids(utterances)


def _paths(inputs: Sequence[str], need_text: bool, sidecars: folders.Sidecars) -> list[Path]:
    paths: list[Path] = []
    for name in inputs:
        try:
            paths += expand([name], folders=True)
        except InputError:
            # A missing recording is named when it is decoded, so that the others go on.
            if need_text or not folders.has_audio_suffix(name) or "*" in name or "?" in name:
                raise
            paths.append(user_path(name))
    # `clips/*` also matches the transcripts.
    audio = (path for path in paths if folders.has_audio_suffix(path.name))
    beside = {text for path in audio for text in sidecars.possible(path)}
    return [path for path in paths if path not in beside]


def _is_audio(path: Path) -> bool:
    """Go by the suffix, so that a broken file is named when it is decoded, or else ask the decoders."""
    if folders.has_audio_suffix(path.name):
        return not os.path.isdir(path)
    is_known = path.suffix.lower() in _ARCHIVE_SUFFIXES or is_annotated(path.name)
    if os.path.isfile(path) and not is_known and not folders.is_text(path):
        with suppress(InputError):
            return bool(native_rate(str(path)))
    return False


@dataclass
class _Reader:
    roles: Sequence[str]  # those with text, of which an utterance needs one
    encoding: str | None
    problems: Problems
    columns: Mapping[str, str]
    unpack_to: Path | None
    names_tiers: bool = False  # `columns` may be meant for another input than a table

    @property
    def sidecars(self) -> folders.Sidecars:
        return folders.Sidecars(self.columns, self.roles, self.encoding)

    def audio_files(self, paths: Iterable[Path]) -> list[Utterance]:
        self._note_unused("audio files", "text", "translation")
        return self._usable(self.sidecars.of_files(paths))

    def manifest_or_folder(self, path: Path) -> list[Utterance]:
        if os.path.isfile(path / "wav.scp"):
            return self._kaldi(path)
        if path.name == "wav.scp":
            return self._kaldi(path.parent)
        if is_annotated(path.name) and not os.path.isdir(path):
            self._note_unused("tiers or subtitles", "text", "translation")
            return self._usable(self.sidecars.of_annotated(path), InputError("has no annotations", path))
        if not os.path.isdir(path):
            return self._manifest(str(path))
        if metadata := self._metadata(path):
            return self._manifest(str(metadata))
        self._note_unused("a folder", "audio", "text", "translation")
        entries = self.sidecars.of_folder(path)
        try:
            return self._usable(entries, InputError("has no audio files, and no wav.scp", path))
        except InputError as error:
            raise InputError(
                error.cause + ("" if is_annotated(str(error.file)) else folders.advice(path)),
                error.file,
                error.line,
            ) from None

    def _metadata(self, folder: Path) -> Path | None:
        """Hugging Face's table. Other corpora use its name for files with no header."""
        if self.columns.get("text", "").startswith("."):
            return None
        for path in filter(
            os.path.isfile, (folder / f"metadata.{form}" for form in ("csv", "jsonl", "parquet"))
        ):
            if path.suffix == ".parquet" or "file_name" in next(read_lines(path, self.encoding), "").lower():
                return path
        return None

    def _note_unused(self, source: str, *roles: str) -> None:
        """Not a refusal, since the same flags serve all inputs, and another may be a table."""
        if unused := [role for role in self.columns if role not in roles]:
            logging.getLogger(__name__).warning(
                "--column %s has no effect on %s.", " and ".join(unused), source
            )

    def _kaldi(self, folder: Path) -> list[Utterance]:
        self._note_unused("a Kaldi folder")
        entries = layouts.kaldi_entries(folder, bool(self.roles), self.encoding)
        empty = InputError("lists no utterances", folder)
        utterances = self._usable(entries, empty, gaps=() if self.roles else (layouts.NO_AUDIO,))
        return located(utterances, toolkit_bases(Path(absolute(folder))))

    def _manifest(self, file: str) -> list[Utterance]:
        table = self._table(file)
        empty = InputError("lists no utterances", file)
        # A manifest that comes through a pipe has no folder of its own.
        is_piped = not os.path.isfile(file) or file.startswith(("/dev/stdin", "/dev/fd/"))
        folder = Path.cwd() if is_piped else Path(absolute(file)).parent
        if any(map(layouts.is_lhotse, table.sample)):
            self._note_unused("Lhotse cuts")
            utterances = self._usable(layouts.lhotse_entries(table, file), empty, gaps=(layouts.AUGMENTED,))
            return located(utterances, toolkit_bases(folder))
        if not any(row.cells or row.fields is not None for row in table.sample):
            # With no row to find the columns by, the faults of the rows say what is wrong.
            faults = (Unusable(row.fault or "no fields", file, row.line) for row in table.sample)
            return self._usable(faults, empty)
        given = {
            role: name for role, name in self.columns.items() if table.find(name) or not self.names_tiers
        }
        self._note_unused(file, *given)
        columns = Columns(table, given, self.roles, self.problems)
        embedded = table.binary.get(columns.embedded or "")
        files = _unpacked(file, embedded, self.unpack_to) if embedded else repeat(None)
        return columns.resolved(self._usable(columns.entries(files), empty), folder)

    def _table(self, file: str) -> Table:
        names_columns = partial(is_header, given=self.columns)
        if table := binary_table(file, names_columns):
            return table
        start, text = peek(read_text(file, self.encoding, file), _SAMPLE_CHARACTERS)
        if _ONE_JSON_VALUE.match(start.lstrip(BOM)) and not _JSON_LINES.search(start):
            return Table(file, _json_rows(text, file))
        return text_table(split_lines(text, file), file, names_columns)

    def _usable(
        self,
        entries: Iterable[Utterance | Unusable],
        if_empty: InputError | None = None,
        gaps: Collection[str] = (),
    ) -> list[Utterance]:
        if self.roles:
            entries = (
                Unusable("no transcript", each.file, each.line)
                if isinstance(each, Utterance)
                and each.text is None
                and not (self.roles[1:] and each.translation is not None)
                else each
                for each in entries
            )
        usual = (*gaps, UNLABELLED)
        return list(self.problems.screen(entries, if_empty or InputError("no audio is given"), usual))


def _translated(utterances: list[Utterance], is_named: bool) -> Iterator[Utterance | Unusable]:
    """Where any has a translation, the text of the others must not pass for one."""
    has_own = is_named or any(each.translation is not None for each in utterances)
    for each in utterances:
        if not has_own:
            yield each._replace(text=None, translation=each.text)
        else:
            yield each if each.translation else Unusable(_UNTRANSLATED, each.file, each.line)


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


def _unpacked(file: str, column: str, folder: Path | None) -> Iterator[str | None]:
    """Write out each row's audio: training reads clips in any order, and Parquet gives only whole pages.

    Without a `folder`, the files last as long as the process.
    """
    folder = (folder or Path(_scratch().name)).absolute()
    for number, content in enumerate(_contents(file, column), 1):
        if not content:
            yield None
            continue
        # The name follows the content, so a run that resumes finds its files, and never a stale one.
        path = folder / f"{Path(file).stem}-{number}-{zlib.crc32(content):08x}"
        try:
            if not path.exists() or path.stat().st_size != len(content):
                folder.mkdir(parents=True, exist_ok=True)
                # Each process of a run may be writing the same file.
                draft = folder / f".{os.getpid()}"
                draft.write_bytes(content)
                draft.replace(path)
        except OSError as error:
            raise InputError(f"its audio cannot be unpacked into {folder}: {error.strerror}", file) from None
        yield str(path)


def _contents(file: str, column: str) -> Iterator[bytes | None]:
    size, stored = 0, Path(file).stat().st_size
    with closing(open_parquet(file)) as parquet, reading(file, "Parquet"):
        for batch in parquet.iter_batches(_BATCH_ROWS, columns=[column], use_threads=False):
            for value in batch.column(0).to_pylist():
                while isinstance(value, dict):
                    [value] = value.values()
                size += len(value or b"")
                check_size(size, stored, file)
                yield value


@cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="dragoman-audio-")
