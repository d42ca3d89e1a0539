"""The translation network."""

from __future__ import annotations

from torch import Tensor

from dragoman.config.schema import ModelConfig
from dragoman.data.batch import Batch
from dragoman.models.decoder import DecoderNetwork, embedding
from dragoman.models.output import Loss
from dragoman.nn.packing import Packing
from dragoman.nn.transformer import Source, Stack


class EncoderDecoder(DecoderNetwork):
    def __init__(self, config: ModelConfig, source_vocabulary: int, target_vocabulary: int):
        super().__init__(config, target_vocabulary)
        shared = config.tie_embeddings == "all"
        self.source_embedding = self.target_embedding if shared else embedding(source_vocabulary, config.dim)
        self.encoder = Stack(config, config.encoder_layers, config.positions)
        self._add_decoder(reads_source=True)

    def forward(self, batch: Batch, smoothing: float = 0.0) -> Loss:
        return self._decoder_loss(batch, self.encode(batch.source, batch.source_lengths), smoothing)

    def encode(self, tokens: Tensor, lengths: Tensor) -> Source:
        packing = Packing.of(lengths, tokens.shape[1], self.device)
        embedded = self._embed(self.source_embedding, packing.pack(tokens.to(self.device, non_blocking=True)))
        return self.decoder.read(self.encoder(embedded, packing), packing)

    @staticmethod
    def layer_parameters(config: ModelConfig) -> int:
        """The weights in the layers' matrices, without building them."""
        attention, feed_forward = 4 * config.dim**2, 2 * config.dim * config.ffn_dim
        encoder = config.encoder_layers * (attention + feed_forward)
        return encoder + config.decoder_layers * (2 * attention + feed_forward)
