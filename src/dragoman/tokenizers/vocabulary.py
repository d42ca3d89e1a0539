"""A list of tokens, for text that is already tokenised or split with @@."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from dragoman import limits
from dragoman.errors import InputError
from dragoman.tokenizers.base import TAG, fingerprint_of

# The special tokens of the usual toolkits, in lower case. The first of each is added to a list that lacks it.
_BOS = ("<s>", "<bos>", "<sos>", "[bos]", "[sos]", "<sos/eos>")
_EOS = ("<e>", "</s>", "<eos>", "[eos]", "<sos/eos>")
_UNK = ("<unk>", "[unk]")
_PAD = ("<pad>", "[pad]", "<blank>")
_SPECIAL = frozenset(_BOS + _EOS + _UNK + _PAD)

# Not str.split: other toolkits treat a no-break space, for one, as part of a token.
split_tokens = re.compile(r"[^ \t\r\n]+").findall


class Vocabulary:
    takes_raw_text = False

    def __init__(self, tokens: Iterable[str]):
        self.tokens = list(tokens)
        self.bos_id = self._find_or_add(_BOS)
        self.eos_id = self._find_or_add(_EOS)
        self.unk_id = self._find_or_add(_UNK)
        self.size = len(self.tokens)
        self.pieces: Sequence[str] = self.tokens
        special = {i for i, token in enumerate(self.tokens) if _is_special(token)}
        self.special_tokens: Mapping[str, int] = {self.tokens[i]: i for i in special}
        self._silent_ids = special - {self.unk_id}
        self.banned_ids = tuple(sorted(self._silent_ids - {self.eos_id}))
        self.fingerprint = fingerprint_of("words", self.tokens)

        # Text that spells a special token is unknown. Text arrives in NFC; a list may not.
        ids = {token: i for i, token in enumerate(self.tokens) if i not in special}
        self.ids = {unicodedata.normalize("NFC", token): i for token, i in ids.items()} | ids

    @classmethod
    def train(cls, texts: Iterable[str], size: int | None = None) -> Self:
        """The special tokens and the most frequent tokens, `size` in all, or every token."""
        special = [_BOS[0], _EOS[0], _UNK[0]]
        if size is not None and size <= len(special):
            raise InputError(f"tokenizer.size is {size}, which leaves no room beside the special tokens")
        counts: Counter[str] = Counter()
        for text in texts:
            counts.update(split_tokens(text))
        tokens = sorted((t for t in counts if not _is_special(t)), key=lambda t: (-counts[t], t))
        if size is None and len(special + tokens) > limits.VOCABULARY:
            raise InputError(
                f"the text has {len(tokens):,} different tokens, and the limit for a vocabulary is"
                f" {limits.VOCABULARY:,}; set tokenizer.size to keep the most frequent"
            )
        return cls((special + tokens)[:size])

    @classmethod
    def parse(cls, lines: Sequence[str], file: Path) -> Self:
        """Read `token` or `token count` lines. The first has id 0."""
        if lines and re.match(r'\{\s*".*"\s*:', "".join(lines[:2])):
            raise InputError("this is a JSON table of ids; write one token a line, in order of id", file)
        line_of: dict[str, int] = {}
        for number, line in enumerate(lines, 1):
            fields = split_tokens(line)
            if not fields:
                raise InputError("a blank line, which would shift the id of every later token", file, number)
            token, *rest = fields
            if rest and not re.fullmatch(r"[0-9]+", " ".join(rest)):
                raise InputError(
                    f"expected a token, or a token and its count, but found {line[:60]!r}"
                    " (for SentencePiece, give the .model file)",
                    file,
                    number,
                )
            if token in line_of:
                cause = f"the token {token[:60]!r} is already on line {line_of[token]}"
                raise InputError(cause, file, number)
            line_of[token] = number
        if all(token.lower() in _SPECIAL for token in line_of):
            raise InputError("the vocabulary has no tokens", file)
        if all(token.endswith(":") for token in line_of):
            raise InputError("this is a YAML table of ids; write one token a line, in order of id", file)
        return cls(line_of)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        id_of, unknown = self.ids.get, self.unk_id
        return [[id_of(token, unknown) for token in split_tokens(text)] for text in texts]

    def encode_joined(self, text: str) -> list[int]:
        return self.encode([text])[0]

    def spellings(self) -> list[str]:
        return [token.removesuffix("@@") if token.endswith("@@") else token + " " for token in self.tokens]

    def decode(self, ids: Sequence[int]) -> str:
        return join_bpe(" ".join(self.tokens[i] for i in map(int, ids) if i not in self._silent_ids))

    def extended(self, tags: Sequence[str], pieces: Sequence[str]) -> Self:
        return type(self)([*self.tokens, *tags, *(each for each in pieces if not _is_special(each))])

    def to_bytes(self) -> bytes:
        return "".join(f"{token}\n" for token in self.tokens).encode()

    def _find_or_add(self, spellings: Sequence[str]) -> int:
        for i, token in enumerate(self.tokens):
            if token.lower() in spellings:
                return i
        self.tokens.append(spellings[0])
        return len(self.tokens) - 1


def _is_special(token: str) -> bool:
    return token.lower() in _SPECIAL or token.startswith(TAG.partition("{")[0])


def join_bpe(text: str) -> str:
    """Join the pieces of each word, and leave single spaces between words."""
    return re.sub(r"@@(?: |\Z)", "", " ".join(split_tokens(text)))


def looks_bpe_split(texts: Sequence[str]) -> bool:
    """Whether a sample is already split with @@, as opposed to holding a stray one."""
    # Not the "@@ -1,2 +1,2 @@" of a diff, nor a row of at signs.
    continued = re.compile(r"[^\s@]@@ +[^\s@]")
    split = sum(1 for text in texts if continued.search(text))
    # Even a large BPE vocabulary splits some word in several lines of a hundred.
    return split > len(texts) / 2 or split >= max(2, len(texts) / 50)
