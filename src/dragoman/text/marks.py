"""Marks stand in a document's text for its inline markup, so that a segment is a plain string.

A translation has each mark of its source exactly once, with pairs nested and gaps ordered as they were.
They are spelled with noncharacters, which Unicode keeps for a program's own use.
"""

import enum
import re


class Mark(enum.StrEnum):
    OPEN = "\ufdd0"  # with the CLOSE of the same number, around words: bold, a link
    CLOSE = "\ufdd1"
    WORD = "\ufdd2"  # part of the sentence, but not to be translated: code, a variable
    GAP = "\ufdd3"  # between words, and no part of the sentence: a line break, the end of a cue

    def numbered(self, number: int) -> str:
        return f"{self}{number}\ufdd4"


# Models that we train have a token for each of these, and learn to copy it.
STAND_INS = "\ufde0\ufde1\ufde2\ufde3\ufde4\ufde5"

# Its groups are the kind and the number.
MARK = re.compile("([\ufdd0-\ufdd3])([0-9]{1,9})\ufdd4")
