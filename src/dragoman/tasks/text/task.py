"""Text as the trainer sees it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from dragoman.batches.batch import Batch, Tokens, no_source, pad
from dragoman.batches.plan import Ids, Mix, Plan, group_by_size
from dragoman.batches.store import Example, TokenStore
from dragoman.config.schema import Recipe
from dragoman.corpora.text.pairs import Pair
from dragoman.folder.model import StoredModel
from dragoman.models.output import Loss, smoothing_floor
from dragoman.tasks.defaults import default_lr
from dragoman.training.task import Validation, validate_shared


class TextTask:
    """As it stands, a language model's task. Translation adds a source, and BLEU."""

    # A development token costs about this many training tokens.
    _VALIDATION_COST = 0.4

    def __init__(
        self, model: StoredModel[Any, Any], store: TokenStore, dev: list[tuple[Pair, Example]], recipe: Recipe
    ):
        self._stored, self._store = model, store
        self._dev_pairs = [pair for pair, _ in dev]
        self._dev = [(example.source, example.target) for _, example in dev]
        self._smoothing, self._streaming = recipe.loss.label_smoothing, recipe.streaming
        self.model = model.network
        sizes = np.maximum(store.source_lengths, store.target_lengths) + 1
        amounts = store.target_lengths + 1
        mix = Mix(recipe.data, store.files, store.file_numbers, amounts) if recipe.data.weights else None
        self.plan = Plan(sizes, amounts, recipe.batch, recipe.seed, mix=mix)
        self.update_tokens = recipe.batch.tokens
        self.loss_floor = smoothing_floor(self._smoothing, model.tokenizers.target.size)
        self.chance_loss = math.log(model.tokenizers.target.size)
        self.default_lr = default_lr(recipe, model.config.pretrained)
        dev_tokens = sum(len(target) + 1 for _, target in self._dev)
        self.validation_updates = self._VALIDATION_COST * dev_tokens / recipe.batch.tokens

    def batch(self, ids: Ids, position: int | None = None) -> Batch:
        return self._batch(ids, [self._store.pair(index) for index in ids.tolist()], position or 0)

    def loss(self, batch: Batch) -> Loss:
        return self._loss(batch, self._smoothing)

    def place(self, example: int) -> str:
        return self._store.place(example)

    def baseline(self, config: dict[str, Any]) -> Self:
        return self

    def model_files(self) -> dict[str, bytes]:
        return self._stored.files()

    def validate(self, padded_limit: int, number: int) -> Validation:
        sizes = np.array([max(map(len, pair)) + 1 for pair in self._dev])

        def score(ids: Ids) -> tuple[list[Loss], list[str]]:
            groups = group_by_size(ids, sizes, padded_limit)
            batches = (self._batch(group, [self._dev[index] for index in group], 0) for group in groups)
            sources = [self._dev[index][0] for index in ids]
            return [self._loss(batch, 0.0) for batch in batches], self._outputs(sources, padded_limit)

        tokens = sum(len(target) + 1 for _, target in self._dev)
        return self._judged(*validate_shared(len(self._dev), tokens, score))

    def close(self) -> None:
        """Nothing runs in the background."""

    def _outputs(self, sources: Sequence[Tokens], padded_limit: int) -> list[str]:
        return [""] * len(sources)

    def _judged(self, figures: dict[str, float], outputs: list[str]) -> Validation:
        return Validation(figures, [])

    def _loss(self, batch: Batch, smoothing: float) -> Loss:
        return self.model(batch, smoothing)

    def _batch(self, ids: Ids, pairs: Sequence[tuple[Tokens, Tokens]], position: int) -> Batch:
        sources, targets = zip(*pairs, strict=True)
        tokenizer = self._stored.tokenizers.target
        batch = Batch(ids, *self._source(sources), *pad(targets, tokenizer.bos_id, tokenizer.eos_id))
        if not self._streaming.enabled:
            return batch
        drawn = self.plan.latencies(ids, position, self._streaming.wait_k, self._streaming.whole_share)
        return replace(batch, latencies=torch.from_numpy(drawn))

    def _source(self, sources: Sequence[Tokens]) -> tuple[torch.Tensor, torch.Tensor]:
        return no_source(len(sources))
