"""Sets up translation. `tasks/setup.py` says what each function is for."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import torch

from dragoman.batches.store import TokenStore
from dragoman.config.schema import Preset, Recipe
from dragoman.config.settings import Settings, combine, to_recipe
from dragoman.corpora.problems import Problems
from dragoman.corpora.text.corpus import Corpus
from dragoman.errors import InputError
from dragoman.folder.config import TranslationConfig
from dragoman.folder.model import TranslationModel
from dragoman.inference.translation.texts import LENGTH_SLACK
from dragoman.inference.translation.translator import Translator
from dragoman.nn.positions import position_limit
from dragoman.tasks.defaults import Size
from dragoman.tasks.priming import prime
from dragoman.tasks.setup import Findings
from dragoman.tasks.text import preparing
from dragoman.tasks.text.check import findings
from dragoman.tasks.text.encoding import sample_of
from dragoman.tasks.translation.brief import lightened
from dragoman.tasks.translation.task import TranslationTask
from dragoman.text.sentences import split_sentences
from dragoman.tokenizers import TokenizerPair
from dragoman.training import distributed

MODEL = TranslationModel
# Width, heads, feed-forward width, decoder layers, encoder layers.
PRESETS: dict[Preset, Size] = {
    "tiny": Size.of((128, 4, 384, 2, 4), 0, 0),
    "small": Size.of((256, 4, 1024, 3, 6), 4e5, 2e7),
    "base": Size.of((512, 8, 2048, 6, 6), 1e7, 5e8),
    "big": Size.of((1024, 16, 4096, 6, 6), 1e8, 3e9),
}

# Ordinary sentences are never cut up, even for a model that saw only short ones.
_FEWEST_SENTENCE_TOKENS = 64
_PASSAGE_QUANTILE = 0.995


def read(recipe: Recipe, folder: Path | None, problems: Problems) -> Corpus:
    return Corpus(recipe.data, recipe.validation.max_examples, folder, problems, distributed.rank())


def design(
    given: Settings, initial: TranslationModel | None, corpus: Corpus, folder: Path, device: torch.device
) -> tuple[Recipe, TranslationModel]:
    given, facts = lightened(given, PRESETS["tiny"], corpus, device), {}
    if initial:
        initial = _taught(initial, corpus)
        facts = {"pretrained": initial.config.pretrained, "prompts": initial.config.prompts}
    chosen, tokenizers, store = preparing.choose_all(given, PRESETS, initial, corpus, folder, device)
    ratios = (store.target_lengths + 1 - LENGTH_SLACK) / (store.source_lengths + 1)
    chosen["search.max_length_ratio"] = round(max(2.0, float(np.quantile(ratios, 0.999))), 1)
    languages = {"data.source_lang": corpus.source_lang, "data.target_lang": corpus.target_lang}
    recipe = to_recipe(combine(chosen, given))
    # It has been measured only for these.
    chosen["prime"] = not initial and recipe.optimizer.name == "muon" and recipe.model.norm == "pre"
    recipe = to_recipe(combine(chosen, given, languages))
    if initial and recipe.prime:
        raise InputError("prime chooses a new model's first weights, so it cannot go with --init")
    sentence, passage = _familiar_lengths(recipe, tokenizers, corpus, store, initial)
    config = TranslationConfig.of(
        recipe,
        tokenizer=tokenizers.description(),
        max_sentence_tokens=sentence,
        max_passage_tokens=passage,
        **facts,
    )
    model = TranslationModel.create(config, tokenizers)
    if recipe.prime:
        prime(model, store)
    return recipe, model


def task(recipe: Recipe, model: TranslationModel, corpus: Corpus, folder: Path) -> TranslationTask:
    model = model.with_languages(None, None)
    return TranslationTask(model, *preparing.examples(recipe, model, corpus, folder), recipe)


def for_users(model: TranslationModel) -> Translator:
    return Translator(model)


def check(given: Settings, initial: TranslationModel | None, corpus: Corpus) -> Findings:
    given = lightened(given, PRESETS["tiny"], corpus, torch.device("cpu"))
    return findings(given, PRESETS, initial and _taught(initial, corpus), corpus)


def _taught(initial: TranslationModel, corpus: Corpus) -> TranslationModel:
    """With the prompts for the corpus's languages."""
    config, languages = initial.config, (corpus.source_lang, corpus.target_lang)
    if not config.prompts:
        return initial
    update = {"prompts": config.prompts.add_languages(*languages), "source_lang": None, "target_lang": None}
    return TranslationModel(
        config.model_copy(update=update), initial.tokenizers, initial.network
    ).with_languages(*languages)


def _familiar_lengths(
    recipe: Recipe,
    tokenizers: TokenizerPair,
    corpus: Corpus,
    store: TokenStore,
    initial: TranslationModel | None,
) -> tuple[int, int]:
    """The most tokens that the model will have seen in one sentence, and in several together."""
    sentence = max(_FEWEST_SENTENCE_TOKENS, int(store.source_lengths.max()) + 1)
    sources = [pair.source for pair in sample_of(corpus, preparing.SAMPLE_BYTES)]
    passages = tokenizers.encode_sources([text if len(split_sentences(text)) > 1 else "" for text in sources])
    # A few odd lines do not teach a model to translate several sentences at once.
    passage = int(np.quantile([len(tokens) for tokens in passages], _PASSAGE_QUANTILE, method="lower")) + 1
    if initial:
        sentence = max(sentence, initial.config.max_sentence_tokens)
        passage = max(passage, initial.config.max_passage_tokens)
    sentence = min(sentence, position_limit(recipe.model.positions, recipe.model) or sentence)
    return sentence, min(passage, sentence)
