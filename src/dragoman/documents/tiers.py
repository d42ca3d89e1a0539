"""Tiers of timed annotations, which ELAN files, TextGrids and subtitles all come down to."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, count
from typing import NamedTuple


class Annotation(NamedTuple):
    start: float  # seconds into the recording; NaN if the file does not say
    end: float
    text: str
    line: int | None = None


class Tier(NamedTuple):
    name: str
    annotations: Sequence[Annotation]
    speaker: str | None = None


def beside(tiers: Iterable[Tier], taken: Collection[str]) -> Iterator[Tier]:
    """Fit to be added to a file whose tiers have these names. Overlapping annotations get further tiers."""
    names = set(taken)
    for tier in tiers:
        lanes: list[list[Annotation]] = [[]]
        for each in sorted(tier.annotations, key=lambda each: each[:2]):
            if not any(_has_room(lane, each) for lane in lanes):
                lanes.append([])
            next(lane for lane in lanes if _has_room(lane, each)).append(each)
        stem, at, speaker = tier.name.partition("@")
        for lane in lanes:
            numbered = (f"{stem}-{number}{at}{speaker}" for number in count(2))
            names.add(name := next(each for each in chain([tier.name], numbered) if each not in names))
            yield Tier(name, lane, tier.speaker)


def _has_room(lane: list[Annotation], annotation: Annotation) -> bool:
    return not lane or lane[-1].end <= annotation.start
