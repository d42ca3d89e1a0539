"""From a corpus and the user's settings to a complete recipe and a task that is ready to train."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np
import torch

from dragoman.config.resuming import changes
from dragoman.config.schema import Recipe, TokenizerConfig
from dragoman.config.settings import Settings, combine, flatten, to_recipe
from dragoman.data.sentences import split_sentences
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
_FEWEST_SENTENCE_TOKENS = 64
_PASSAGE_QUANTILE = 0.995

log = logging.getLogger(__name__)


def with_initial_model(given: Settings) -> tuple[Settings, TranslationModel | None]:
    """Load the model to start from, if any, and add its architecture and languages to the settings."""
    if not given.get("init"):
        return given, None
    initial = TranslationModel.load(find_model(given["init"]))
    inherited = flatten({"model": initial.config.model.model_dump(mode="json")})
    inherited["preset"] = defaults.preset_of(initial.config.model)
    # Its tokenizer comes along too, so the keys for making one must stay as they are.
    fixed = inherited | flatten({"tokenizer": TokenizerConfig().model_dump(mode="json")})
    refused, _ = changes(fixed, {key: value for key, value in given.items() if key in fixed})
    if refused:
        raise InputError(
            f"a run keeps the architecture and tokenizer of its --init model, but {'; '.join(refused)}"
        )
    del inherited["model.dropout"]
    languages = {
        "data.source_lang": initial.config.source_lang,
        "data.target_lang": initial.config.target_lang,
    }
    return combine(inherited, languages, given), initial


def choose_tokenizers(
    given: Settings, initial: TranslationModel | None, corpus: Corpus, device: torch.device
) -> tuple[Settings, TokenizerPair]:
    """The settings that were chosen for tokenising, and the tokenizers."""
    chosen: Settings = {"data.max_length": given.get("data.max_length") or _default_max_length(given)}
    if initial:
        return chosen, initial.tokenizers
    config = to_recipe(given).tokenizer
    sample = [text for pair in sample_of(corpus, _SAMPLE_BYTES) for text in pair[:2]]
    has_raw_text_steps = config.bpe_codes or config.moses or config.truecase_model or config.lowercase
    if has_raw_text_steps or looks_bpe_split(sample):
        chosen["tokenizer.type"] = "words"
    if given.get("tokenizer.type", chosen.get("tokenizer.type")) != "words" and not config.from_:
        alphabet = len(set("".join(sample)))
        chosen["tokenizer.size"] = defaults.tokenizer_size(corpus.spool.text_bytes, alphabet, given, device)
    return chosen, make_tokenizers(to_recipe(combine(chosen, given)).tokenizer, corpus)


def start(
    given: Settings,
    initial: TranslationModel | None,
    corpus: Corpus,
    store_folder: Path,
    device: torch.device,
) -> tuple[Recipe, TranslationTask]:
    """For a new run: choose whatever the user left open."""
    chosen, tokenizers = choose_tokenizers(given, initial, corpus, device)
    store = training_store(corpus, tokenizers, chosen["data.max_length"], store_folder)
    chosen["model.tie_embeddings"] = "all" if tokenizers.shared else "output"
    chosen |= defaults.choose(given, store, tokenizers.target.size, device)
    languages = {"data.source_lang": corpus.source_lang, "data.target_lang": corpus.target_lang}
    recipe = to_recipe(combine(chosen, given, languages))

    torch.manual_seed(recipe.seed)
    model = _create(recipe, tokenizers, *_familiar_lengths(recipe, tokenizers, corpus, store, initial))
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
    model = _create(recipe, tokenizers, config.max_sentence_tokens, config.max_passage_tokens)
    return _task(recipe, model, corpus, store)


def _default_max_length(given: Settings) -> int:
    """The usual limit, unless a position table of a given size is shorter."""
    recipe = to_recipe(given)
    schemes = filter(None, (recipe.model.positions, recipe.model.decoder_positions))
    tables = [position_limit(scheme, recipe.model) for scheme in schemes]
    return min([recipe.data.max_length, *filter(None, tables)])


def _familiar_lengths(
    recipe: Recipe,
    tokenizers: TokenizerPair,
    corpus: Corpus,
    store: TokenStore,
    initial: TranslationModel | None,
) -> tuple[int, int]:
    """The most tokens that the model will have seen in one sentence, and in several together."""
    sentence = max(_FEWEST_SENTENCE_TOKENS, int(store.source_lengths.max()) + 1)
    sources = [pair.source for pair in sample_of(corpus, _SAMPLE_BYTES)]
    passages = tokenizers.source.encode([text if len(split_sentences(text)) > 1 else "" for text in sources])
    # A few odd lines do not teach a model to translate several sentences at once.
    passage = int(np.quantile([len(tokens) for tokens in passages], _PASSAGE_QUANTILE, method="lower")) + 1
    if initial:
        sentence = max(sentence, initial.config.max_sentence_tokens)
        passage = max(passage, initial.config.max_passage_tokens)
    sentence = min(sentence, position_limit(recipe.model.positions, recipe.model) or sentence)
    return sentence, min(passage, sentence)


def _create(recipe: Recipe, tokenizers: TokenizerPair, sentence: int, passage: int) -> TranslationModel:
    config = TranslationConfig(
        source_lang=recipe.data.source_lang,
        target_lang=recipe.data.target_lang,
        model=recipe.model,
        tokenizer=tokenizers.description(),
        search=recipe.search,
        max_sentence_tokens=sentence,
        max_passage_tokens=passage,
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
