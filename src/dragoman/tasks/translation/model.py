"""A translation model's folder."""

from __future__ import annotations

import torch
from torch import Tensor

from dragoman import limits
from dragoman.data.batch import Batch
from dragoman.data.tokenizers import TokenizerPair, unit_table
from dragoman.data.units import UnitTable
from dragoman.decoding.policies import units_with_peeks, visible_units
from dragoman.errors import InputError
from dragoman.models.encoder_decoder import EncoderDecoder
from dragoman.models.output import Loss
from dragoman.nn.transformer import Source
from dragoman.tasks.stored import StoredModel
from dragoman.tasks.translation.texts import TranslationConfig

_USUAL_K = 3


class TranslationModel(StoredModel[TranslationConfig, EncoderDecoder]):
    task = "translation"
    config_type = TranslationConfig

    @staticmethod
    def build(config: TranslationConfig, tokenizers: TokenizerPair) -> EncoderDecoder:
        if config.model.tie_embeddings == "all" and not tokenizers.same_ids:
            raise InputError("model.tie_embeddings=all needs one vocabulary for both sides; use `output`")
        return EncoderDecoder(config.model, tokenizers.source.size, tokenizers.target.size)

    @property
    def usual_k(self) -> int:
        """Of those that the model was trained with, the nearest to a good balance of quality and delay."""
        return min(self.config.streaming.wait_k, key=lambda k: abs(k - _USUAL_K))

    @property
    def source_units(self) -> UnitTable:
        return unit_table(self.tokenizers.source)

    @property
    def sentence_tokens(self) -> int:
        """A sentence of so many tokens, or more, is cut up."""
        return min(self.config.max_sentence_tokens, self.network.longest_source or limits.OUTPUT_TOKENS)

    def encode(self, tokens: Tensor, lengths: Tensor) -> Source:
        return self.network.encode(tokens, lengths, self._units_of(tokens))

    def loss(self, batch: Batch, smoothing: float) -> Loss:
        views = None
        if batch.latencies is not None:
            targets, table = batch.target[:, 1:].numpy(), self.target_units
            seeds = 257 * batch.ids + 4099 * batch.latencies.numpy()
            units = (
                units_with_peeks(targets, table, seeds) if self.network.training else table.numbers(targets)
            )
            views = visible_units(batch.latencies[:, None], torch.from_numpy(units))
        return self.network(batch, smoothing, self._units_of(batch.source), views)

    def _units_of(self, source: Tensor) -> Tensor | None:
        if not self.config.streaming.enabled:
            return None
        return torch.from_numpy(self.source_units.numbers(source.numpy()))
