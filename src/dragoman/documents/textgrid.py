"""Praat's TextGrids. pympi reads them; its writer rounds times, so tiers are appended to the text."""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from pympi import Praat

from dragoman.documents.tiers import Annotation, Tier, beside
from dragoman.errors import InputError

_HEADER = re.compile(r'\s*File type ?= ?"ooTextFile[^"]*"\s+(?:Object class ?= ?)?"TextGrid"\s*')
_TIER_COUNT = re.compile(r"(<exists>\s+(size ?= ?)?)(\d+)")
# pympi would read only the last digits of these.
_SIGNED = re.compile(r"(?m)^([ \t]*(?:\w+ ?= ?)?)(-?\d*\.?\d+[eE][-+]?\d{1,3}|-\d*\.?\d+)(?=[ \t]*$)")


class TextGridFile:
    def __init__(self, text: str, path: Path):
        lines = re.sub(r"\r+\n?", "\n", text)
        if not (header := _HEADER.match(lines)):
            raise InputError("not a TextGrid as Praat saves it with 'Save as text file'", path, 1)
        body = _SIGNED.sub(lambda found: f"{found[1]}{max(0.0, float(found[2])):.17f}", lines[header.end() :])
        self._text, self._grid = text, Praat.TextGrid(xmax=0)
        try:
            self._grid.from_file(io.BytesIO(("\n\n\n" + re.sub(r"\n\s*\n", "\n", body)).encode()), "utf-8")
        except (StopIteration, AttributeError, ValueError):
            tier = f" in the tier {self._grid.tiers[-1].name}" if self._grid.tiers else ""
            raise InputError(f"the TextGrid is damaged or cut short{tier}", path) from None
        # A count that is too low would hide the rest.
        listed, read = len(re.findall(r"(?m)^\s*(intervals|points):? ?\[\d+\]", body)), self._grid.tiers
        if listed > sum(len(tier.intervals) for tier in read):
            raise InputError("the TextGrid has more tiers or intervals than its sizes say", path)

    @classmethod
    def blank(cls, seconds: float, path: Path) -> "TextGridFile":
        header = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n'
        return cls(f"{header}xmin = 0\nxmax = {seconds}\ntiers? <exists>\nsize = 0\nitem []:\n", path)

    def tiers(self) -> list[Tier]:
        """Those of intervals, without the intervals that have no label."""
        return [
            Tier(
                tier.name,
                [Annotation(*each) for each in tier.intervals if each[2].strip()],
                tier.name.partition("@")[2] or None,
            )
            for tier in self._grid.tiers
            if tier.tier_type == "IntervalTier"
        ]

    def with_tiers(self, tiers: Iterable[Tier]) -> str:
        """The text of a copy."""
        added, had = list(beside(tiers, {each.name for each in self._grid.tiers})), len(self._grid.tiers)
        lines = [line for number, tier in enumerate(added, had + 1) for line in self._lines(tier, number)]
        counted = _TIER_COUNT.search(self._text)
        if not (counted and counted[2]):
            lines = [line.partition(" = ")[2] for line in lines if " = " in line]  # the short form
        text = _TIER_COUNT.sub(lambda found: f"{found[1]}{had + len(added)}", self._text, 1)
        newline = next((each for each in ("\r\n", "\r") if each in text), "\n")
        return newline.join([text.rstrip("\r\n"), *lines, ""])

    def _lines(self, tier: Tier, number: int) -> Iterator[str]:
        """A tier's intervals must fill the whole time."""
        first, last = self._grid.xmin, self._grid.xmax
        labels: dict[float, str] = {}
        edges = {first, last}
        for each in tier.annotations:
            start = min(max(each.start, first), max(first, last - 0.001))
            labels[start] = f"{labels.get(start, '')} {each.text}".strip()
            edges |= {start, min(max(each.end, start), last)}
        yield f"    item [{number}]:"
        yield from (f"        {each}" for each in ('class = "IntervalTier"', f"name = {_quoted(tier.name)}"))
        yield from (f"        {each}" for each in (f"xmin = {first}", f"xmax = {last}"))
        yield f"        intervals: size = {len(edges) - 1}"
        for index, (start, end) in enumerate(pairwise(sorted(edges)), 1):
            yield f"        intervals [{index}]:"
            fields = (f"xmin = {start}", f"xmax = {end}", f"text = {_quoted(labels.get(start, ''))}")
            yield from (f"            {each}" for each in fields)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
