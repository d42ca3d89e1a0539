"""The words of a translator's training sources. They tell a name from a word, and give a word's case."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import regex

# What translators may copy. A capitalised word that the lexicon lacks is `novel`, `derived` from a word
# that it has, or such a word as it is: `ordinary`. English copies all three, and German only the first.
Kind = Literal["number", "novel", "derived", "ordinary"]

# Only scripts with case have words that look like names.
CASED_WORD = regex.compile(r"\p{LC}[\p{LC}\p{M}]*")
_DIGITS = regex.compile("[0-9]+")
_MOST_WORDS = 200_000
_SHORTEST_PART = 4
# Rare words show how the words are treated that training never had.
_RARE = 2
_LEAST_EVIDENCE = 5
_SLIP_RATIO = 3
# A model can do nothing better with a novel word than copy it, unless it has learned to transliterate.
_LEAST_SHARE: dict[Kind, float] = {"number": 0.2, "novel": 0.2, "derived": 0.5, "ordinary": 0.5}


@dataclass(frozen=True)
class Lexicon:
    words: frozenset[str]  # as written inside a sentence, less the names
    copied: tuple[Kind, ...]

    @classmethod
    def learn(cls, pairs: Sequence[tuple[str, str]], known: Iterable[str] = ()) -> Self:
        """`known` are the words of the model that training starts from."""
        counts = Counter(word for source, _ in pairs for word in CASED_WORD.findall(source))
        inside, copies = Counter[str](), Counter[str]()
        for word, is_first, is_copied in _capitalised(pairs):
            copies[word] += is_copied
            inside[word] += not is_first
        words = set(known)
        for word, count in counts.most_common(_MOST_WORDS):
            # A slip, such as `asian`, must not pass for the usual case.
            is_slip = word.islower() and inside[word.capitalize()] > _SLIP_RATIO * count
            if not is_slip and (word.islower() or 2 * copies[word] < count):
                # A capital that only opens sentences says nothing about the word.
                words.add(word if inside[word] and count >= counts[word.lower()] else word.lower())

        evidence: dict[Kind, list[bool]] = {kind: [] for kind in _LEAST_SHARE}
        for source, target in pairs:
            evidence["number"] += [digits in target for digits in _DIGITS.findall(source)]
        # What the lexicon would be without those rare words.
        others = {word for word in words if counts[word] > (0 if word.islower() else _RARE)}
        for word, is_first, is_copied in _capitalised(pairs):
            if counts[word] <= _RARE and (kind := _kind(word, is_first, others)):
                evidence[kind].append(is_copied)
        letters = [set("".join(side).lower()) for side in zip(*pairs[:1000], strict=True)]
        shares_script = 2 * len(letters[0] & letters[1]) > len(letters[0])
        assumed = {"number": True, "novel": shares_script, "derived": False, "ordinary": False}
        copied = (
            kind
            for kind, found in evidence.items()
            if (
                sum(found) >= _LEAST_SHARE[kind] * len(found)
                if len(found) >= _LEAST_EVIDENCE
                else assumed[kind]
            )
        )
        return cls(frozenset(words), tuple(copied))

    def is_name(self, word: str, is_first: bool) -> bool:
        """Whether training's translations would have copied this capitalised word."""
        return word not in self.words and _kind(word, is_first, self.words) in self.copied

    def lacks(self, word: str) -> bool:
        """Whether training had neither this lower-case word, in any case, nor one that it could come from."""
        is_word = len(word) >= _SHORTEST_PART and word.islower()
        return is_word and word.capitalize() not in self.words and _kind(word, False, self.words) == "novel"

    def usual_case(self, word: str) -> str:
        """A novel word stays as it is, to be taken for a name."""
        known = (form for form in (word.lower(), word.capitalize(), word) if form in self.words)
        return next(known, word if _kind(word, False, self.words) == "novel" else word.lower())

    def to_bytes(self) -> bytes:
        return "".join(f"{word}\n" for word in sorted(self.words)).encode()


def _capitalised(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, bool, bool]]:
    """Each such word, whether it is the first of its source, and whether the target has it."""
    for source, target in pairs:
        for index, word in enumerate(CASED_WORD.findall(source)):
            if not word.islower():
                yield word, not index, len(word) > 1 and word in target


def _kind(word: str, is_first: bool, words: Collection[str]) -> Kind | None:
    """None where the capital only opens the sentence."""
    lower = word.lower()
    if lower in words:
        return None if is_first else "ordinary"
    sizes = range(max(_SHORTEST_PART, len(word) // 2), min(len(word), 30))
    parts = (part for size in sizes for part in (lower[:size], lower[-size:]))
    if any(part in words or part.capitalize() in words for part in parts):
        return None if is_first else "derived"
    return "novel"
