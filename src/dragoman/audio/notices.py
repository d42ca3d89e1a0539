"""What a user should hear of audio that was read, but not whole or not as the only choice."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

DAMAGE = "damaged audio, which is skipped"
GAP = "a gap in the audio, which is read as silence"
CLOCK = "a clock that goes back, so later times count on from there"
CUT_SHORT = "a file that is cut short"
UNREAD = "data past the length that the header gives, which is not read"
PAST_THE_END = "a segment that ends past the end of the audio"
TRACKS = "several audio tracks; choose one with --track"
_TIMES_NAMED = 5


class Notice(NamedTuple):
    kind: str  # one of the phrases above
    detail: str


class Fault(NamedTuple):
    """One place in a file, in seconds."""

    kind: str
    start: float
    end: float = math.inf

    def __str__(self) -> str:
        if self.end == math.inf or self.end - self.start < 0.1:
            return f"at {self.start:.1f} s"
        return f"from {self.start:.1f} to {self.end:.1f} s"


def summarised(faults: Iterable[Fault]) -> list[Notice]:
    """A notice for each kind, with its first few times."""
    times: dict[str, list[str]] = {}
    for fault in faults:
        times.setdefault(fault.kind, []).append(str(fault))
    for found in times.values():
        if len(found) > _TIMES_NAMED:
            found[_TIMES_NAMED:] = [f"and {len(found) - _TIMES_NAMED:,} more"]
    return [Notice(kind, ", ".join(found)) for kind, found in times.items()]


def warn(path: str, notice: Notice) -> None:
    logging.getLogger(__name__).warning("%s: %s (%s)", path, *notice)


# For the segments of one file, which would all say the same.
warn_once = lru_cache(maxsize=256)(warn)
