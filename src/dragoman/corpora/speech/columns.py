"""Manifests with named columns: ours, and those of Common Voice, NeMo, SpeechBrain and Hugging Face."""

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from pathlib import Path, PureWindowsPath

from dragoman.audio.decoding import SAMPLE_RATE, Clip, native_rate, read_audio
from dragoman.corpora.problems import Problems, Unusable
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
from dragoman.corpora.tables import Row, Table, column_name
from dragoman.errors import InputError
from dragoman.text.lines import clean, one_line

# Names without their spaces, punctuation or unit. Where a table has several for one role, the earlier counts.
_TOOLKIT_AUDIO = ("audiofilepath", "wav", "wavfile")
_TIME_NAMES = {
    "start": ("start", "onset", "offset", "starttime", "wavstart", "begin", "begintime", "tmin"),
    "end": ("end", "endtime", "stop", "wavstop", "stoptime", "tmax"),
    "duration": ("duration",),
}
_NAMES = {
    "audio": (
        *("audio", *_TOOLKIT_AUDIO, "path", "audiopath", "audiofile"),
        *("filepath", "filename", "file", "wavpath", "wavfilename"),
    ),
    "text": ("text", "sentence", "transcription", "transcript", "wrd", "words", "srctext"),
    "translation": ("translation", "tgttext"),
    "id": ("id", "utteranceid", "uttid"),
    "speaker": ("speaker", "speakerid", "spkid", "clientid"),
    **_TIME_NAMES,
}
# ELAN writes "Begin Time - ss.msec" and "- hh:mm:ss.ms", which are seconds, and "- msec", which is not.
_UNIT = re.compile(
    r"(?:[\W_]+in)?[\W_]*(?:(?P<milliseconds>ms|msecs?|millis|milliseconds?)|(?P<samples>samples?)"
    r"|(?:hh:)?(?:mm:)?ss(?:\.ms|\.msec)?|s|secs?|seconds?)\W*$"
)
_OTHER_UNIT = re.compile(
    r"frame|sample|minute|(centi|milli|micro|nano)s|(?<![a-z])(min|[cmuµn]s(ec)?)(?![a-z])"
)
_BOUND = re.compile(
    r"start|begin|onset|offset|finish|(?<![a-z])(end|stop)|^(from|to|until|in|out|t\d)([\W_]|$)"
)
_NUMBER = re.compile(r"\s*\d[\d.,:]* ?(ms|s|sec)?\s*")
_GROUPED = re.compile(r"\s*[1-9]\d?,\d{3}\s*")
_COMMA = "a time such as 1,200, which is read as 1.2 seconds"
_BAD_SAMPLES = "a start and stop that are not sample numbers in order (for seconds, name them start and end)"
_CHOOSE_TIMES = "--column start=NAME --column end=NAME"
_MANY_TEXTS = f"one of several texts for a file that is read to its end; for times, give {_CHOOSE_TIMES}"
_SAME_SECONDS = 0.05
_CLIPS_TRIED = 20

_Span = tuple[float, float | None]


def is_header(names: list[str], given: Mapping[str, str]) -> bool:
    if "audio" in given and column_name(given["audio"]) in names and not given["audio"].isdigit():
        return True
    return any(_bare(name) in _NAMES["audio"] for name in names)


