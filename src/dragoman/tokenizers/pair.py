"""A model's source and target tokenizers with their preprocessing, and how its folder stores them."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from dragoman import limits
from dragoman.errors import InputError
from dragoman.storage import read_bytes
from dragoman.text.marks import STAND_INS
from dragoman.text.scripts import has_unspaced_script
from dragoman.text.units import split_units
from dragoman.tokenizers.base import Tokenizer
from dragoman.tokenizers.imported import ImportedTokenizer
from dragoman.tokenizers.lexicon import Kind, Lexicon
from dragoman.tokenizers.preprocessing import BpeCodes, Moses, Truecaser, detruecase
from dragoman.tokenizers.subwords import SentencePieceTokenizer
from dragoman.tokenizers.vocabulary import Vocabulary, join_bpe

_BySide = tuple[Sequence[str], Sequence[str]]  # for the source, and for the target


class _Stored(BaseModel):
    """A part of a model's config.json."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)


class StoredFile(_Stored):
    # A bare name, so that it cannot leave the folder.
    file: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=100)]
    sha256: str

    @classmethod
    def of(cls, name: str, content: bytes, **more: object) -> Self:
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


class _StoredMoses(_Stored):
    source_lang: str
    target_lang: str


class _StoredLexicon(StoredFile):
    copied: list[Kind]

    @classmethod
    def describe(cls, lexicon: Lexicon, suffix: str = "") -> Self:
        return cls.of(f"source-words{suffix}.txt", lexicon.to_bytes(), copied=list(lexicon.copied))

    def load(self, folder: Path) -> Lexicon:
        return Lexicon(frozenset(filter(None, self.read_lines(folder))), tuple(self.copied))


class _StoredPair(_Stored):
    source: StoredTokenizer
    target: StoredTokenizer
    moses: _StoredMoses | None = None
    lowercase: bool = False
    truecase_model: StoredFile | None = None
    bpe_codes: StoredFile | None = None
    by_unit: bool = False
    lexicon: _StoredLexicon | None = None
    lexicons: list[_StoredLexicon] = []


