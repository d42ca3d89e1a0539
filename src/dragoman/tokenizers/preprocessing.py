"""The steps between raw text and text that was prepared beforehand: Moses, truecasing and BPE codes."""

import io
import re
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

from dragoman.errors import InputError
from dragoman.extras import import_extra
from dragoman.tokenizers.vocabulary import Vocabulary, split_tokens

_SENTENCE_ENDS = {".", ":", "?", "!"}
_OPENERS = {"(", "[", '"', "'", "&apos;", "&quot;", "&#91;", "&#93;"}
_CACHED_WORDS = 100_000
# Merging takes quadratic time in the length of a word, so a longer one is split in parts.
_WORD_CHARACTERS = 256


class Moses:
    """Tokenises with the options that the training text was evidently prepared with."""

    def __init__(self, source_lang: str, target_lang: str, source: Vocabulary, target: Vocabulary):
        sacremoses = import_extra("sacremoses", "tokenizer.moses")
        self.source_lang, self.target_lang = source_lang, target_lang
        self._tokenizer = sacremoses.MosesTokenizer(source_lang)
        self._detokenizer = sacremoses.MosesDetokenizer(target_lang)
        self._escapes, self._unescapes = _is_escaped(source), _is_escaped(target)
        self._splits_hyphens = "@-@" in source.ids
        has_typographic_quotes = any(re.search("[“”„‘’«»]", token) for token in source.ids)
        self._normalizer = None if has_typographic_quotes else sacremoses.MosesPunctNormalizer(source_lang)

    def tokenize(self, text: str) -> str:
        if self._normalizer:
            text = self._normalizer.normalize(text)
        return self._tokenizer.tokenize(
            text, aggressive_dash_splits=self._splits_hyphens, escape=self._escapes, return_str=True
        )

    def detokenize(self, text: str) -> str:
        text = self._detokenizer.detokenize(text.split(), unescape=self._unescapes)
        # sacremoses leaves a space before a closing typographic quote.
        return re.sub("(“[^“”]*) ”", r"\1”", text)


def _is_escaped(vocabulary: Vocabulary) -> bool:
    """BPE can cut `&apos;` beyond recognition, so the lack of what it stands for is evidence too."""
    tokens = vocabulary.ids
    if any(re.match("&(apos|quot);", token) for token in tokens):
        return True
    return "&" not in tokens and not any(re.search(r"""['"<>\[\]|]""", token) for token in tokens)


class Truecaser:
    """Gives each word its most frequent case. A line of the model reads `the (90/100) The (10)`."""

    def __init__(self, lines: Sequence[str], file: Path, known_tokens: Container[str]):
        self._lines = []
        self._usual: dict[str, str] = {}
        # Inside a sentence, Moses keeps a rarer form (May, may) and sacremoses does not.
        # The vocabulary shows which forms the training text kept.
        self._also_right: set[str] = set()
        for number, line in enumerate(lines, 1):
            fields = split_tokens(line)
            forms, counts = fields[::2], fields[1::2]
            if len(forms) != len(counts) or not all(re.fullmatch(r"\([\d./e+]+\)", c) for c in counts):
                cause = f"expected a truecasing entry like 'the (9/10) The (1)', but found {line[:60]!r}"
                raise InputError(cause, file, number)
            if forms:
                self._lines.append(" ".join(fields))
                self._usual[forms[0].lower()] = forms[0]
                self._also_right.update(form for form in forms if form in known_tokens)
        if not self._usual:
            raise InputError("the truecasing model is empty", file)

    def truecase(self, text: str) -> str:
        return " ".join(
            token if token in self._also_right and not first else self._usual.get(token.lower(), token)
            for token, first in _with_sentence_starts(text)
        )

    def to_bytes(self) -> bytes:
        return "".join(f"{line}\n" for line in self._lines).encode()


def detruecase(text: str) -> str:
    return " ".join(
        token[0].upper() + token[1:] if first else token for token, first in _with_sentence_starts(text)
    )


def _with_sentence_starts(text: str) -> Iterator[tuple[str, bool]]:
    first = True
    for token in split_tokens(text):
        yield token, first
        first = token in _SENTENCE_ENDS or (first and token in _OPENERS)


class BpeCodes:
    """Splits words with the codes of subword-nmt or fastBPE."""

    def __init__(self, lines: Sequence[str], file: Path, known_tokens: Container[str]):
        version, merges = _parse_codes(lines, file)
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


def _parse_codes(lines: Sequence[str], file: Path) -> tuple[str, list[str]]:
    """Check the codes here, because subword-nmt answers a bad line by ending the process."""
    version = None
    merges: list[tuple[str, str]] = []
    for number, line in enumerate(lines, 1):
        match split_tokens(line):
            case []:
                pass
            case ["#version:", version] if not merges:
                if version not in ("0.1", "0.2"):
                    cause = f"BPE codes of version {version[:20]}; 0.1 and 0.2 are known"
                    raise InputError(cause, file, number)
            case [left, right]:
                merges.append((left, right))
            case [left, right, count] if count.isdecimal():
                merges.append((left, right))
            case _:
                cause = f"expected the two parts of a BPE merge, but found {line[:60]!r}"
                raise InputError(cause, file, number)
    if not merges:
        raise InputError("there are no BPE merges in this file", file)
    if all(right.isdecimal() for _, right in merges) and version is None:
        raise InputError("this is a vocabulary with counts, not BPE codes; name it in tokenizer.from", file)
    if version is None:
        # Version 0.1 merges the end-of-word mark like a character. In 0.2, and in fastBPE, it is attached.
        word_ends = [right for _, right in merges if right.endswith("</w>")]
        version = "0.2" if word_ends and "</w>" not in word_ends else "0.1"
    return version, [f"{left} {right}" for left, right in merges]
