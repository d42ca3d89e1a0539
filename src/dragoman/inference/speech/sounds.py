"""A transcript as a recogniser would hear it: without case, accents, spaces and punctuation."""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import regex
import torch
from torch import Tensor

from dragoman.decoding.segmentation import MOST_COST, STEPS_A_NAT, Costs, Script
from dragoman.text.scripts import word_spans
from dragoman.tokenizers import Tokenizer

# The vowel signs of other scripts are marks too, but they are heard.
_UNHEARD = regex.compile(r"[^\p{L}\p{M}\p{N}]|[\u0300-\u036f]")
_SPOKEN = regex.compile(r"[\p{L}\p{N}\p{Sc}%‰&@§°+=]")
_BYTE = regex.compile(r"<0x[0-9A-F]{2}>")
_UNKNOWN = "\0"


class WrittenWord(NamedTuple):
    text: str
    tokens: range  # of the script
    unknown: int  # its characters that are spoken, but that the model cannot spell


class Sounds:
    """Tokens that differ only in what is not heard have one label. Those that are not heard are blanks."""

    def __init__(self, tokenizer: Tokenizer):
        # Bytes can spell anything, but a model has not learned how they sound.
        spellings = [
            ""
            if index == tokenizer.unk_id or index in tokenizer.banned_ids or _BYTE.fullmatch(piece)
            else text
            for index, (piece, text) in enumerate(zip(tokenizer.pieces, tokenizer.spellings(), strict=False))
        ]
        spellings[tokenizer.eos_id : tokenizer.eos_id + 1] = [""]
        numbers = {"": 0}
        self._tokenizer, self._alphabet = tokenizer, set("".join(spellings))
        self._labels = [numbers.setdefault(_folded(each), len(numbers)) for each in spellings]
        self._like = {_folded(each): each for each in sorted(self._alphabet, reverse=True) if _folded(each)}
        self._spelling = cache(self._spelled)
        self.count = len(numbers)

    def costs(self, posteriors: Tensor) -> Costs:
        """From CTC's `[frames, vocabulary + 1]`."""
        labels = torch.tensor([*self._labels, 0], device=posteriors.device)
        merged = (
            posteriors.new_zeros(len(posteriors), self.count).index_add_(1, labels, posteriors.exp()).log()
        )
        costs = STEPS_A_NAT * (merged.amax(1, keepdim=True) - merged)
        return costs.clamp(max=MOST_COST).ceil().byte().cpu().numpy()

    def script(self, lines: Sequence[str]) -> tuple[Script, list[list[WrittenWord]]]:
        """With the words of each line."""
        labels, line_ends, gaps, words = list[int](), [], [], list[list[WrittenWord]]()
        for line in lines:
            words.append([])
            line_start = len(labels)
            for text in (line[start:stop] for start, stop in word_spans(line)):
                first, (known, *rest) = len(labels), self._spelling(text)
                labels += known
                for known in rest:
                    gaps += [len(labels) - 1] * (len(labels) > line_start)
                    labels += known
                words[-1].append(WrittenWord(text, range(first, len(labels)), len(rest)))
            line_ends.append(len(labels) - 1)
        ends_line, before_unknown = (np.isin(np.arange(len(labels)), each) for each in (line_ends, gaps))
        return Script(np.array(labels, np.int32), ends_line, before_unknown & ~ends_line), words

    def _spelled(self, word: str) -> list[list[int]]:
        """The labels before its first unknown character, and after each."""
        parts = "".join(map(self._letters, word)).split(_UNKNOWN)
        return [
            [*filter(None, (self._labels[token] for token in each))] for each in self._tokenizer.encode(parts)
        ]

    def _letters(self, character: str) -> str:
        """The nearest that the model has. There is no telling how a numeral was read out."""
        if not character.isdigit():
            for form in (character.lower(), character.upper(), character):
                if set(form) <= self._alphabet:
                    return form
            if (folded := _folded(character)) and all(each in self._like for each in folded):
                return "".join(self._like[each] for each in folded)
        return _UNKNOWN if _SPOKEN.match(character) else ""


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", _UNHEARD.sub("", unicodedata.normalize("NFKD", text.casefold())))
