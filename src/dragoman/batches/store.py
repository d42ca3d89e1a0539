"""Tokenised pairs, written once and read through a memory map."""

from __future__ import annotations

import logging
import zlib
from array import array
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dragoman.errors import InputError, place
from dragoman.storage import checksum, json_bytes, read_json, remove_drafts, replacing, write_file

_TOKENS, _INDEX, _DESCRIPTION = "tokens.bin", "index.bin", "store.json"
_DESCRIPTION_BYTES = 2**28

log = logging.getLogger(__name__)


class Example(NamedTuple):
    source: Sequence[int]
    target: Sequence[int]
    file: str
    line: int
    direction: int = 0


class Block(NamedTuple):
    """Examples in the store's own form."""

    tokens: bytes
    rows: NDArray[np.uint32]  # of the index, with the file as a place in `files`
    files: list[tuple[str, int]]  # each with a direction, and listed once for each that it has

    @classmethod
    def of(cls, examples: Iterable[Example], vocabulary: int) -> Block:
        tokens, index, files = array(_token_type(vocabulary)), array("I"), dict[tuple[str, int], int]()
        for source, target, file, line, direction in examples:
            tokens.extend([*source, *target])
            index.extend([len(source), len(target), files.setdefault((file, direction), len(files)), line])
        return cls(tokens.tobytes(), np.array(index, np.uint32).reshape(-1, 4), list(files))


class TokenStore:
    """`tokens.bin` holds each source and then its target; `index.bin` their lengths, file and line."""

    def __init__(self, folder: Path):
        description = read_json(folder / _DESCRIPTION, _DESCRIPTION_BYTES)
        self.files: list[str] = description["files"]
        self._index = np.memmap(folder / _INDEX, np.uint32, "r").reshape(-1, 4)
        self._tokens = np.asarray(np.memmap(folder / _TOKENS, description["type"], "r"))
        self.source_lengths = np.array(self._index[:, 0], np.int32)
        self.target_lengths = np.array(self._index[:, 1], np.int32)
        self.file_numbers = self._index[:, 2]
        self.directions = np.array(description["directions"], np.int32)[self.file_numbers]
        self._ends = np.cumsum(self.source_lengths + self.target_lengths, dtype=np.int64)

    @classmethod
    def reopen(cls, folder: Path, key: str) -> TokenStore | None:
        """The store in this folder, if it was made from the same input and one reading finds it whole."""
        if not (folder / _DESCRIPTION).exists():
            return None
        with suppress(OSError, InputError):
            description = read_json(folder / _DESCRIPTION, _DESCRIPTION_BYTES)
            # A store that has no checksums cannot be known to be whole.
            if description.get("key") != key or "checksums" not in description:
                return None
            if description.pop("checksums") == _checksums(folder, description):
                return cls(folder)
        log.warning("%s: the token store is damaged. Building it again from the data.", folder)
        return None

    @classmethod
    def write(cls, folder: Path, key: str, blocks: Iterable[Block], vocabulary: int) -> TokenStore | None:
        """Returns None if there are no examples."""
        folder.mkdir(exist_ok=True)
        remove_drafts(folder)
        (folder / _DESCRIPTION).unlink(missing_ok=True)
        files: dict[tuple[str, int], int] = {}
        count = 0
        with replacing(folder / _TOKENS) as tokens, replacing(folder / _INDEX) as index:
            for block in blocks:
                numbers = np.array([files.setdefault(file, len(files)) for file in block.files], np.uint32)
                block.rows[:, 2] = numbers[block.rows[:, 2]]
                tokens.write(block.tokens)
                index.write(block.rows.tobytes())
                count += len(block.rows)
        if not count:
            return None
        description = {"key": key, "type": _token_type(vocabulary), "examples": count}
        description |= {"files": [file for file, _ in files], "directions": [each for _, each in files]}
        write_file(
            folder / _DESCRIPTION, json_bytes(description | {"checksums": _checksums(folder, description)})
        )
        return cls(folder)

    def __len__(self) -> int:
        return len(self._ends)

    def pair(self, index: int) -> tuple[NDArray[np.integer], NDArray[np.integer]]:
        end = self._ends[index]
        middle = end - self.target_lengths[index]
        return self._tokens[middle - self.source_lengths[index] : middle], self._tokens[middle:end]

    def by_direction(self) -> list[NDArray[np.int64]]:
        """The examples of each."""
        return [np.flatnonzero(self.directions == each) for each in range(self.directions.max() + 1)]

    def place(self, index: int) -> str:
        return place(self.files[self.file_numbers[index]], int(self._index[index, 3]))


def _token_type(vocabulary: int) -> str:
    return "H" if vocabulary <= 2**16 else "I"


def _checksums(folder: Path, description: Mapping[str, object]) -> list[int]:
    return [zlib.crc32(json_bytes(description)), checksum(folder / _INDEX), checksum(folder / _TOKENS)]
