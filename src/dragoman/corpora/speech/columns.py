"""Manifests with named columns: ours, and those of Common Voice, NeMo, SpeechBrain and Hugging Face."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path, PureWindowsPath

from dragoman.audio.decoding import SAMPLE_RATE, Clip, native_rate
from dragoman.corpora.problems import Unusable
from dragoman.corpora.speech.utterance import (
    BAD_TIMES,
    DerivedId,
    Entries,
    Utterance,
    is_span,
    located,
    seconds,
    toolkit_bases,
)
from dragoman.corpora.tables import Row, column_name
from dragoman.errors import InputError
from dragoman.text.lines import clean, one_line

# Names without their spaces and punctuation. Where a table has several for one role, the earlier counts.
_TOOLKIT_AUDIO = ("audiofilepath", "wav", "wavfile")
_NAMES = {
    "audio": (
        *("audio", *_TOOLKIT_AUDIO, "path", "audiopath", "audiofile"),
        *("filepath", "filename", "file", "wavpath", "wavfilename"),
    ),
    "text": ("text", "sentence", "transcription", "transcript", "wrd", "words"),
    "id": ("id", "utteranceid", "uttid"),
    "speaker": ("speaker", "speakerid", "spkid", "clientid"),
    "start": ("start", "offset", "starttime", "wavstart"),
    "end": ("end", "endtime", "stop", "wavstop"),
    "duration": ("duration",),
}
_BAD_SAMPLES = "a start and stop that are not sample numbers in order (for seconds, name them start and end)"


def is_header(names: list[str]) -> bool:
    return any(_bare(name) in _NAMES["audio"] for name in names)


class Columns:
    """How to read the rows of one manifest, given its header or the keys of its first objects."""

    def __init__(self, names: Sequence[str], file: str, need_text: bool):
        self._file = file
        self._roles = _roles(tuple(names))
        self._counts_samples = "wav.file" in names or {"wav", "stop"} <= set(names)
        for role in ("audio", "text") if need_text else ("audio",):
            if role not in self._roles:
                is_lhotse = "recording_id" in names or {"sampling_rate", "num_samples"} <= set(names)
                advice = "of Lhotse's manifests, give the cuts" if is_lhotse else f"name one of them {role}"
                raise InputError(f"has no {role} column among {', '.join(names[:20])}; {advice}", file)
        for column in self._roles.values():
            if names.count(column) > 1:
                raise InputError(f"more than one column is named {column}; rename all but one", file)

    def entries(self, rows: Iterable[Row]) -> Entries:
        """Paths and times are still as written. `resolved` completes them."""
        for row in rows:
            entry = row.fault or self._utterance(row)
            yield Unusable(entry, self._file, row.line) if isinstance(entry, str) else entry

    def resolved(self, utterances: list[Utterance], folder: Path) -> list[Utterance]:
        name = _bare(self._roles["audio"])
        bases = toolkit_bases(folder) if name in _TOOLKIT_AUDIO else [folder]
        if name == "path" and (folder / "clips").is_dir():  # Common Voice
            bases.insert(0, folder / "clips")
        utterances = located(utterances, bases)
        return _in_seconds(utterances) if self._counts_samples else utterances

    def _cells(self, row: Row) -> dict[str, str]:
        """The cells by role."""
        if row.fields is None:
            return {role: row.cells[name].strip() for role, name in self._roles.items() if name in row.cells}
        # A JSON object may have keys that the first ones lacked, and values that are not text.
        odd = {
            column_name(key): value for key, value in row.fields.items() if not isinstance(value, str | dict)
        }
        cells = {role: row.cells[name].strip() for role, name in _roles(tuple(row.cells)).items()}
        for role, name in _roles(tuple(odd)).items():
            if role == "text" and odd[name] is None and not cells.get("text"):
                cells.pop("text", None)
            elif role in ("start", "end", "duration") and odd[name] is not None:
                cells[role] = "not a number"
        return cells

    def _utterance(self, row: Row) -> Utterance | str:
        """The utterance, or why there is none."""
        cells = self._cells(row)
        path = cells.get("audio")
        if not path:
            return "no audio file is named"
        if re.match(r"\w{2,}://", path):
            return "a URL, where a file is needed; download the audio first"
        start, end = _samples(cells) if self._counts_samples else _times(cells)
        if not is_span(start, end):
            return _BAD_SAMPLES if self._counts_samples else BAD_TIMES
        return Utterance(
            clean(one_line(cells.get("id", ""))) or DerivedId(clean(PureWindowsPath(path).stem)),
            Clip(path, start, end),
            clean(one_line(cells["text"])) if "text" in cells else None,
            self._file,
            row.line,
            clean(cells.get("speaker", "")) or None,
        )


def _bare(column: str) -> str:
    """`starttime` for `start_time` or `start time (s)`."""
    return re.sub(r"\((s|sec|seconds)\)$|[\W_]", "", column)


@lru_cache(maxsize=256)
def _roles(columns: tuple[str, ...]) -> dict[str, str]:
    """The column for each role that has one."""
    by_name = {_bare(column): column for column in reversed(columns)}
    found = {role: [by_name[name] for name in names if name in by_name] for role, names in _NAMES.items()}
    return {role: columns[0] for role, columns in found.items() if columns}


def _times(cells: dict[str, str]) -> tuple[float, float | None]:
    start = seconds(cells.get("start") or "0")
    if cells.get("end"):
        end = seconds(cells["end"])
        return start, None if end == -1 else end
    # A duration alone only describes the file, and is often rounded. NeMo writes 0 for the rest of it.
    duration = seconds(cells.get("duration") or "0") if cells.get("start") else 0
    return start, start + duration if duration else None


def _samples(cells: dict[str, str]) -> tuple[float, float | None]:
    first = cells.get("start") or "0"
    written = first, cells.get("end") or first
    start, stop = (float(text) if re.fullmatch(r"\d+(\.0)?", text) else -1 for text in written)
    # To SpeechBrain, a stop equal to the start is the end of the file.
    return start, None if stop == start else stop


def _in_seconds(utterances: list[Utterance]) -> list[Utterance]:
    @cache
    def rate_of(path: str) -> int:
        try:
            return native_rate(path)
        except InputError:
            return SAMPLE_RATE  # The file is named when it is decoded.

    def converted(clip: Clip) -> Clip:
        rate = rate_of(clip.path) if clip.start or clip.end else 1
        return Clip(clip.path, clip.start / rate, None if clip.end is None else clip.end / rate)

    return [item._replace(clip=converted(item.clip)) for item in utterances]
