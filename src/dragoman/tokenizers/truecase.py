"""Applying a Moses truecasing model, and undoing it."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from dragoman.errors import InputError
from dragoman.tokenizers.vocabulary import split_tokens

_SENTENCE_ENDS = {".", ":", "?", "!"}
_OPENERS = {"(", "[", '"', "'", "&apos;", "&quot;", "&#91;", "&#93;"}


class Truecaser:
    """Gives each word its most frequent case. A line of the model reads `the (90/100) The (10)`."""

    def __init__(self, lines: Sequence[str], file: Path, known_tokens: Container[str]):
        self._lines = []
        self._usual: dict[str, str] = {}
        # Inside a sentence, Moses keeps a rarer form (May, may) and sacremoses does not.
        # The vocabulary shows which forms the training text kept.
        self._also_right: set[str] = set()
        for number, line in enumerate(lines, 1):
            fields = split_tokens(line)
            forms, counts = fields[::2], fields[1::2]
            if len(forms) != len(counts) or not all(re.fullmatch(r"\([\d./e+]+\)", c) for c in counts):
                raise InputError(
                    f"expected a truecasing entry like 'the (9/10) The (1)', but found {line[:60]!r}",
                    file,
                    number,
                )
            if forms:
                self._lines.append(" ".join(fields))
                self._usual[forms[0].lower()] = forms[0]
                self._also_right.update(form for form in forms if form in known_tokens)
        if not self._usual:
            raise InputError("the truecasing model is empty", file)

    def truecase(self, text: str) -> str:
        return " ".join(
            token if token in self._also_right and not first else self._usual.get(token.lower(), token)
            for token, first in _with_sentence_starts(text)
        )

    def to_bytes(self) -> bytes:
        return "".join(f"{line}\n" for line in self._lines).encode()


def detruecase(text: str) -> str:
    return " ".join(
        token[0].upper() + token[1:] if first else token for token, first in _with_sentence_starts(text)
    )


def _with_sentence_starts(text: str) -> Iterator[tuple[str, bool]]:
    first = True
    for token in split_tokens(text):
        yield token, first
        first = token in _SENTENCE_ENDS or (first and token in _OPENERS)
