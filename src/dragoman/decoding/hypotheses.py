"""What a search finds, and joining what it found for the pieces of one input."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_LOOP_COMPRESSION = 2.4


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # without special tokens
    score: float  # log-probability over length ** penalty; the end token counts in both
    truncated: bool


class Joined(NamedTuple):
    text: str
    score: float
    truncated: bool


def spelled(hypotheses: Sequence[Hypothesis], text_of: Callable[[list[int]], str]) -> list[Joined]:
    """A model that gives no token a finite score has no hypothesis, and gets an empty one."""
    found = [Joined(text_of(each.tokens), each.score, each.truncated) for each in hypotheses]
    return found or [Joined("", 0.0, True)]


def best_joins(pieces: Sequence[Sequence[Joined]], space: str, count: int) -> list[Joined]:
    """The best distinct ways to join one hypothesis of each piece. Their scores are averaged."""
    best = [Joined("", 0.0, False)]
    for endings in pieces:
        joined = [
            Joined(
                space.join(filter(None, [start.text, each.text])),
                start.score + each.score / len(pieces),
                start.truncated or each.truncated,
            )
            for rank, start in enumerate(best)
            # A pairing has at least (rank + 1) * (its ending's rank + 1) - 1 better ones.
            for each in endings[: count // (rank + 1)]
        ]
        distinct: dict[str, Joined] = {}
        for join in sorted(joined, key=lambda join: -join.score):
            distinct.setdefault(join.text, join)
        best = list(distinct.values())[:count]
    return best


def is_loop(text: str) -> bool:
    """Whisper's test, by compression. A character is one byte here, or some scripts would always fail it."""
    codes = {character: index % 256 for index, character in enumerate(dict.fromkeys(text))}
    return len(text) > _LOOP_COMPRESSION * len(zlib.compress(bytes(map(codes.__getitem__, text))))


class Span(NamedTuple):
    start: int  # frames
    stop: int
    probability: float  # the token's highest within the span
