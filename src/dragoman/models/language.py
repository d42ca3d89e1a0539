"""The language model: a decoder with no source."""

from __future__ import annotations

from dragoman.config.schema import ModelConfig
from dragoman.data.batch import Batch
from dragoman.models.decoder import DecoderNetwork
from dragoman.models.output import Loss


class LanguageNetwork(DecoderNetwork):
    def __init__(self, config: ModelConfig, vocabulary: int):
        super().__init__(config, vocabulary)
        self._add_decoder(reads_source=False)

    def forward(self, batch: Batch, smoothing: float = 0.0) -> Loss:
        return self._decoder_loss(batch, None, smoothing)

    @staticmethod
    def layer_parameters(config: ModelConfig) -> int:
        """The weights in the layers' matrices, without building them."""
        return config.decoder_layers * (4 * config.dim**2 + 2 * config.dim * config.ffn_dim)
