"""The tokenizers of a translation model, with the steps between raw text and its training text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from dragoman.errors import InputError
from dragoman.text.scripts import has_unspaced_script
from dragoman.text.units import split_units
from dragoman.tokenizers.base import Tokenizer
from dragoman.tokenizers.bpe_codes import BpeCodes
from dragoman.tokenizers.files import Description, StoredFile, StoredTokenizer
from dragoman.tokenizers.moses import Moses
from dragoman.tokenizers.truecase import Truecaser, detruecase
from dragoman.tokenizers.vocabulary import Vocabulary, join_bpe


class _StoredMoses(Description):
    source_lang: str
    target_lang: str


class _StoredPair(Description):
    source: StoredTokenizer
    target: StoredTokenizer
    moses: _StoredMoses | None = None
    lowercase: bool = False
    truecase_model: StoredFile | None = None
    bpe_codes: StoredFile | None = None
    by_unit: bool = False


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

    @property
    def shared(self) -> bool:
        return self.source is self.target

    @property
    def same_ids(self) -> bool:
        """Marian cuts each side in its own way, but into one table."""
        return self.source.fingerprint == self.target.fingerprint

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
        ]
        return {entry.file: part.to_bytes() for entry, part in parts if entry and part}

    def description(self) -> dict[str, Any]:
        """What `load` needs, as JSON data."""
        return self._stored().model_dump(exclude_defaults=True)

    @classmethod
    def load(cls, folder: Path, description: dict[str, Any]) -> Self:
        try:
            stored = _StoredPair.model_validate(description)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, ["tokenizer", *problem["loc"]]))
            raise InputError(f"{key} is not valid: {problem['msg']}", folder / "config.json") from None
        source = stored.source.load(folder)
        target = source if stored.target == stored.source else stored.target.load(folder)
        if not (stored.moses or stored.truecase_model or stored.bpe_codes):
            return cls(source, target, lowercase=stored.lowercase, by_unit=stored.by_unit)
        if not (isinstance(source, Vocabulary) and isinstance(target, Vocabulary)):
            raise InputError("steps for raw text need tokenizers of type words", folder / "config.json")

        moses = truecaser = bpe_codes = None
        if languages := stored.moses:
            moses = Moses(languages.source_lang, languages.target_lang, source, target)
        if entry := stored.truecase_model:
            truecaser = Truecaser(entry.read_lines(folder), folder / entry.file, source.ids)
        if entry := stored.bpe_codes:
            bpe_codes = BpeCodes(entry.read_lines(folder), folder / entry.file, source.ids)
        return cls(source, target, moses, stored.lowercase, truecaser, bpe_codes, stored.by_unit)

    def _stored(self) -> _StoredPair:
        moses, truecaser, codes = self.moses, self.truecaser, self.bpe_codes
        return _StoredPair(
            source=StoredTokenizer.describe(self.source, "tokenizer" if self.shared else "source-tokenizer"),
            target=StoredTokenizer.describe(self.target, "tokenizer" if self.shared else "target-tokenizer"),
            moses=_StoredMoses(source_lang=moses.source_lang, target_lang=moses.target_lang)
            if moses
            else None,
            lowercase=self.lowercase,
            truecase_model=StoredFile.of("truecase-model.txt", truecaser.to_bytes()) if truecaser else None,
            bpe_codes=StoredFile.of("bpe-codes.txt", codes.to_bytes()) if codes else None,
            by_unit=self.by_unit,
        )
