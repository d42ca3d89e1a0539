"""Translation as the trainer sees it."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch

from dragoman.config.schema import Recipe
from dragoman.data.batch import Batch, Tokens, pad
from dragoman.data.pairs import Pair
from dragoman.data.plan import Ids, Plan, group_by_size
from dragoman.data.store import Example, TokenStore
from dragoman.metrics.bleu import bleu, bleu_tokenizer_for
from dragoman.models.output import Loss, smoothing_floor
from dragoman.tasks.translation.defaults import usual_rate
from dragoman.tasks.translation.model import TranslationModel, single_line
from dragoman.tasks.translation.search import search
from dragoman.training.meter import perplexity
from dragoman.training.task import Validation

_SAMPLES = 8
# A development token costs about this many training tokens, most of it in decoding.
_VALIDATION_COST = 2


class TranslationTask:
    def __init__(
        self, model: TranslationModel, store: TokenStore, dev: list[tuple[Pair, Example]], recipe: Recipe
    ):
        self._translation, self._store = model, store
        self._dev_pairs = [pair for pair, _ in dev]
        self._dev = [(example.source, example.target) for _, example in dev]
        self._smoothing = recipe.loss.label_smoothing
        self.model = model.network
        self.sizes = np.maximum(store.source_lengths, store.target_lengths) + 1
        self.plan = Plan(self.sizes, store.target_lengths + 1, recipe.batch, recipe.seed)
        self.loss_floor = smoothing_floor(self._smoothing, model.tokenizers.target.size)
        self.chance_loss = math.log(model.tokenizers.target.size)
        self.usual_rate = usual_rate(recipe)
        dev_tokens = sum(len(target) + 1 for _, target in self._dev)
        self.validation_updates = _VALIDATION_COST * dev_tokens / recipe.batch.tokens

    def batch(self, ids: Ids) -> Batch:
        return self._batch(ids, [self._store.pair(index) for index in ids.tolist()])

    def loss(self, batch: Batch) -> Loss:
        return self.model(batch, self._smoothing)

    def place(self, example: int) -> str:
        return self._store.place(example)

    def model_files(self) -> dict[str, bytes]:
        return self._translation.files()

    def validate(self, padded_limit: int) -> Validation:
        """Loss without smoothing, and the BLEU of greedy search."""
        sizes = np.array([max(map(len, pair)) + 1 for pair in self._dev])
        sums, tokens = torch.zeros(2, dtype=torch.float64), 0
        for ids in group_by_size(np.arange(len(sizes)), sizes, padded_limit):
            batch = self._batch(ids, [self._dev[index] for index in ids])
            loss = self.model(batch)
            sums += torch.stack([loss.nll, loss.correct]).cpu()
            tokens += batch.target_tokens
        nll, accuracy = (sums / tokens).tolist()

        model = self._translation
        greedy = model.config.search.model_copy(update={"beam": 1})
        found = search([model], [source for source, _ in self._dev], greedy, beam_tokens=padded_limit)
        outputs = [
            single_line(model.tokenizers.target.decode(best[0].tokens)) if best else "" for best in found
        ]
        references = [model.tokenizers.plain_reference(pair.target) for pair in self._dev_pairs]
        score, _ = bleu(outputs, references, bleu_tokenizer_for(model.config.target_lang, references))
        samples = [
            {"input": pair.source, "output": output, "reference": reference}
            for pair, output, reference in zip(self._dev_pairs[:_SAMPLES], outputs, references, strict=False)
        ]
        return Validation(
            {"bleu": score, "loss": nll, "perplexity": perplexity(nll), "accuracy": 100 * accuracy}, samples
        )

    def _batch(self, ids: Ids, pairs: Sequence[tuple[Tokens, Tokens]]) -> Batch:
        source, target = self._translation.tokenizers.source, self._translation.tokenizers.target
        sources, targets = zip(*pairs, strict=True)
        return Batch(ids, *pad(sources, None, source.eos_id), *pad(targets, target.bos_id, target.eos_id))
