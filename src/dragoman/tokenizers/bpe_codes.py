"""Splitting words with the BPE codes of subword-nmt or fastBPE."""

from __future__ import annotations

import io
from collections.abc import Container, Sequence
from pathlib import Path

from dragoman.errors import InputError
from dragoman.extras import import_extra
from dragoman.tokenizers.vocabulary import split_tokens

_CACHED_WORDS = 100_000
# Merging takes quadratic time in the length of a word, so a longer one is split in parts.
_WORD_CHARACTERS = 256


class BpeCodes:
    def __init__(self, lines: Sequence[str], file: Path, known_tokens: Container[str]):
        version, merges = _parse(lines, file)
        self._text = "".join(f"{line}\n" for line in [f"#version: {version}", *merges])
        # Given the vocabulary, subword-nmt undoes merges that lead outside it. For 0.1 it does so wrongly.
        self._bpe = import_extra("subword_nmt.apply_bpe", "tokenizer.bpe_codes").BPE(
            io.StringIO(self._text), vocab=known_tokens if version == "0.2" else None
        )

    def split(self, text: str) -> str:
        if len(self._bpe.cache) > _CACHED_WORDS:
            self._bpe.cache = {}
        return " ".join(map(self._split_word, split_tokens(text)))

    def to_bytes(self) -> bytes:
        return self._text.encode()

    def _split_word(self, word: str) -> str:
        starts = range(0, len(word), _WORD_CHARACTERS)
        return "@@ ".join(self._bpe.segment(word[start : start + _WORD_CHARACTERS]) for start in starts)


def _parse(lines: Sequence[str], file: Path) -> tuple[str, list[str]]:
    """Check the codes here, because subword-nmt answers a bad line by ending the process."""
    version = None
    merges: list[tuple[str, str]] = []
    for number, line in enumerate(lines, 1):
        match split_tokens(line):
            case []:
                pass
            case ["#version:", version] if not merges:
                if version not in ("0.1", "0.2"):
                    raise InputError(
                        f"BPE codes of version {version[:20]}; 0.1 and 0.2 are known", file, number
                    )
            case [left, right]:
                merges.append((left, right))
            case [left, right, count] if count.isdecimal():
                merges.append((left, right))
            case _:
                raise InputError(
                    f"expected the two parts of a BPE merge, but found {line[:60]!r}", file, number
                )
    if not merges:
        raise InputError("there are no BPE merges in this file", file)
    if all(right.isdecimal() for _, right in merges) and version is None:
        raise InputError("this is a vocabulary with counts, not BPE codes; name it in tokenizer.from", file)
    if version is None:
        # Version 0.1 merges the end-of-word mark like a character. In 0.2, and in fastBPE, it is attached.
        word_ends = [right for _, right in merges if right.endswith("</w>")]
        version = "0.2" if word_ends and "</w>" not in word_ends else "0.1"
    return version, [f"{left} {right}" for left, right in merges]
