"""Sets a translator's search on its development set. With little data, a model stops early, loops, and
invents translations for words that it has never seen.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dragoman.folder.model import TranslationModel
from dragoman.inference.translation.transformer import TransformerBackend
from dragoman.metrics.bleu import bleu, bleu_tokenizer_for, chrf

MOST_TRIALS = 8
FEWEST_PAIRS = 50
_LONGER_PENALTIES, _SHORTER_PENALTY = (1.5, 2.5), 0.6
_NGRAM = 3
# A least length pads the translations that should be short, so it is for a model that nothing else helps.
_SHORT = 0.9
_LEAST_LENGTH_QUANTILES = (0.15, 0.35, 0.5)
# chrF favours recall, and would gain from output that is too long.
_LONGEST = 1.02
# About the spread of one sentence's gain in merit between two searches that are equally good.
_NOISE = 7


class Scores(NamedTuple):
    bleu: float
    chrf: float
    length: float  # as a share of the references', in characters: a weak model writes many short words

    @classmethod
    def of(cls, outputs: Sequence[str], references: Sequence[str], language: str | None) -> Scores:
        tokenizer = bleu_tokenizer_for(language, references)
        written, wanted = (len("".join("".join(texts).split())) for texts in (outputs, references))
        score, _ = bleu(outputs, references, tokenizer, lenient=True)
        return cls(score, chrf(outputs, references)[0], written / max(1, wanted))

    @property
    def merit(self) -> float:
        """Where BLEU is next to nothing, chrF decides. Elsewhere, chrF cannot gain at BLEU's cost."""
        return self.bleu + self.chrf


class Tuning:
    """Changes one setting at a time, and keeps a change whose gain is more than noise."""

    def __init__(self, model: TranslationModel, sources: Sequence[str], targets: Sequence[str]):
        """The text is as in training, so it has been tokenised or split already if the model needs that."""
        tokenizers = replace(model.tokenizers, moses=None, truecaser=None, bpe_codes=None)
        self._model, self._sources, self._targets = replace(model, tokenizers=tokenizers), sources, targets
        self.settings: dict[str, float] = {}
        self.before = self.scores = self._scored({})

    def run(self) -> None:
        self._keeps(no_repeat_ngram=_NGRAM)
        if self._model.lexicon:
            self._keeps(copy_unknown=True)
        if self.scores.length > _LONGEST:
            self._keeps(length_penalty=_SHORTER_PENALTY)
        for penalty in _LONGER_PENALTIES:
            if self.scores.length >= 1 or not self._keeps(length_penalty=penalty):
                break
        if self.scores.length < _SHORT:
            for ratio in np.quantile(self._token_ratios(), _LEAST_LENGTH_QUANTILES).round(2).tolist():
                # A model that may not stop would otherwise go round in circles.
                self._keeps(min_length_ratio=ratio, no_repeat_ngram=_NGRAM)

    def _keeps(self, **change: float) -> bool:
        scores = self._scored(self.settings | change)
        gains = scores.merit - self.scores.merit > _NOISE / math.sqrt(len(self._sources))
        if is_kept := gains and scores.length <= max(_LONGEST, self.scores.length):
            self.settings, self.scores = self.settings | change, scores
        return is_kept

    def _scored(self, settings: dict[str, float]) -> Scores:
        config, backend = self._model.config, TransformerBackend.of(self._model).with_settings(**settings)
        if config.streaming.enabled:
            found = backend.translate_waiting(self._sources, config.usual_k)
        else:
            found = backend.translate(self._sources)
        references = list(map(self._model.tokenizers.plain_reference, self._targets))
        return Scores.of([each.text for each in found], references, config.target_lang)

    def _token_ratios(self) -> list[float]:
        tokenizers = self._model.tokenizers
        sides = tokenizers.encode_sources(self._sources), tokenizers.target.encode(self._targets)
        return [len(target) / (len(source) + 1) for source, target in zip(*sides, strict=True)]
