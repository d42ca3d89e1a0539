"""Tokenised pairs, written once and read through a memory map."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dragoman.errors import InputError, place
from dragoman.storage import json_bytes, read_json, remove_drafts, replacing, write_file


class Example(NamedTuple):
    source: Sequence[int]
    target: Sequence[int]
    file: str
    line: int


class Block(NamedTuple):
    """Examples in the store's own form."""

    tokens: bytes
    rows: NDArray[np.uint32]  # of the index, with the file as a place in `files`
    files: list[str]

    @classmethod
    def of(cls, examples: Iterable[Example], vocabulary: int) -> Block:
        tokens, index, files = array(_token_type(vocabulary)), array("I"), dict[str, int]()
        for source, target, file, line in examples:
            tokens.extend([*source, *target])
            index.extend([len(source), len(target), files.setdefault(file, len(files)), line])
        return cls(tokens.tobytes(), np.array(index, np.uint32).reshape(-1, 4), list(files))


def _token_type(vocabulary: int) -> str:
    return "H" if vocabulary <= 2**16 else "I"


class TokenStore:
    """`tokens.bin` holds each source and then its target; `index.bin` their lengths, file and line."""

    def __init__(self, folder: Path):
        description = read_json(folder / "store.json", limit=2**28)
        self.key: str = description["key"]
        self.files: list[str] = description["files"]
        self._index = np.memmap(folder / "index.bin", np.uint32, "r").reshape(-1, 4)
        self._tokens = np.asarray(np.memmap(folder / "tokens.bin", description["type"], "r"))
        self.source_lengths = np.array(self._index[:, 0], np.int32)
        self.target_lengths = np.array(self._index[:, 1], np.int32)
        self.file_numbers = self._index[:, 2]
        self._ends = np.cumsum(self.source_lengths + self.target_lengths, dtype=np.int64)
        if len(self._index) != description["examples"] or self._ends[-1] != len(self._tokens):
            raise InputError("cut short", folder)

    @classmethod
    def reopen(cls, folder: Path, key: str) -> TokenStore | None:
        """The store in this folder, if it is whole and was made from the same input."""
        try:
            store = cls(folder)
        except (OSError, ValueError, KeyError):
            return None
        return store if store.key == key else None

    @classmethod
    def write(cls, folder: Path, key: str, blocks: Iterable[Block], vocabulary: int) -> TokenStore | None:
        """Returns None if there are no examples."""
        folder.mkdir(exist_ok=True)
        remove_drafts(folder)
        (folder / "store.json").unlink(missing_ok=True)
        files: dict[str, int] = {}
        count = 0
        with replacing(folder / "tokens.bin") as tokens, replacing(folder / "index.bin") as index:
            for block in blocks:
                numbers = np.array([files.setdefault(file, len(files)) for file in block.files], np.uint32)
                block.rows[:, 2] = numbers[block.rows[:, 2]]
                tokens.write(block.tokens)
                index.write(block.rows.tobytes())
                count += len(block.rows)
        if not count:
            return None
        description = {"key": key, "type": _token_type(vocabulary), "examples": count, "files": list(files)}
        write_file(folder / "store.json", json_bytes(description))
        return cls(folder)

    def __len__(self) -> int:
        return len(self._ends)

    def pair(self, index: int) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
        end = self._ends[index]
        middle = end - self.target_lengths[index]
        return self._tokens[middle - self.source_lengths[index] : middle], self._tokens[middle:end]

    def place(self, index: int) -> str:
        return place(self.files[self.file_numbers[index]], int(self._index[index, 3]))
