"""SentencePiece models: training one that loses no text, and using any."""

from __future__ import annotations

import io
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

import sentencepiece

from dragoman.errors import InputError
from dragoman.tokenizers.base import fingerprint_of

Algorithm = Literal["bpe", "unigram", "characters"]

SPACE_MARK = "\u2581"
# 256 bytes, UNK, BOS, EOS, and the piece for a space.
SMALLEST_SIZE = 260
# The trainer skips lines of more than 4,192 bytes, so it is given long ones in parts.
_TRAINING_LINE_CHARACTERS = 1000
# The trainer has its own uses for these, and drops any line that holds U+2585.
_RESERVED_CHARACTERS = "\0\t\r\n\u2585" + SPACE_MARK
# A protocol buffer's later fields override earlier ones. This is `normalizer_spec {add_dummy_prefix: false}`.
_NO_LEADING_SPACE = b"\x1a\x02\x18\x00"
_CONTROL, _USER_DEFINED = 3, 4  # types of piece


class SentencePieceTokenizer:
    takes_raw_text = True

    def __init__(self, model: bytes, file: Path | None = None):
        self._model = model
        self._processor = processor = sentencepiece.SentencePieceProcessor()
        try:
            processor.LoadFromSerializedProto(model)
            ids = range(processor.GetPieceSize())
            pieces = [processor.IdToPiece(i) for i in ids]
        except (RuntimeError, OSError, ValueError):
            raise InputError("not a SentencePiece model, or a damaged one", file) from None

        self.pieces: Sequence[str] = pieces
        self._byte_ids = [i for i in ids if processor.IsByte(i)]
        self._byte_ids.sort(key=pieces.__getitem__)
        self.unk_id: int = processor.unk_id()
        # A model without EOS gets one after its last piece. EOS can stand in for BOS.
        self.eos_id: int = processor.eos_id() if processor.eos_id() >= 0 else len(pieces)
        self.bos_id: int = processor.bos_id() if processor.bos_id() >= 0 else self.eos_id
        self.size = max(len(pieces), self.eos_id + 1)
        banned = {i for i in ids if processor.IsControl(i) or processor.IsUnused(i)} - {self.eos_id}
        self.banned_ids = tuple(sorted(banned | {self.unk_id} if self._byte_ids else banned))
        self.special_tokens: Mapping[str, int] = {pieces[i]: i for i in ids if processor.IsControl(i)}
        self.fingerprint = fingerprint_of("sentencepiece", pieces, self.bos_id, self.eos_id, self.unk_id)

    @classmethod
    def train(cls, texts: Iterable[str], size: int, algorithm: Algorithm = "bpe", reserved: str = "") -> Self:
        """Learn at most `size` pieces: fewer, if the text has no more to offer.

        Each `reserved` character gets a piece, if there is room.
        """
        if size < SMALLEST_SIZE:
            raise InputError(
                f"tokenizer.size is {size}, but the bytes and special tokens need at least {SMALLEST_SIZE}"
            )
        reserved = reserved if size >= SMALLEST_SIZE + 10 * len(reserved) else ""
        # A large alphabet must leave room for longer pieces. Its rarest characters are spelled in bytes.
        room = (size - SMALLEST_SIZE - len(reserved)) // (1 if algorithm == "characters" else 2)
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.Train(
            sentence_iterator=iter(_training_lines(list(texts), room)),
            model_writer=model,
            model_type="char" if algorithm == "characters" else algorithm,
            vocab_size=size,
            hard_vocab_limit=False,
            byte_fallback=True,
            character_coverage=1.0,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            num_threads=1,  # The result depends on the number of threads.
            minloglevel=2,
            user_defined_symbols=list(reserved),
        )
        return cls(model.getvalue())

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encoded = self._encode(texts)
        for index, text in enumerate(texts):
            if SPACE_MARK in text and self._byte_ids:
                encoded[index] = self._encode_keeping_space_marks(text)
        return encoded

    def encode_joined(self, text: str) -> list[int]:
        return (self.encode([text[1:]]) if text.startswith(" ") else self._joining.encode([text]))[0]

    def tokenize(self, texts: Sequence[str]) -> list[list[str]]:
        """Into pieces. Text that has none is left as it is."""
        return list(map(self._processor.EncodeAsPieces, texts))

    def detokenize(self, pieces: list[str]) -> str:
        return (self._processor.DecodePieces(pieces) or "").replace(SPACE_MARK, " ")

    def spellings(self) -> list[str]:
        pieces = list(self.pieces)
        for byte, i in enumerate(self._byte_ids):
            pieces[i] = bytes([byte]).decode(errors="replace")
        return [piece.replace(SPACE_MARK, " ") for piece in pieces] + [""] * (self.size - len(pieces))

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.DecodeIds([int(i) for i in ids if i != self.eos_id]) or ""

    def extended(self, tags: Sequence[str], pieces: Sequence[str]) -> Self:
        # An EOS that the model itself lacks keeps its id.
        tags = ["</s>"] * (self.size - len(self.pieces)) + [*tags]
        added = [_piece(each, _CONTROL) for each in tags]
        added += [_piece(each, _USER_DEFINED) for each in pieces if each not in self.pieces]
        return type(self)(b"".join([self._model, *added]))

    def to_bytes(self) -> bytes:
        return self._model

    @cached_property
    def _joining(self) -> SentencePieceTokenizer:
        return SentencePieceTokenizer(self._model + _NO_LEADING_SPACE)

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        try:
            utf8 = [text.encode() for text in texts]
        except UnicodeEncodeError as error:
            raise InputError(f"the text holds {error.object[error.start]!a}, half a character") from None
        # Any batch starts a thread, which costs more than a few texts do, and far more on a busy machine.
        if len(texts) < 100:
            return list(map(self._processor.EncodeAsIds, utf8))
        return self._processor.EncodeAsIds(utf8, num_threads=min(1 + len(texts) // 1000, 8))

    def _encode_keeping_space_marks(self, text: str) -> list[int]:
        """Spell U+2581 in bytes, since SentencePiece would read it as a space.

        NUL holds its place meanwhile: no piece contains one, so it always comes out as its own byte.
        """
        held = iter(re.findall(f"[\0{SPACE_MARK}]", text))
        ids: list[int] = []
        for i in self._encode([text.replace(SPACE_MARK, "\0")])[0]:
            ids += [self._byte_ids[byte] for byte in next(held).encode()] if i == self._byte_ids[0] else [i]
        return ids


def looks_like_sentencepiece(content: bytes) -> bool:
    """A model opens with its first piece: two length-prefixed fields, then the tag of a score."""
    return re.match(rb"\n.\n.{2,128}\x15", content, re.DOTALL) is not None


def _piece(text: str, kind: int) -> bytes:
    """`pieces {piece: text, type: kind}`, which adds a piece when it is put after a model."""
    if len(name := text.encode()) > 120:
        raise InputError(f"{text} is too long to be a token")
    return bytes([10, len(name) + 4, 10, len(name), *name, 24, kind])


def _training_lines(texts: list[str], room: int) -> list[str]:
    """The text without the characters that get no piece, in lines that the trainer accepts."""
    counts = Counter("".join(texts))
    alphabet = sorted(counts.keys() - set(_RESERVED_CHARACTERS + " "), key=lambda c: (-counts[c], c))
    blanks = dict.fromkeys(map(ord, [*_RESERVED_CHARACTERS, *alphabet[room:]]), " ")
    lines = [
        text[start : start + _TRAINING_LINE_CHARACTERS].translate(blanks)
        for text in texts
        for start in range(0, len(text), _TRAINING_LINE_CHARACTERS)
    ]
    return lines or [" "]
