"""From a corpus to tokenizers and token ids."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from dragoman.batches.store import Block, Example, TokenStore
from dragoman.config.schema import TokenizerConfig
from dragoman.corpora.problems import Problems
from dragoman.corpora.text.corpus import STORE, Corpus
from dragoman.corpora.text.pairs import Pair
from dragoman.errors import InputError
from dragoman.iteration import blocks, cores, ordered_map
from dragoman.storage import json_bytes
from dragoman.tokenizers import TokenizerPair, build_tokenizers, target_tokenizer

# Subwords are learned from a sample: this much text for each piece gives steady counts.
_SAMPLE_BYTES_A_PIECE = 2000
_PAIRS_A_WORKER = 50_000


def sample_of(corpus: Corpus, most_bytes: int) -> list[Pair]:
    return list(islice(corpus.training_pairs(), 0, None, math.ceil(corpus.spool.text_bytes / most_bytes)))


def make_tokenizers(config: TokenizerConfig, corpus: Corpus) -> TokenizerPair:
    sources: Iterable[str] = (pair.source for pair in corpus.training_pairs())
    targets: Iterable[str] = (pair.target for pair in corpus.training_pairs())
    if config.type != "words" and config.size and not (config.from_ and not config.target_from):
        sample = sample_of(corpus, _SAMPLE_BYTES_A_PIECE * config.size)
        sources, targets = [pair.source for pair in sample], [pair.target for pair in sample]
    if not corpus.has_source:
        return target_tokenizer(config, targets)
    return build_tokenizers(config, sources, targets, corpus.source_lang, corpus.target_lang)


def encode(
    pairs: Iterable[Pair], tokenizers: TokenizerPair, max_length: int, problems: Problems
) -> Iterator[tuple[Pair, Example]]:
    """Tokenise, and drop the pairs with a side longer than `max_length`, its end mark included."""
    for block in blocks(pairs):
        sources = tokenizers.encode_sources([pair.source for pair in block])
        targets = tokenizers.target.encode([pair.target for pair in block])
        for pair, source, target in zip(block, sources, targets, strict=True):
            if max(len(source), len(target)) >= max_length:
                problems.add(
                    f"longer than {max_length} tokens (data.max_length)", pair.file, pair.line, text=pair.text
                )
            else:
                yield pair, Example(source, target, pair.file, pair.line)


def training_store(corpus: Corpus, tokenizers: TokenizerPair, max_length: int, run: Path) -> TokenStore:
    """The run's store, written unless it is there already."""
    folder = run / STORE
    inputs: list[object] = [corpus.places, corpus.identity, tokenizers.description(), max_length]
    inputs += [pair[:2] for pair in corpus.dev] if corpus.held_out else []
    key = hashlib.sha256(json_bytes(inputs)).hexdigest()
    vocabulary = max(tokenizers.source.size, tokenizers.target.size)

    def encoded(record: bytes) -> tuple[Block, Problems]:
        examples = encode(corpus.training_pairs([record]), tokenizers, max_length, problems := Problems())
        return Block.of((example for _, example in examples), vocabulary), problems

    def all_blocks() -> Iterator[Block]:
        workers = min(cores(), corpus.spool.count // _PAIRS_A_WORKER)
        for block, problems in ordered_map(encoded, corpus.spool.records(), workers):
            corpus.problems.merge(problems)
            yield block

    store = TokenStore.reopen(folder, key) or TokenStore.write(folder, key, all_blocks(), vocabulary)
    if store is None:
        raise all_too_long("training", next(corpus.training_pairs()), max_length)
    corpus.remember(run)
    return store


def dev_examples(corpus: Corpus, tokenizers: TokenizerPair, max_length: int) -> list[tuple[Pair, Example]]:
    examples = list(encode(corpus.dev, tokenizers, max_length, corpus.problems))
    if not examples:
        raise all_too_long("development", corpus.dev[0], max_length)
    return examples


def all_too_long(role: str, first: Pair, max_length: int) -> InputError:
    cause = f"every {role} example is longer than {max_length} tokens; split them, or raise data.max_length"
    return InputError(cause, first.file, first.line)
