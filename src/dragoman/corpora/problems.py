"""A tally of what was wrong with the data, for warnings and for `dragoman check`."""

from __future__ import annotations

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, TypeVar

from dragoman.errors import InputError, place
from dragoman.text.lines import excerpt

_HOPELESS_ROWS = 1000
_Example = TypeVar("_Example")


class Unusable(NamedTuple):
    """What a reader yields in place of an example."""

    kind: str
    file: str
    line: int | None
    text: str = ""


class Problems:
    """Counts every problem, but remembers only the first few places of each kind."""

    def __init__(self, places_kept: int = 5):
        self._places_kept = places_kept
        self._counts: Counter[tuple[str, bool]] = Counter()
        self._places: defaultdict[tuple[str, bool], list[Unusable]] = defaultdict(list)
        self.on_drop: Callable[[Unusable], None] | None = None

    def add(
        self,
        kind: str,
        file: str | os.PathLike[str],
        line: int | None,
        *,
        dropped: bool = True,
        text: str = "",
    ) -> None:
        """Count one example. `kind` is a short fixed phrase, and `text` the text at fault."""
        self._counts[kind, dropped] += 1
        if dropped and self.on_drop:
            self.on_drop(Unusable(kind, os.fspath(file), line, text))
        if self._counts[kind, dropped] <= self._places_kept:
            self._places[kind, dropped].append(Unusable(kind, os.fspath(file), line, text))

    def merge(self, later: Problems) -> None:
        self._counts += later._counts
        for key, places in later._places.items():
            self._places[key] = (self._places[key] + places)[: self._places_kept]

    def screen(
        self, rows: Iterable[_Example | Unusable], if_empty: InputError, gaps: Collection[str] = ()
    ) -> Iterator[_Example]:
        """Pass on the examples of one file and count the rest. Refuse a file that seems to be misread.

        `gaps` are the kinds of problem that are normal, and so are no sign of that.
        """
        good = odd = 0
        first_bad = None
        for row in rows:
            if not isinstance(row, Unusable):
                good += 1
                yield row
                continue
            self.add(row.kind, row.file, row.line, text=row.text)
            is_odd = row.kind not in gaps
            if first_bad is None or (is_odd and not odd):
                first_bad = row
            odd += is_odd
            if odd == _HOPELESS_ROWS and not good:
                break
        if first_bad and (odd > good or not good):
            extent = f"most rows ({odd:,} of {odd + good:,}) are unusable" if good else "no row is usable"
            raise InputError(f"{first_bad.kind}; {extent}", first_bad.file, first_bad.line)
        if not good:
            raise if_empty

    @property
    def dropped(self) -> int:
        return sum(count for (_, dropped), count in self._counts.items() if dropped)

    def warn(self) -> None:
        for message in self.messages():
            logging.getLogger(__name__).warning("%s", message)

    def messages(self) -> list[str]:
        """For each kind, in the order they were first met: its count, then a line for each place."""
        messages = []
        for (kind, dropped), count in self._counts.items():
            places = self._places[kind, dropped]
            examples = "example" if count == 1 else "examples"
            title = f"Found {count:,} doubtful {examples}, still used: {kind}"
            if dropped:
                title = f"Dropped {count:,} {examples}: {kind}"
            lines = list(_listed(places))
            if 0 < len(places) < count:
                lines.append(f"and {count - len(places):,} more")
            is_brief = len(lines) == 1 and not places[0].text
            messages.append(f"{title} ({lines[0]})." if is_brief else "\n  ".join([title, *lines]))
        return messages


def _listed(places: list[Unusable]) -> Iterator[str]:
    """A folder is named once for the files in it that follow."""
    last_folder = None
    for _, file, line, text in places:
        folder, name = os.path.split(file)
        where = place(name if folder == last_folder else file, line)
        last_folder = folder
        yield f"{where}  {excerpt(text, 70)}" if text.strip() else where
