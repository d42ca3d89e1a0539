"""From a corpus and the user's settings to a complete recipe and a task that is ready to train."""

from __future__ import annotations

import logging
from pathlib import Path

import torch

from dragoman.config.resuming import changes
from dragoman.config.schema import Recipe
from dragoman.config.settings import Settings, combine, flatten, to_recipe
from dragoman.data.store import TokenStore
from dragoman.data.tokenizers import TokenizerPair, looks_bpe_split
from dragoman.errors import InputError
from dragoman.models.folder import find_model, weights_of
from dragoman.nn.positions import position_limit
from dragoman.tasks.translation import defaults
from dragoman.tasks.translation.corpus import Corpus
from dragoman.tasks.translation.encoding import dev_examples, make_tokenizers, sample_of, training_store
from dragoman.tasks.translation.model import TranslationConfig, TranslationModel, read_description
from dragoman.tasks.translation.task import TranslationTask

_SAMPLE_BYTES = 2**20
# Ordinary sentences are never cut up, even for a model that saw only short ones.
_FEWEST_SOURCE_TOKENS = 64

log = logging.getLogger(__name__)


def choose_tokenizers(
    given: Settings, corpus: Corpus, device: torch.device
) -> tuple[Settings, TokenizerPair]:
    """The tokenizers, and the settings that were chosen for them."""
    config = to_recipe(given).tokenizer
    sample = [text for pair in sample_of(corpus, _SAMPLE_BYTES) for text in pair[:2]]
    chosen: Settings = {}
    if (
        looks_bpe_split(sample)
        or config.bpe_codes
        or config.moses
        or config.truecase_model
        or config.lowercase
    ):
        chosen["tokenizer.type"] = "words"
    if given.get("tokenizer.type", chosen.get("tokenizer.type")) != "words" and not config.from_:
        alphabet = len(set("".join(sample)))
        chosen["tokenizer.size"] = defaults.tokenizer_size(corpus.spool.text_bytes, alphabet, given, device)
    return chosen, make_tokenizers(to_recipe(combine(chosen, given)).tokenizer, corpus)


def start(
    given: Settings, corpus: Corpus, store_folder: Path, device: torch.device
) -> tuple[Recipe, TranslationTask]:
    """For a new run: choose whatever the user left open."""
    languages = {"data.source_lang": corpus.source_lang, "data.target_lang": corpus.target_lang}
    initial = TranslationModel.load(find_model(given["init"])) if given.get("init") else None
    chosen: Settings = {}
    if initial:
        given, tokenizers = combine(_inherited(initial, given), given), initial.tokenizers
        languages = {
            key: value or getattr(initial.config, key.removeprefix("data."))
            for key, value in languages.items()
        }
    else:
        chosen, tokenizers = choose_tokenizers(given, corpus, device)
    max_length = given.get("data.max_length") or _default_max_length(given)
    chosen |= {
        "data.max_length": max_length,
        "model.tie_embeddings": "all" if tokenizers.shared else "output",
    }
    store = training_store(corpus, tokenizers, max_length, store_folder)
    chosen |= defaults.choose(given, store, tokenizers.target.size, device)
    recipe = to_recipe(combine(chosen, given, languages))

    torch.manual_seed(recipe.seed)
    model = _create(recipe, tokenizers, store, initial.config.max_source_tokens if initial else 0)
    if initial:
        for name, weight in weights_of(model.network).items():
            weight.copy_(initial.network.get_parameter(name).detach())
    elif recipe.optimizer.name == "muon":
        model.network.start_as_identity()
    return recipe, _task(recipe, model, corpus, store)


def resume(recipe: Recipe, corpus: Corpus, store_folder: Path, checkpoint: Path) -> TranslationTask:
    """For a run that has started. The trainer loads the weights."""
    config, tokenizers = read_description(checkpoint)
    store = training_store(corpus, tokenizers, recipe.data.max_length, store_folder)
    return _task(recipe, _create(recipe, tokenizers, store, config.max_source_tokens), corpus, store)


def _inherited(initial: TranslationModel, given: Settings) -> Settings:
    """The architecture of the model to start from, which the user's settings must not contradict."""
    inherited = flatten({"model": initial.config.model.model_dump(mode="json")})
    refused, _ = changes(inherited, {key: value for key, value in given.items() if key in inherited})
    refused += [f"{key} is set" for key in given if key.startswith("tokenizer.")]
    if refused:
        raise InputError(
            f"a run keeps the architecture and tokenizer of its --init model, but {'; '.join(refused)}"
        )
    del inherited["model.dropout"]
    return inherited


def _default_max_length(given: Settings) -> int:
    """The usual limit, unless a position table of a given size is shorter."""
    recipe = to_recipe(given)
    schemes = filter(None, (recipe.model.positions, recipe.model.decoder_positions))
    tables = [position_limit(scheme, recipe.model) for scheme in schemes]
    return min([recipe.data.max_length, *filter(None, tables)])


def _create(
    recipe: Recipe, tokenizers: TokenizerPair, store: TokenStore, earlier_longest: int
) -> TranslationModel:
    longest = max(_FEWEST_SOURCE_TOKENS, int(store.source_lengths.max()) + 1, earlier_longest)
    config = TranslationConfig(
        source_lang=recipe.data.source_lang,
        target_lang=recipe.data.target_lang,
        model=recipe.model,
        tokenizer=tokenizers.description(),
        search=recipe.search,
        max_source_tokens=min(longest, position_limit(recipe.model.positions, recipe.model) or longest),
    )
    return TranslationModel.create(config, tokenizers)


def _task(recipe: Recipe, model: TranslationModel, corpus: Corpus, store: TokenStore) -> TranslationTask:
    network = model.network
    table = network.encoder.position_limit or network.decoder.position_limit
    if table and max(store.source_lengths.max(), store.target_lengths.max()) >= table:
        raise InputError(
            f"the data has sentences longer than model.max_positions ({table}); lower data.max_length"
        )
    dev = dev_examples(corpus, model.tokenizers, min(recipe.data.max_length, table or recipe.data.max_length))
    for message in corpus.problems.messages():
        log.warning("%s", message)
    origin = "held out of them, as no development set was given" if corpus.held_out else "for development"
    if len(corpus.dev) < corpus.dev_count:
        origin += f" (of {corpus.dev_count:,}; see validation.max_examples)"
    log.info(
        "Data: %s training pairs (%s to %s) and %s %s. Vocabulary: %s.",
        f"{len(store):,}",
        recipe.data.source_lang or "source",
        recipe.data.target_lang or "target",
        f"{len(dev):,}",
        origin,
        f"{model.tokenizers.target.size:,}",
    )
    return TranslationTask(model, store, dev, recipe)
