"""Training a language model, which translation builds on."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from dragoman.batches.batch import Batch, Tokens, no_source, pad
from dragoman.batches.plan import Ids, Mix, Plan, group_by_size
from dragoman.batches.store import TokenStore
from dragoman.config.schema import Recipe
from dragoman.folder.config import LanguageConfig
from dragoman.folder.model import StoredLanguageModel
from dragoman.models.output import Loss, smoothing_floor
from dragoman.tasks.setup import BaseTask, Resolve
from dragoman.tasks.text import DevExamples, TextModel, TextSetup
from dragoman.training.task import Validation, validate_shared


class LanguageSetup(TextSetup[StoredLanguageModel]):
    def configure(
        self, resolve: Resolve, initial: StoredLanguageModel | None
    ) -> tuple[Recipe, StoredLanguageModel]:
        recipe, tokenizers, _ = self._prepared(resolve, initial)
        config = LanguageConfig.of(recipe, tokenizer=tokenizers.description())
        return recipe, StoredLanguageModel.create(config, tokenizers)

    def task(self, recipe: Recipe, model: StoredLanguageModel) -> TextTask[StoredLanguageModel]:
        return TextTask(model, *self._examples(recipe, model), recipe)


class TextTask(BaseTask[TextModel]):
    """As it stands, a language model's task. Translation adds a source, and BLEU."""

    # A development token costs about this many training tokens.
    _VALIDATION_COST = 0.4

    def __init__(self, model: TextModel, store: TokenStore, dev: DevExamples, recipe: Recipe):
        super().__init__(model, recipe)
        self._store = store
        self._dev_pairs = [pair for pair, _ in dev]
        self._dev = [(example.source, example.target) for _, example in dev]
        self._smoothing = recipe.loss.label_smoothing
        sizes = np.maximum(store.source_lengths, store.target_lengths) + 1
        amounts = store.target_lengths + 1
        mix = Mix(recipe.data, store.files, store.file_numbers, amounts) if recipe.data.weights else None
        self.plan = Plan(sizes, amounts, recipe.batch, recipe.seed, mix=mix)
        self.update_tokens = recipe.batch.tokens
        self.loss_floor = smoothing_floor(self._smoothing, model.tokenizers.target.size)
        self.chance_loss = math.log(model.tokenizers.target.size)
        dev_tokens = sum(len(target) + 1 for _, target in self._dev)
        self.validation_updates = self._VALIDATION_COST * dev_tokens / recipe.batch.tokens

    def batch(self, ids: Ids, position: int | None = None) -> Batch:
        return self._batch(ids, [self._store.pair(index) for index in ids.tolist()], position or 0)

    def loss(self, batch: Batch) -> Loss:
        return self._loss(batch, self._smoothing)

    def place(self, example: int) -> str:
        return self._store.place(example)

    def validate(self, padded_limit: int, number: int) -> Validation:
        sizes = np.array([max(map(len, pair)) + 1 for pair in self._dev])

        def score(ids: Ids) -> tuple[list[Loss], list[str]]:
            groups = group_by_size(ids, sizes, padded_limit)
            batches = (self._batch(group, [self._dev[index] for index in group], 0) for group in groups)
            sources = [self._dev[index][0] for index in ids]
            return [self._loss(batch, 0.0) for batch in batches], self._outputs(sources, padded_limit)

        tokens = sum(len(target) + 1 for _, target in self._dev)
        return self._judged(*validate_shared(len(self._dev), tokens, score))

    def _outputs(self, sources: Sequence[Tokens], padded_limit: int) -> list[str]:
        return [""] * len(sources)

    def _judged(self, metrics: dict[str, float], outputs: list[str]) -> Validation:
        return Validation(metrics, [])

    def _loss(self, batch: Batch, smoothing: float) -> Loss:
        return self.model(batch, smoothing)

    def _batch(self, ids: Ids, pairs: Sequence[tuple[Tokens, Tokens]], position: int) -> Batch:
        sources, targets = zip(*pairs, strict=True)
        tokenizer = self._stored.tokenizers.target
        batch = Batch(ids, *self._source(sources), *pad(targets, tokenizer.bos_id, tokenizer.eos_id))
        return self._with_latencies(batch, position, self._recipe.streaming.wait_k)

    def _source(self, sources: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        return no_source(len(sources))
