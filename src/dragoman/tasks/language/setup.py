"""Sets up a language model. `tasks/setup.py` says what each function is for."""

from __future__ import annotations

from pathlib import Path

import torch

from dragoman.config.schema import Preset, Recipe
from dragoman.config.settings import Settings, combine, to_recipe
from dragoman.corpora.problems import Problems
from dragoman.corpora.text.corpus import Corpus
from dragoman.folder.config import LanguageConfig
from dragoman.folder.model import StoredLanguageModel
from dragoman.inference.language_model import LanguageModel
from dragoman.tasks.defaults import Size
from dragoman.tasks.setup import Findings
from dragoman.tasks.text import preparing
from dragoman.tasks.text.check import findings
from dragoman.tasks.text.task import TextTask
from dragoman.training import distributed

MODEL = StoredLanguageModel
# Width, heads, feed-forward width, layers.
PRESETS: dict[Preset, Size] = {
    "tiny": Size.of((128, 4, 384, 3), 0, 0),
    "small": Size.of((256, 4, 1024, 6), 1e6, 2e7),
    "base": Size.of((512, 8, 2048, 8), 2e7, 5e8),
    "big": Size.of((768, 12, 3072, 12), 2e8, 3e9),
}


def read(recipe: Recipe, folder: Path | None, problems: Problems) -> Corpus:
    return Corpus(recipe.data, recipe.validation.max_examples, folder, problems, distributed.rank())


def design(
    given: Settings, initial: StoredLanguageModel | None, corpus: Corpus, folder: Path, device: torch.device
) -> tuple[Recipe, StoredLanguageModel]:
    chosen, tokenizers, _ = preparing.choose_all(given, PRESETS, initial, corpus, folder, device)
    # Smoothing would blunt the probabilities that the model is there to give.
    chosen |= {"loss.label_smoothing": 0.0, "validation.metric": "loss"}
    recipe = to_recipe(combine(chosen, given, {"data.target_lang": corpus.target_lang}))
    config = LanguageConfig.of(recipe, tokenizer=tokenizers.description())
    return recipe, StoredLanguageModel.create(config, tokenizers)


def task(recipe: Recipe, model: StoredLanguageModel, corpus: Corpus, folder: Path) -> TextTask:
    return TextTask(model, *preparing.examples(recipe, model, corpus, folder), recipe)


def for_users(model: StoredLanguageModel) -> LanguageModel:
    return LanguageModel(model)


def check(given: Settings, initial: StoredLanguageModel | None, corpus: Corpus) -> Findings:
    return findings(given, PRESETS, initial, corpus)
