"""The times of segments, as people write them and name their columns."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from dragoman.corpora.tables import Row

BAD_TIMES = "times that are not plain numbers or clock times from 0 on, with the end after the start"
BAD_SAMPLES = "a start and stop that are not sample numbers in order (for seconds, name them start and end)"
# Without spaces, punctuation or unit. Where a table has several for a role, the earlier counts.
NAMES = {
    "start": ("start", "onset", "offset", "starttime", "wavstart", "begin", "begintime", "tmin"),
    "end": ("end", "endtime", "stop", "wavstop", "stoptime", "tmax"),
    "duration": ("duration",),
}
_CLOCK_TIME = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):([0-5]\d(?:\.\d*)?)")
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

Span = tuple[float, float | None]


def seconds(text: str) -> float:
    """Read 83.5, 83,5 or 1:23.5. Anything else is NaN, which `is_span` refuses."""
    text = text.strip().replace(",", ".")
    if clock := _CLOCK_TIME.fullmatch(text):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
    try:
        return float(text)
    except ValueError:
        return math.nan


def is_span(start: float, end: float | None) -> bool:
    return 0 <= start < math.inf and (end is None or start < end < math.inf)


def stem(column: str) -> str:
    """`starttime` for `start_time` or `start time (ms)`."""
    return re.sub(r"[\W_]", "", _UNIT.sub("", column))


@lru_cache(maxsize=256)
def unit(column: str) -> str | None:
    """Seconds, unless the name says milliseconds or samples. None for another unit."""
    if (found := _UNIT.search(column)) and found.lastgroup:
        return found.lastgroup
    return None if _OTHER_UNIT.search(column.replace("ss.ms", "")) else "seconds"


def span(cells: Mapping[str, str], columns: Mapping[str, str]) -> Span:
    """From a row's cells, and the names of their columns, each by role."""

    def read(role: str) -> float:
        text = cells.get(role) or "0"
        if marked := re.fullmatch(r"([\d.,]+) ?(ms|s|sec)", text):
            return _milliseconds(marked[1]) if marked[2] == "ms" else seconds(marked[1])
        is_count = ":" not in text and text != "-1" and unit(columns.get(role, "")) == "milliseconds"
        return _milliseconds(text) if is_count else seconds(text)

    start = read("start")
    if cells.get("end"):
        return start, None if (end := read("end")) == -1 else end
    # A duration alone only describes the file, and is often rounded. NeMo writes 0 for the rest of it.
    duration = read("duration") if cells.get("start") else 0
    return start, start + duration if duration else None


def span_in_samples(cells: Mapping[str, str]) -> Span:
    first = cells.get("start") or "0"
    written = first, cells.get("end") or first
    start, stop = (float(text) if re.fullmatch(r"\d+(\.0)?", text) else -1 for text in written)
    # To SpeechBrain, a stop equal to the start is the end of the file.
    return start, None if stop == start else stop


def spare_numbers(rows: Sequence[Row], used: Collection[str]) -> list[str]:
    """The columns that have no role, and could hold times. Cells never choose a column, only raise doubt."""
    names = (name for row in rows for name, cell in row.cells.items() if _NUMBER.fullmatch(cell))
    return [name for name in dict.fromkeys(names) if name not in used]


def overlooked(rows: Sequence[Row], columns: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The unused columns that are named like a start or an end, and the others that seem to hold times."""
    stems = {stem(columns[role]) for role in NAMES if role in columns}
    spare = [name for name in spare_numbers(rows, columns.values()) if stem(name) not in stems]
    lacks_end = NAMES.keys() & columns.keys() == {"start"}
    bounds = [name for name in spare if _BOUND.search(name) or (lacks_end and re.search("dur|len", name))]
    clocks = {name for row in rows for name, cell in row.cells.items() if re.match(r"\W*\d+:\d\d", cell)}
    return bounds, sorted(clocks.union(name for name in spare if "time" in name) - set(columns.values()))


def _milliseconds(text: str) -> float:
    # 15,700 may be fifteen thousand, or fifteen and a bit.
    return math.nan if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text) else seconds(text) / 1000
