"""A tally of what was wrong with the data, for warnings and for `dragoman check`."""

from __future__ import annotations

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple, TypeVar

from dragoman.errors import InputError, place

_HOPELESS_ROWS = 1000
_Example = TypeVar("_Example")


class Unusable(NamedTuple):
    """What a reader yields in place of an example."""

    kind: str
    file: str
    line: int | None


class Problems:
    """Counts every problem, but remembers only the first few places of each kind."""

    def __init__(self, places_kept: int = 5):
        self._places_kept = places_kept
        self._counts: Counter[tuple[str, bool]] = Counter()
        self._places: defaultdict[tuple[str, bool], list[str]] = defaultdict(list)

    def add(self, kind: str, file: str | os.PathLike[str], line: int | None, *, dropped: bool = True) -> None:
        """Count one example. `kind` is a short fixed phrase, such as "empty source or target"."""
        self._counts[kind, dropped] += 1
        if self._counts[kind, dropped] <= self._places_kept:
            self._places[kind, dropped].append(place(file, line))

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
            self.add(*row)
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
        """One sentence for each kind, in the order they were first met."""
        messages = []
        for (kind, dropped), count in self._counts.items():
            places = self._places[kind, dropped]
            more = f" and {count - len(places):,} more" if count > len(places) else ""
            where = f" ({', '.join(places)}{more})" if places else ""
            examples = "example" if count == 1 else "examples"
            messages.append(f"{'Dropped' if dropped else 'Kept'} {count:,} {examples}: {kind}{where}.")
        return messages