class Columns:
    """How to read the rows of one manifest. `given` is what `--column` says."""

    def __init__(self, table: Table, given: Mapping[str, str], needed: Collection[str], problems: Problems):
        """One of the `needed` roles, if there are any, must have a column."""
        self._table = table
        self._problems = problems
        # Whoever names a column has seen them all, and gets a warning where others get a refusal.
        self._is_informed = bool(given)
        # The column of Parquet that holds the audio itself, if there is one.
        self.embedded = _embedded(table, given.get("audio"))
        self._given = {
            role: self._chosen(role, name)
            for role, name in given.items()
            if role != "audio" or not self.embedded
        }
        self._roles_of = cache(self._find_roles)
        self._roles = self._roles_of(tuple(table.columns))
        self._seen = set(table.columns)
        is_speechbrain = "wav.file" in self._seen or {"wav", "start", "stop"} <= self._seen
        self._counts_samples = is_speechbrain or _unit(self._roles.get("start", "")) == "samples"
        self._check_roles(needed)
        self._doubt = self._check_overlooked(table.sample, self._roles)
        self._check_times()
        bounds = [
            row.cells.get(self._roles.get(role, ""), "") for row in table.sample for role in _TIME_NAMES
        ]
        self._has_decimal_commas = any("," in cell and not _GROUPED.fullmatch(cell) for cell in bounds)

    def entries(self, unpacked: Iterator[str | None]) -> Entries:
        """`unpacked` has the file of each row's embedded audio. `resolved` completes paths and times."""
        for row, file in zip(self._table, unpacked, strict=False):
            entry = row.fault or self._utterance(row, file)
            yield Unusable(entry, self._table.file, row.line) if isinstance(entry, str) else entry

    def resolved(self, utterances: list[Utterance], folder: Path) -> list[Utterance]:
        name = _bare(self._roles.get("audio", ""))
        bases = toolkit_bases(folder) if name in _TOOLKIT_AUDIO or self._table.binary else [folder]
        if name == "path" and (folder / "clips").is_dir():  # Common Voice
            bases.insert(0, folder / "clips")
        utterances = located(utterances, bases)
        self._check_repeats(utterances)
        return (
            _in_seconds(utterances)
            if self._counts_samples
            else _without_old_times(utterances, self._problems)
        )

    def _chosen(self, role: str, name: str) -> str:
        inner = f"{column_name(name)}.path"
        return inner if role == "audio" and inner in self._table.columns else self._table.column(role, name)

    def _find_roles(self, columns: tuple[str, ...]) -> dict[str, str]:
        """The column for each role that has one."""
        roles = {role: column for role, column in self._given.items() if column in columns}
        if self.embedded and (path := self.embedded.removesuffix("bytes") + "path") in columns:
            roles["audio"] = path
        for role, names in _NAMES.items():
            if role in roles or role in self._given:
                continue
            if role == "end" and _stem(roles.get("start", "")) == "onset":
                names = (*names, "offset")
            # A file's name may serve as the id too.
            free = [column for column in columns if role == "audio" or column not in roles.values()]
            plain = _stem if role in _TIME_NAMES else _bare
            by_name = {plain(column): column for column in reversed(free)}
            if found := [by_name[name] for name in names if name in by_name]:
                roles[role] = found[0]
        return roles

    def _check_roles(self, needed: Collection[str]) -> None:
        table = self._table
        missing = [] if "audio" in self._roles or self.embedded else ["audio"]
        if missing and ("recording_id" in self._seen or {"sampling_rate", "num_samples"} <= self._seen):
            raise table.unclear("has no audio column (of Lhotse's manifests, give the cuts)", "audio")
        if needed and self._roles.keys().isdisjoint(needed):
            missing.append("text")
        if missing and not table.has_header:
            raise table.unclear("is not audio, and a manifest needs a header such as audio, text", *missing)
        if missing:
            raise table.unclear(f"has no {' or '.join(missing)} column", *missing)
        for role, column in self._roles.items():
            if table.columns.count(column) > 1:
                raise table.unclear(f"more than one column is named {column}; rename all but one", role)

    def _check_times(self) -> None:
        start, end = self._roles.get("start"), self._roles.get("end")
        if end and not start and "end" not in self._given and not self._counts_samples:
            raise self._table.unclear(f"has an end, {end}, but no start", "start", "end")
        used = [start, end or self._roles.get("duration")] if start else [end]
        units = {_unit(column) for column in used if column}
        if None in units or ("samples" in units and not (len(units) == 1 and start and end)):
            cause = "times must be seconds or milliseconds, or else samples at both the start and the end"
            raise self._table.unclear(cause, "start", "end")

    def _check_overlooked(self, rows: Sequence[Row], roles: dict[str, str]) -> str | None:
        """Refuse what seem to be times that would not be used, or return a doubt about them."""
        bounds, others = _overlooked(rows, roles)
        is_settled = "start" in roles and ("end" in roles or "duration" in roles)
        if bounds and not is_settled and not self._is_informed:
            cause = f"cannot tell whether to cut the audio by {' and '.join(bounds)}"
            raise self._table.unclear(f"{cause} (if not, give only --column audio=NAME)", "start", "end")
        if ignored := bounds or ([] if is_settled else others):
            return f"the audio is not cut by {' and '.join(ignored)}; to do so, give {_CHOOSE_TIMES}"
        return None

    def _check_repeats(self, utterances: list[Utterance]) -> None:
        """Rows that differ, but all run to the end of one file, are mostly segments without their times."""
        unbounded = [item for item in utterances if item.clip.end is None]
        texts, unbounded_texts = _count_texts(utterances), _count_texts(unbounded)
        # The last segment of a file may lack its end.
        repeats = [
            item for item in unbounded if (unbounded_texts if item.clip.start else texts)[item.clip.path] > 1
        ]
        spare = _spare_numbers(self._table.sample, self._roles.values())
        has_candidates = len(spare) >= (1 if "start" in self._roles else 2)
        if 2 * len(repeats) > len(utterances) and has_candidates and not self._is_informed:
            raise self._table.unclear("lists a file many times, with no start and end", "start", "end")
        for item in repeats:
            if item.text is not None:
                self._problems.add(_MANY_TEXTS, item.file, item.line, dropped=False)

    def _cells(self, row: Row) -> tuple[dict[str, str], dict[str, str]]:
        """The cells by role, and the columns that they are from."""
        # A JSON object may have keys that the first ones lacked, and values that are not text.
        roles = self._roles if row.fields is None else self._roles_of(tuple(row.cells))
        if not row.cells.keys() <= self._seen:
            self._seen.update(row.cells)
            self._doubt = self._check_overlooked([row], roles) or self._doubt
        cells = {role: row.cells[name].strip() for role, name in roles.items() if name in row.cells}
        fields = (row.fields or {}).items()
        odd = {column_name(key): value for key, value in fields if not isinstance(value, str | dict)}
        for role, name in self._roles_of(tuple(odd)).items():
            if role in ("text", "translation") and odd[name] is None and not cells.get(role):
                cells.pop(role, None)
            elif role in _TIME_NAMES and odd[name] is not None:
                cells[role] = "not a number"
        return cells, roles

    def _utterance(self, row: Row, unpacked: str | None) -> Utterance | str:
        """The utterance, or why there is none."""
        cells, roles = self._cells(row)
        written, file = cells.get("audio", ""), self._table.file
        path = unpacked or written
        if not path:
            return "no audio file is named"
        if re.match(r"\w{2,}://", path):
            return "a URL, where a file is needed; download the audio first"
        if "." not in written and row.fields is None and self._is_second_header(row, written):
            raise InputError("a second header with other columns; give each table as a file", file, row.line)
        start, end = _span_in_samples(cells) if self._counts_samples else _span(cells, roles)
        if not is_span(start, end):
            return _BAD_SAMPLES if self._counts_samples else BAD_TIMES
        no_start = "an end with no start, which is read from 0" if end and not cells.get("start") else None
        is_grouped = any(_GROUPED.fullmatch(cells.get(role, "")) for role in ("start", "end"))
        comma = _COMMA if is_grouped and not self._has_decimal_commas else None
        for doubt in filter(None, (row.doubt, self._doubt, no_start, comma)):
            self._problems.add(doubt, file, row.line, dropped=False)
        name = PureWindowsPath(written).stem or f"{Path(file).stem}-{row.line}"
        return Utterance(
            clean(one_line(cells.get("id", ""))) or DerivedId(clean(name)),
            Clip(path, start, end),
            clean(one_line(cells["text"])) if "text" in cells else None,
            file,
            row.line,
            clean(cells.get("speaker", "")) or None,
            clean(one_line(cells["translation"])) if "translation" in cells else None,
        )

    def _is_second_header(self, row: Row, audio: str) -> bool:
        """As `cat` makes one: where a path should be, there is the name of a column."""
        name = column_name(audio)
        is_name = name in self._table.columns or any(_bare(name) in names for names in _NAMES.values())
        return is_name and is_header(list(map(column_name, row.cells.values())), self._given)


