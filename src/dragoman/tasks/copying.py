"""Teaches a translator to copy stand-ins: in some pairs, words that translate each other give way to one.

A small model learns that at once, where it would not learn to spell out a copy.
"""

from itertools import pairwise
from random import Random

import numpy as np
import regex

from dragoman.batches.batch import Tokens
from dragoman.tasks.priming import Counts
from dragoman.tasks.text import TokenPair
from dragoman.text.scripts import has_unspaced_script
from dragoman.tokenizers import Tokenizer, TokenizerPair
from dragoman.tokenizers.subwords import SPACE_MARK

_SHARE_OF_PAIRS = 0.15
_STAND_INS_IN_A_PAIR = (1, 1, 1, 1, 2, 2, 2, 3, 4)
# Of a token's occurrences, the share that another must account for to count as its translation.
_LIKELY = 0.3
_LEAST_COUNT = 1.5
# A stand-in may be a whole noun phrase, so it sometimes takes in the words before its own.
_GROWTH = 0.4
# Rare words, and longer ones, are likelier to be nouns and names.
_RARITY = 0.4
_FEWEST_BYTES = 3

_LETTER = regex.compile(r"[\w\ufffd]")

Word = tuple[int, int]  # its first token and the one after its last


class _Words:
    """Finds the words among the tokens of one side."""

    def __init__(self, tokenizer: Tokenizer):
        self.spellings = spellings = tokenizer.spellings()
        self.space = tokenizer.pieces.index(SPACE_MARK)
        self._has_letters = [bool(_LETTER.search(text)) for text in spellings]
        self._joins = [bool(_LETTER.match(text)) and not has_unspaced_script(text) for text in spellings]
        self._is_open = [text == " " or bool(_LETTER.match(text[-1:])) for text in spellings]

    def of(self, tokens: list[int]) -> list[Word]:
        starts = [
            index
            for index, token in enumerate(tokens)
            if not (index and self._joins[token] and self._is_open[tokens[index - 1]])
        ]
        words = pairwise([*starts, len(tokens)])
        return [(start, stop) for start, stop in words if self._has_letters[tokens[stop - 1]]]

    def text(self, tokens: list[int], word: Word) -> str:
        return "".join(self.spellings[token] for token in tokens[slice(*word)]).strip()

    def replaced(self, tokens: list[int], stand_ins: list[tuple[Word, int]]) -> list[int]:
        tokens = list(tokens)
        for (start, stop), token in sorted(stand_ins, reverse=True):
            tokens[start:stop] = [self.space] * self.spellings[tokens[start]].startswith(" ") + [token]
        return tokens


class Copying:
    def __init__(self, tokenizers: TokenizerPair, counts: Counts, seed: int, longest: int):
        """No pair grows to `longest` tokens."""
        self._stand_ins, self._seed, self._longest = tokenizers.stand_in_ids, seed, longest
        self._source, self._target = _Words(tokenizers.source), _Words(tokenizers.target)
        rows, columns, values = counts.translations
        sources, targets = (np.bincount(np.concatenate(side)) for side in counts.sample)
        explains = values >= np.maximum(_LEAST_COUNT, _LIKELY * targets[columns])
        is_mutual = explains & (values >= _LIKELY * sources[rows])
        self._likely = set(zip(rows[explains].tolist(), columns[explains].tolist(), strict=True))
        order = np.flatnonzero(is_mutual)[np.argsort(values[is_mutual], kind="stable")]
        self._translation = dict(zip(rows[order].tolist(), columns[order].tolist(), strict=True))
        self._weights = dict(enumerate((np.maximum(sources, 1) ** -_RARITY).tolist()))

    def __call__(self, position: int, example: int, pair: TokenPair) -> TokenPair:
        random = Random(self._seed << 128 | position << 64 | example)
        if random.random() >= _SHARE_OF_PAIRS:
            return pair
        source, target = _listed(pair[0]), _listed(pair[1])
        phrases = self._phrases(source, target, random)
        stand_ins = list(zip(phrases, random.sample(self._stand_ins, len(phrases)), strict=True))
        changed = (
            self._source.replaced(source, [(words[0], ids[0]) for words, ids in stand_ins]),
            self._target.replaced(target, [(words[1], ids[1]) for words, ids in stand_ins]),
        )
        return changed if max(map(len, changed)) < self._longest else pair

    def _phrases(self, source: list[int], target: list[int], random: Random) -> list[tuple[Word, Word]]:
        """A few that translate each other, and do not overlap."""
        ours, theirs = self._source.of(source), self._target.of(target)
        links = self._links(source, target, ours, theirs)
        links.sort(key=lambda link: random.expovariate(self._weights.get(source[ours[link[0]][0]], 1)))
        phrases, count = list[tuple[Word, Word]](), random.choice(_STAND_INS_IN_A_PAIR)
        for i, j in links:
            first, second = ours[i], theirs[j]
            is_growing = random.random() < _GROWTH
            while is_growing and i and j and (ours[i - 1][1], theirs[j - 1][1]) == (first[0], second[0]):
                i, j = i - 1, j - 1
                if (source[ours[i][0]], target[theirs[j][0]]) not in self._likely:
                    break
                first, second = (ours[i][0], first[1]), (theirs[j][0], second[1])
                is_growing = random.random() < _GROWTH
            if len(phrases) < count and not any(
                _overlap(a, first) or _overlap(b, second) for a, b in phrases
            ):
                phrases.append((first, second))
        return phrases

    def _links(
        self, source: list[int], target: list[int], ours: list[Word], theirs: list[Word]
    ) -> list[tuple[int, int]]:
        """Words that are spelled alike, or hold tokens that translate each other. None is in doubt."""
        places: dict[object, list[int]] = {}
        for j, word in enumerate(theirs):
            for key in {self._target.text(target, word), *target[slice(*word)]}:
                places.setdefault(key, []).append(j)
        links = []
        for i, word in enumerate(ours):
            longest = max(source[slice(*word)], key=lambda token: len(self._source.spellings[token]))
            found = places.get(text := self._source.text(source, word))
            if not found and source.count(longest) == 1 and len(text.encode()) >= _FEWEST_BYTES:
                found = places.get(self._translation.get(longest))
            if found and len(found) == 1:
                links.append((i, found[0]))
        return links


def _listed(tokens: Tokens) -> list[int]:
    return list(map(int, tokens))


def _overlap(first: Word, second: Word) -> bool:
    return first[0] < second[1] and second[0] < first[1]