@dataclass(frozen=True)
class TokenizerPair:
    source: Tokenizer
    target: Tokenizer
    moses: Moses | None = None
    lowercase: bool = False
    truecaser: Truecaser | None = None
    bpe_codes: BpeCodes | None = None
    # For a streaming model: no source token spans two units, so later text never changes earlier tokens.
    by_unit: bool = False
    lexicon: Lexicon | None = None
    lexicons: tuple[Lexicon, ...] = ()  # in its place, one for each of a model's several directions

    @property
    def shared(self) -> bool:
        return self.source is self.target

    @property
    def same_ids(self) -> bool:
        """Marian cuts each side in its own way, but into one table."""
        return self.source.fingerprint == self.target.fingerprint

    @cached_property
    def stand_in_ids(self) -> list[tuple[int, int]]:
        """Each stand-in's id in the source and in the target, if both have them."""
        sides = [self.source.pieces, self.target.pieces]
        if not all(STAND_INS[-1] in pieces for pieces in sides):
            return []
        return [(sides[0].index(each), sides[1].index(each)) for each in STAND_INS]

    def extended(self, tags: _BySide = ((), ()), pieces: _BySide = ((), ())) -> Self:
        """With the tags that they lack, and these pieces. Two sides that had the same ids still do."""

        def grown(tokenizer: Tokenizer, side: int) -> Tokenizer:
            wanted, own = (
                [*dict.fromkeys(chain(*each) if self.same_ids else each[side])] for each in (tags, pieces)
            )
            wanted = [each for each in wanted if each not in tokenizer.special_tokens]
            return tokenizer.extended(wanted, own) if wanted or own else tokenizer

        source = grown(self.source, 0)
        return replace(self, source=source, target=source if self.shared else grown(self.target, 1))

    def encode_sources(self, texts: Sequence[str]) -> list[list[int]]:
        """Of text that is like the training text."""
        if not (self.by_unit and self.source.takes_raw_text):
            return self.source.encode(texts)
        encoded = self.source.encode([" ".join(text.split()) for text in texts])
        for index, text in enumerate(texts):
            if has_unspaced_script(text):
                units = (self.encode_unit(unit, first=not n) for n, unit in enumerate(split_units(text)))
                encoded[index] = [token for unit in units for token in unit]
        return encoded

    def encode_unit(self, unit: str, *, first: bool) -> list[int]:
        """Of one unit of raw text, from `UnitReader`. The first of a sentence is cased differently."""
        if not self.source.takes_raw_text:
            lead = "" if first else "x "
            tokens, before = self.source.encode([self.preprocess(lead + unit), self.preprocess(lead)])
            return tokens[len(before) :]
        return self.source.encode([unit.lstrip()])[0] if first else self.source.encode_joined(unit)

    def preprocess(self, raw: str) -> str:
        """Make raw source text like the training text, which was prepared beforehand."""
        text = self.moses.tokenize(raw) if self.moses else raw
        if self.lowercase:
            text = text.lower()
        if self.truecaser:
            text = self.truecaser.truecase(text)
        return self.bpe_codes.split(text) if self.bpe_codes else text

    def postprocess(self, decoded: str) -> str:
        """Turn the result of `target.decode` into raw text."""
        text = detruecase(decoded) if self.truecaser else decoded
        return self.moses.detokenize(text) if self.moses else text

    def plain_reference(self, text: str) -> str:
        """A line of the target training text, in the form that `target.decode` gives."""
        return join_bpe(text) if isinstance(self.target, Vocabulary) else text

    def files(self) -> dict[str, bytes]:
        """The files of a model folder that `description` refers to, by name."""
        stored = self._stored()
        parts = [
            (stored.source, self.source),
            (stored.target, self.target),
            (stored.truecase_model, self.truecaser),
            (stored.bpe_codes, self.bpe_codes),
            (stored.lexicon, self.lexicon),
            *zip(stored.lexicons, self.lexicons, strict=True),
        ]
        return {entry.file: part.to_bytes() for entry, part in parts if entry and part}

    def description(self) -> dict[str, JsonValue]:
        """What `load` needs, as JSON data."""
        return self._stored().model_dump(exclude_defaults=True)

    @classmethod
    def load(cls, folder: Path, description: dict[str, JsonValue]) -> Self:
        try:
            stored = _StoredPair.model_validate(description)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, ["tokenizer", *problem["loc"]]))
            raise InputError(f"{key} is not valid: {problem['msg']}", folder / "config.json") from None
        source = stored.source.load(folder)
        target = source if stored.target == stored.source else stored.target.load(folder)
        lexicon = stored.lexicon.load(folder) if stored.lexicon else None
        lexicons = tuple(each.load(folder) for each in stored.lexicons)
        if not (stored.moses or stored.truecase_model or stored.bpe_codes):
            return cls(source, target, None, stored.lowercase, None, None, stored.by_unit, lexicon, lexicons)
        if not (isinstance(source, Vocabulary) and isinstance(target, Vocabulary)):
            raise InputError("steps for raw text need tokenizers of type words", folder / "config.json")

        moses = truecaser = bpe_codes = None
        if languages := stored.moses:
            moses = Moses(languages.source_lang, languages.target_lang, source, target)
        if entry := stored.truecase_model:
            truecaser = Truecaser(entry.read_lines(folder), folder / entry.file, source.ids)
        if entry := stored.bpe_codes:
            bpe_codes = BpeCodes(entry.read_lines(folder), folder / entry.file, source.ids)
        return cls(source, target, moses, stored.lowercase, truecaser, bpe_codes, stored.by_unit, lexicon)

    def _stored(self) -> _StoredPair:
        truecaser, codes, lexicon = self.truecaser, self.bpe_codes, self.lexicon
        return _StoredPair(
            source=StoredTokenizer.describe(self.source, "tokenizer" if self.shared else "source-tokenizer"),
            target=StoredTokenizer.describe(self.target, "tokenizer" if self.shared else "target-tokenizer"),
            moses=_StoredMoses.model_validate(self.moses, from_attributes=True) if self.moses else None,
            lowercase=self.lowercase,
            truecase_model=StoredFile.of("truecase-model.txt", truecaser.to_bytes()) if truecaser else None,
            bpe_codes=StoredFile.of("bpe-codes.txt", codes.to_bytes()) if codes else None,
            by_unit=self.by_unit,
            lexicon=_StoredLexicon.describe(lexicon) if lexicon else None,
            lexicons=[_StoredLexicon.describe(each, f"-{n}") for n, each in enumerate(self.lexicons, 1)],
        )