def _embedded(table: Table, given: str | None) -> str | None:
    names = _NAMES["audio"] if given is None else [_bare(column_name(given)).removesuffix("bytes")]
    by_name = {_bare(column).removesuffix("bytes"): column for column in table.binary}
    return next((by_name[name] for name in names if name in by_name), None)


def _count_texts(utterances: list[Utterance]) -> Counter[str]:
    texts = {
        (item.clip.path, item.translation or item.line if item.text is None else item.text)
        for item in utterances
    }
    return Counter(path for path, _ in texts)


def _bare(column: str) -> str:
    return re.sub(r"[\W_]", "", column)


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


def _without_old_times(utterances: list[Utterance], problems: Problems) -> list[Utterance]:
    """Data sets such as AMI hold each segment cut out already, with its times in the whole recording."""
    counts = Counter(item.clip.path for item in utterances)
    clips = [item.clip for item in utterances if item.clip.start and counts[item.clip.path] == 1]
    cut = set(filter(_is_cut, clips)) if any(map(_is_cut, clips[:_CLIPS_TRIED])) else set()
    for item in (item for item in utterances if item.clip in cut):
        problems.add(
            "audio as long as its times span, which is read whole", item.file, item.line, dropped=False
        )
    return [item._replace(clip=Clip(item.clip.path)) if item.clip in cut else item for item in utterances]


