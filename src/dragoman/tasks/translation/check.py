"""What `dragoman check` finds in parallel text."""

from __future__ import annotations

import re
from array import array
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch

from dragoman.config.settings import Settings, to_recipe
from dragoman.data.pairs import Pair
from dragoman.data.problems import Problems
from dragoman.data.store import Example
from dragoman.data.tokenizers import TokenizerPair
from dragoman.tasks.translation.corpus import Corpus
from dragoman.tasks.translation.encoding import all_too_long, dev_examples, encode
from dragoman.tasks.translation.setup import choose_tokenizers, with_initial_model

_PLACES_NAMED = 20
_LOPSIDED_RATIO, _LOPSIDED_TOKENS = 3, 12
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# A replacement character, or UTF-8 that was once read as Windows-1252.
_GARBLED = re.compile("\ufffd|[ÃÂ][\xa1-\xbf]|â€")


@dataclass(frozen=True)
class Lengths:
    """Of one side, in tokens."""

    total: int
    median: int
    percentile_99: int
    longest: int

    @classmethod
    def of(cls, lengths: array[int]) -> Lengths:
        return cls(sum(lengths), int(np.median(lengths)), int(np.percentile(lengths, 99)), max(lengths))


@dataclass(frozen=True)
class Findings:
    source_lang: str | None
    target_lang: str | None
    pairs: int
    dev_pairs: int
    held_out: bool
    dropped: int
    vocabulary: int
    source: Lengths
    target: Lengths
    problems: list[str]


def check(given: Settings) -> Findings:
    """Read and tokenise the data as training would, and look harder for faults."""
    given, initial = with_initial_model(given)
    recipe, problems = to_recipe(given), Problems(_PLACES_NAMED)
    with closing(Corpus(recipe.data, recipe.validation.max_examples, None, problems)) as corpus:
        chosen, tokenizers = choose_tokenizers(given, initial, corpus, torch.device("cpu"))
        max_length = chosen["data.max_length"]
        sources, targets = array("I"), array("I")
        for pair, example in encode(corpus.training_pairs(), tokenizers, max_length, problems):
            sources.append(len(example.source))
            targets.append(len(example.target))
            for kind in _oddities(pair, example, tokenizers):
                problems.add(kind, pair.file, pair.line, dropped=False)
        if not sources:
            raise all_too_long("training", next(corpus.training_pairs()), max_length)
        _note_repeats(corpus)
        dev_pairs = corpus.dev_count - len(corpus.dev) + len(dev_examples(corpus, tokenizers, max_length))
    return Findings(
        corpus.source_lang,
        corpus.target_lang,
        len(sources),
        dev_pairs,
        corpus.held_out,
        problems.dropped,
        tokenizers.target.size,
        Lengths.of(sources),
        Lengths.of(targets),
        problems.messages(),
    )


def _oddities(pair: Pair, example: Example, tokenizers: TokenizerPair) -> list[str]:
    shorter, longer = sorted([len(example.source), len(example.target)])
    both = f"{pair.source} {pair.target}"
    tests = {
        "the target is a copy of the source": pair.source == pair.target,
        "one side is far longer than the other, as in misaligned lines": (
            longer > _LOPSIDED_RATIO * shorter and longer - shorter > _LOPSIDED_TOKENS
        ),
        "a control character": _CONTROL.search(both),
        "characters garbled by a wrong encoding": _GARBLED.search(both),
        "a token that is not in the vocabulary": (
            tokenizers.source.unk_id in example.source or tokenizers.target.unk_id in example.target
        ),
    }
    return [kind for kind, found in tests.items() if found]


def _note_repeats(corpus: Corpus) -> None:
    hashes = np.fromiter((hash(pair[:2]) for pair in corpus.spool), np.int64)
    repeated = np.ones(len(hashes), bool)
    repeated[np.unique(hashes, return_index=True)[1]] = False
    for pair, is_repeat in zip(corpus.spool, repeated, strict=True):
        if is_repeat:
            corpus.problems.add("a repeat of an earlier pair", pair.file, pair.line, dropped=False)
