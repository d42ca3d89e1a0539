"""Reading tokenizer files: the user's own, and the checked copies in a model folder."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from dragoman import limits
from dragoman.errors import InputError
from dragoman.storage import read_bytes
from dragoman.text.lines import read_lines
from dragoman.tokenizers.base import Tokenizer
from dragoman.tokenizers.imported import ImportedTokenizer
from dragoman.tokenizers.subwords import SentencePieceTokenizer
from dragoman.tokenizers.vocabulary import Vocabulary


def read_table(path: Path) -> list[str]:
    """The lines of a vocabulary, BPE codes or a truecasing model, less blank ones at the end."""
    lines, characters = [], 0
    for line in read_lines(path):
        lines.append(line)
        characters += len(line) + 1
        if characters > limits.TOKENIZER_FILE_BYTES:
            raise InputError(f"larger than the limit of {limits.TOKENIZER_FILE_BYTES:,} bytes", path)
    while lines and not lines[-1].strip(" \t"):
        lines.pop()
    return lines


class Description(BaseModel):
    """A part of a model's config.json."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


class StoredFile(Description):
    # A bare name, so that it cannot leave the folder.
    file: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=100)]
    sha256: str

    @classmethod
    def of(cls, name: str, content: bytes, **more: str) -> Self:
        return cls(file=name, sha256=hashlib.sha256(content).hexdigest(), **more)

    def read(self, folder: Path) -> bytes:
        path = folder / self.file
        if not path.is_file():
            raise InputError("missing from the model folder", path)
        content = read_bytes(path, limits.TOKENIZER_FILE_BYTES)
        if path.suffix == ".txt":
            content = content.replace(b"\r\n", b"\n")  # As Git checks it out on Windows.
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise InputError("damaged or replaced: its checksum is not the one in config.json", path)
        return content

    def read_lines(self, folder: Path) -> list[str]:
        try:
            return self.read(folder).decode().removesuffix("\n").split("\n")
        except UnicodeDecodeError:
            raise InputError("not UTF-8 text", folder / self.file) from None


class StoredTokenizer(StoredFile):
    """One tokenizer in a model folder. Its file holds `Tokenizer.to_bytes()`."""

    type: Literal["sentencepiece", "words", "imported"]

    @classmethod
    def describe(cls, tokenizer: Tokenizer, stem: str) -> Self:
        if isinstance(tokenizer, Vocabulary):
            return cls.of(f"{stem}.txt", tokenizer.to_bytes(), type="words")
        if isinstance(tokenizer, ImportedTokenizer):
            return cls.of(f"{stem}-table.json", tokenizer.to_bytes(), type="imported")
        return cls.of(f"{stem}.model", tokenizer.to_bytes(), type="sentencepiece")

    def load(self, folder: Path) -> Tokenizer:
        if self.type == "words":
            return Vocabulary.parse(self.read_lines(folder), folder / self.file)
        if self.type == "imported":
            return ImportedTokenizer.parse(self.read(folder), folder / self.file)
        return SentencePieceTokenizer(self.read(folder), folder / self.file)
