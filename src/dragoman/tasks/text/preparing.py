"""From a corpus and the user's settings to tokenizers, stored tokens and the settings left open."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dragoman.batches.store import Example, TokenStore
from dragoman.config.schema import Preset, Recipe
from dragoman.config.settings import Settings, combine, to_recipe
from dragoman.corpora.text.corpus import Corpus
from dragoman.corpora.text.pairs import Pair
from dragoman.errors import InputError
from dragoman.folder.model import StoredModel
from dragoman.iteration import spread
from dragoman.models.decoder import DecoderNetwork
from dragoman.nn.positions import position_limit
from dragoman.tasks.defaults import Size
from dragoman.tasks.text import defaults
from dragoman.tasks.text.encoding import dev_examples, make_tokenizers, sample_of, training_store
from dragoman.tokenizers import TokenizerPair, looks_bpe_split

SAMPLE_BYTES = 2**20
_UNKNOWN_SHARE = 0.02

log = logging.getLogger(__name__)


def choose_tokenizers(
    given: Settings,
    presets: dict[Preset, Size],
    initial: StoredModel[Any, Any] | None,
    corpus: Corpus,
    device: torch.device,
) -> tuple[Settings, TokenizerPair]:
    """The settings that were chosen for tokenising, and the tokenizers."""
    recipe = to_recipe(given)
    limit = _length_limit(recipe, initial.network if initial else None)
    chosen: Settings = {"data.max_length": given.get("data.max_length") or limit}
    if initial:
        return chosen, replace(initial.tokenizers, by_unit=recipe.streaming.enabled)
    config = recipe.tokenizer
    sample = [text for pair in sample_of(corpus, SAMPLE_BYTES) for text in pair[:2] if text]
    has_raw_text_steps = config.bpe_codes or config.moses or config.truecase_model or config.lowercase
    if has_raw_text_steps or looks_bpe_split(sample):
        chosen["tokenizer.type"] = "words"
    if given.get("tokenizer.type", chosen.get("tokenizer.type")) != "words" and not config.from_:
        alphabet = len(set("".join(sample)))
        chosen["tokenizer.size"] = defaults.tokenizer_size(corpus, alphabet, given, presets["tiny"], device)
    tokenizers = make_tokenizers(to_recipe(combine(chosen, given)).tokenizer, corpus)
    return chosen, replace(tokenizers, by_unit=recipe.streaming.enabled)


def choose_all(
    given: Settings,
    presets: dict[Preset, Size],
    initial: StoredModel[Any, Any] | None,
    corpus: Corpus,
    folder: Path,
    device: torch.device,
) -> tuple[Settings, TokenizerPair, TokenStore]:
    chosen, tokenizers = choose_tokenizers(given, presets, initial, corpus, device)
    store = training_store(corpus, tokenizers, chosen["data.max_length"], folder)
    chosen["model.tie_embeddings"] = "all" if tokenizers.shared else "output"
    pretrained = initial.config.pretrained if initial else None
    chosen |= defaults.choose(given, presets, store, tokenizers.target.size, device, pretrained)
    return chosen, tokenizers, store


def examples(
    recipe: Recipe, model: StoredModel[Any, Any], corpus: Corpus, folder: Path
) -> tuple[TokenStore, list[tuple[Pair, Example]]]:
    """The training and the development examples. Says what they are, and what was wrong with them."""
    tokenizers, limit = model.tokenizers, _length_limit(recipe, model.network)
    store = training_store(corpus, tokenizers, recipe.data.max_length, folder)
    if max(store.source_lengths.max(), store.target_lengths.max()) >= limit:
        raise InputError(
            f"the data has sentences longer than model.max_positions ({limit}); lower data.max_length"
        )
    dev = dev_examples(corpus, tokenizers, limit)
    corpus.problems.warn()
    _warn_of_unknown_tokens(store, tokenizers)
    origin = "held out of them, as no development set was given" if corpus.held_out else "for development"
    if len(corpus.dev) < corpus.dev_count:
        origin += f" (of {corpus.dev_count:,}; see validation.max_examples)"
    direction = f" ({recipe.data.source_lang or 'source'} to {recipe.data.target_lang or 'target'})"
    log.info(
        f"Data: {len(store):,} training {corpus.unit}s{direction if corpus.has_source else ''} "
        f"and {len(dev):,} {origin}. Vocabulary: {tokenizers.target.size:,}."
    )
    return store, dev


def _warn_of_unknown_tokens(store: TokenStore, tokenizers: TokenizerPair) -> None:
    sides = zip(*map(store.pair, spread(len(store), 1000)), strict=True)
    for name, tokenizer, side in zip(
        ("source", "target"), (tokenizers.source, tokenizers.target), sides, strict=True
    ):
        tokens = np.concatenate(side)
        if (share := (tokens == tokenizer.unk_id).sum() / max(1, len(tokens))) > _UNKNOWN_SHARE:
            log.warning(f"The tokenizer does not know {share:.0%} of the {name}'s tokens (they are lost).")


def _length_limit(recipe: Recipe, network: DecoderNetwork | None) -> int:
    """`data.max_length`, unless a position table is shorter. A prompt takes up part of it."""
    prompt = max(len(network.source_prompt), len(network.target_prompt)) if network else 0
    schemes = filter(None, (recipe.model.positions, recipe.model.decoder_positions))
    tables = [position_limit(scheme, recipe.model) for scheme in schemes]
    return min([recipe.data.max_length, *(table - prompt for table in tables if table)])
