"""Stream files, as in AutoSimTrans: each line holds the sentence so far."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Growth(NamedTuple):
    begins: bool  # a new sentence, so the one before is over
    text: str  # what the line adds


def growths(lines: Iterable[str]) -> Iterator[Growth]:
    """One for each line. A blank line begins an empty sentence, and so ends the one before it."""
    previous = ""
    for line in lines:
        # Decomposed, so that a letter which gains an accent, or a Korean syllable its last sound, extends.
        text = unicodedata.normalize("NFD", " ".join(line.split()))
        extends = bool(previous) and text.startswith(previous)
        yield Growth(not extends, text[len(previous) :] if extends else text)
        previous = text
