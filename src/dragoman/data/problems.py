"""A tally of what was wrong with the data, for warnings and for `dragoman check`."""

from __future__ import annotations

import os
from collections import Counter, defaultdict

from dragoman.errors import place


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

    @property
    def dropped(self) -> int:
        return sum(count for (_, dropped), count in self._counts.items() if dropped)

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
