"""Translation as the trainer sees it."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from dragoman.batches.batch import Batch, Tokens, pad
from dragoman.decoding.policies import units_with_peeks, visible_units
from dragoman.folder.model import TranslationModel
from dragoman.inference.search import Search
from dragoman.inference.translation.search import translate_tokens
from dragoman.inference.translation.wait_k import sentence_of_tokens, translate_waiting
from dragoman.metrics.bleu import bleu, bleu_tokenizer_for
from dragoman.models.output import Loss
from dragoman.tasks.text.task import TextTask
from dragoman.text.lines import single_line
from dragoman.training.task import Validation, samples_of


class TranslationTask(TextTask):
    _VALIDATION_COST = 2  # most of it in decoding
    _stored: TranslationModel

    def _outputs(self, sources: Sequence[Tokens], padded_limit: int) -> list[str]:
        """Of greedy search: for a streaming model, at its usual k."""
        model = self._stored
        greedy = Search([model], model.config.search).greedy()
        if self._streaming.enabled:
            sentences = [sentence_of_tokens(model, source) for source in sources]
            found = [each for each, _ in translate_waiting(greedy, sentences, model.usual_k, padded_limit)]
        else:
            found = translate_tokens(greedy, sources, padded_limit)
        return [single_line(model.tokenizers.target.decode(best[0].tokens)) if best else "" for best in found]

    def _judged(self, figures: dict[str, float], outputs: list[str]) -> Validation:
        model = self._stored
        references = [model.tokenizers.plain_reference(pair.target) for pair in self._dev_pairs]
        tokenizer = bleu_tokenizer_for(model.config.target_lang, references)
        score, _ = bleu(outputs, references, tokenizer, lenient=True)
        inputs = [pair.source for pair in self._dev_pairs]
        return Validation({"bleu": score, **figures}, samples_of(inputs, outputs, references))

    def _loss(self, batch: Batch, smoothing: float) -> Loss:
        model, views = self._stored, None
        if batch.latencies is not None:
            targets, table = batch.target[:, 1:].numpy(), model.target_units
            seeds = 257 * batch.ids + 4099 * batch.latencies.numpy()
            units = (
                units_with_peeks(targets, table, seeds) if model.network.training else table.numbers(targets)
            )
            views = visible_units(batch.latencies[:, None], torch.from_numpy(units))
        return model.network(batch, smoothing, model.units_of(batch.source), views)

    def _source(self, sources: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        return pad(sources, None, self._stored.tokenizers.source.eos_id)