def _is_cut(clip: Clip) -> bool:
    """Whether the file is just as long as the clip."""
    length = (clip.end or 0) - clip.start
    try:
        rest = read_audio(Clip(clip.path, length - _SAME_SECONDS, length + 1), noticed=[])
    except InputError:
        return False
    return len(rest) < 2 * _SAME_SECONDS * SAMPLE_RATE


def _stem(column: str) -> str:
    """`starttime` for `start_time` or `start time (ms)`."""
    return _bare(_UNIT.sub("", column))


@lru_cache(maxsize=256)
def _unit(column: str) -> str | None:
    """Seconds, unless the name says milliseconds or samples. None for another unit."""
    if (found := _UNIT.search(column)) and found.lastgroup:
        return found.lastgroup
    return None if _OTHER_UNIT.search(column.replace("ss.ms", "")) else "seconds"


def _span(cells: Mapping[str, str], columns: Mapping[str, str]) -> _Span:
    """From a row's cells, and the names of their columns, each by role."""

    def read(role: str) -> float:
        text = cells.get(role) or "0"
        if marked := re.fullmatch(r"([\d.,]+) ?(ms|s|sec)", text):
            return _milliseconds(marked[1]) if marked[2] == "ms" else seconds(marked[1])
        is_count = ":" not in text and text != "-1" and _unit(columns.get(role, "")) == "milliseconds"
        return _milliseconds(text) if is_count else seconds(text)

    start = read("start")
    if cells.get("end"):
        return start, None if (end := read("end")) == -1 else end
    # A duration alone only describes the file, and is often rounded. NeMo writes 0 for the rest of it.
    duration = read("duration") if "start" in cells else 0
    return start, start + duration if duration else None


def _span_in_samples(cells: Mapping[str, str]) -> _Span:
    first = cells.get("start") or "0"
    written = first, cells.get("end") or first
    start, stop = (float(text) if re.fullmatch(r"\d+(\.0)?", text) else -1 for text in written)
    # To SpeechBrain, a stop equal to the start is the end of the file.
    return start, None if stop == start else stop


def _spare_numbers(rows: Sequence[Row], used: Collection[str]) -> list[str]:
    """The columns that have no role, and could hold times. Cells never choose a column, only raise doubt."""
    names = (name for row in rows for name, cell in row.cells.items() if _NUMBER.fullmatch(cell))
    return [name for name in dict.fromkeys(names) if name not in used]


def _overlooked(rows: Sequence[Row], columns: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The unused columns that are named like a start or an end, and the others that seem to hold times."""
    stems = {_stem(columns[role]) for role in _TIME_NAMES if role in columns}
    spare = [name for name in _spare_numbers(rows, columns.values()) if _stem(name) not in stems]
    lacks_end = _TIME_NAMES.keys() & columns.keys() == {"start"}
    bounds = [name for name in spare if _BOUND.search(name) or (lacks_end and re.search("dur|len", name))]
    clocks = {name for row in rows for name, cell in row.cells.items() if re.match(r"\W*\d+:\d\d", cell)}
    return bounds, sorted(clocks.union(name for name in spare if "time" in name) - set(columns.values()))


def _milliseconds(text: str) -> float:
    # 15,700 may be fifteen thousand, or fifteen and a bit.
    return math.nan if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text) else seconds(text) / 1000
