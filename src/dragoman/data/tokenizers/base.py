"""What the rest of the toolkit may ask of a tokenizer."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import Protocol


class Tokenizer(Protocol):
    """Maps text to ids from 0 to `size` - 1. There is no padding id: masks come from lengths."""

    size: int
    bos_id: int
    eos_id: int
    unk_id: int
    banned_ids: tuple[int, ...]
    """Ids that search must never emit."""
    fingerprint: str
    """Equal for two tokenizers exactly when their ids mean the same."""

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, without start and end marks. No text yields a mark."""

    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`. Start, end and padding marks leave no trace."""

    def to_bytes(self) -> bytes:
        """The content of the tokenizer's file."""


def fingerprint_of(*meaning: object) -> str:
    return hashlib.sha256(json.dumps(meaning).encode()).hexdigest()
