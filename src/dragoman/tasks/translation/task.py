"""Translation as the trainer sees it."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from dragoman.data.batch import Tokens, pad
from dragoman.metrics.bleu import bleu, bleu_tokenizer_for
from dragoman.tasks.searching import Search
from dragoman.tasks.stored import single_line
from dragoman.tasks.text.task import TextTask
from dragoman.tasks.translation.model import TranslationModel
from dragoman.tasks.translation.search import translate_tokens
from dragoman.training.task import Validation, samples_of


class TranslationTask(TextTask):
    _VALIDATION_COST = 2  # most of it in decoding
    _stored: TranslationModel

    def validate(self, padded_limit: int, number: int) -> Validation:
        """Adds the BLEU of greedy search."""
        figures, model = super().validate(padded_limit, number).figures, self._stored
        greedy = Search([model], model.config.search.model_copy(update={"beam": 1}))
        found = translate_tokens(greedy, [source for source, _ in self._dev], padded_limit)
        outputs = [
            single_line(model.tokenizers.target.decode(best[0].tokens)) if best else "" for best in found
        ]
        references = [model.tokenizers.plain_reference(pair.target) for pair in self._dev_pairs]
        tokenizer = bleu_tokenizer_for(model.config.target_lang, references)
        score, _ = bleu(outputs, references, tokenizer, lenient=True)
        inputs = [pair.source for pair in self._dev_pairs]
        return Validation({"bleu": score, **figures}, samples_of(inputs, outputs, references))

    def _source(self, sources: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        return pad(sources, None, self._stored.tokenizers.source.eos_id)
