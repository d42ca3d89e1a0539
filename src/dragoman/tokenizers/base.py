"""What the rest of the toolkit may ask of a tokenizer."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Protocol, Self

from dragoman.text.units import UnitTable

# A language's tag, where a model had none.
TAG = "<lang:{}>"


class Tokenizer(Protocol):
    """Maps text to ids from 0 to `size` - 1. There is no padding id: masks come from lengths."""

    size: int
    bos_id: int
    eos_id: int
    unk_id: int
    banned_ids: tuple[int, ...]
    """Ids that search must never emit."""
    pieces: Sequence[str]
    """By id, as other tools would name them. It may leave out the last ids, or have empty names."""
    special_tokens: Mapping[str, int]
    """The ids that a prompt can name, such as language tags. No text yields one."""
    takes_raw_text: bool
    """Otherwise it takes text that has been cut into words, in any script."""
    fingerprint: str
    """Equal for two tokenizers exactly when their ids mean the same."""

    def __hash__(self) -> int: ...

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, without BOS and EOS. No text yields a special token."""

    def encode_joined(self, text: str) -> list[int]:
        """The ids of text that follows other text directly. It may begin with a space."""

    def spellings(self) -> list[str]:
        """The text of each id, with the space that it puts before or after itself."""

    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`. BOS, EOS and padding leave no trace."""

    def extended(self, tags: Sequence[str], pieces: Sequence[str]) -> Self:
        """With these special tokens and pieces after its own. Every id keeps its meaning."""

    def to_bytes(self) -> bytes:
        """The content of the tokenizer's file."""


def fingerprint_of(*meaning: object) -> str:
    return hashlib.sha256(json.dumps(meaning).encode()).hexdigest()


def loses(tokenizer: Tokenizer, character: str) -> bool:
    """Whether it comes back as unknown, or normalised to another: ʰ as h."""
    (ids,) = tokenizer.encode([f"a{character}a"])
    return character not in tokenizer.decode([each for each in ids if each != tokenizer.unk_id])


@lru_cache(maxsize=16)
def unit_table(tokenizer: Tokenizer) -> UnitTable:
    return UnitTable(tokenizer.spellings(), tokenizer.eos_id, tokenizer.takes_raw_text)
