"""What `dragoman check` finds in text."""

from __future__ import annotations

import re
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dragoman.batches.store import Example
from dragoman.config.schema import Preset
from dragoman.config.settings import Settings
from dragoman.corpora.text.corpus import Corpus
from dragoman.corpora.text.pairs import Pair
from dragoman.folder.model import StoredModel
from dragoman.tasks.defaults import Size
from dragoman.tasks.setup import Findings
from dragoman.tasks.text.encoding import all_too_long, dev_examples, encode
from dragoman.tasks.text.preparing import choose_tokenizers
from dragoman.tokenizers import TokenizerPair

_LOPSIDED_RATIO, _LOPSIDED_TOKENS = 3, 12
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# A replacement character, or UTF-8 that was once read as Windows-1252.
_GARBLED = re.compile("\ufffd|[ÃÂ][\xa1-\xbf]|â€")


def findings(
    given: Settings, presets: dict[Preset, Size], initial: StoredModel[Any, Any] | None, corpus: Corpus
) -> Findings:
    chosen, tokenizers = choose_tokenizers(given, presets, initial, corpus, torch.device("cpu"))
    max_length, problems = chosen["data.max_length"], corpus.problems
    sources, targets = array("I"), array("I")
    for pair, example in encode(corpus.training_pairs(), tokenizers, max_length, problems):
        sources.append(len(example.source))
        targets.append(len(example.target))
        for kind in _oddities(pair, example, tokenizers):
            problems.add(kind, pair.file, pair.line, dropped=False, text=pair.text)
    if not sources:
        raise all_too_long("training", next(corpus.training_pairs()), max_length)
    _note_repeats(corpus)
    dev = corpus.dev_count - len(corpus.dev) + len(dev_examples(corpus, tokenizers, max_length))
    origin = ", held out of the training files" if corpus.held_out else ""
    facts = {
        "Languages": f"{corpus.source_lang or 'unknown'} to {corpus.target_lang or 'unknown'}",
        "Training": f"{len(sources):,} {corpus.unit}s",
        "Development": f"{dev:,} {corpus.unit}s{origin}",
        "Dropped": f"{problems.dropped:,}",
        "Vocabulary": f"{tokenizers.target.size:,}",
        "Source": describe_lengths(sources),
        "Target": describe_lengths(targets),
    }
    if not corpus.has_source:
        del facts["Languages"], facts["Source"]
        facts["Text"] = facts.pop("Target")
    return Findings(facts, problems.messages())


def describe_lengths(lengths: Sequence[int]) -> str:
    median, most = np.percentile(lengths, [50, 99]).astype(int)
    return f"{sum(lengths):,} tokens; median length {median}, 99% within {most}, longest {max(lengths)}"


def _oddities(pair: Pair, example: Example, tokenizers: TokenizerPair) -> list[str]:
    shorter, longer = sorted([len(example.source), len(example.target)])
    both = f"{pair.source} {pair.target}"
    tests = {
        "the target is a copy of the source": pair.source == pair.target,
        "one side is far longer than the other, as in misaligned lines": (
            pair.source and longer > _LOPSIDED_RATIO * shorter and longer - shorter > _LOPSIDED_TOKENS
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
            corpus.problems.add(
                f"a repeat of an earlier {corpus.unit}", pair.file, pair.line, dropped=False, text=pair.text
            )
