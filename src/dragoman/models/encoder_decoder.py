"""The translation network."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dragoman.config.schema import ModelConfig
from dragoman.data.batch import Batch
from dragoman.errors import InputError
from dragoman.models.output import Loss, OutputLayer
from dragoman.nn.attention import KeyValues
from dragoman.nn.packing import Packing
from dragoman.nn.transformer import Source, Stack


@dataclass
class DecoderState:
    """Everything that decoding remembers. Rows are hypotheses, grouped by input, equally many for each."""

    source: Source
    past: list[KeyValues]
    length: int = 0

    def select(self, rows: Tensor, inputs: Tensor | None = None) -> None:
        """Keep these hypotheses, in this order, and (if some have finished) these inputs."""
        for layer in self.past:
            layer.select(rows)
        if inputs is not None:
            self.source.select(inputs)


class EncoderDecoder(nn.Module):
    def __init__(self, config: ModelConfig, source_vocabulary: int, target_vocabulary: int):
        super().__init__()
        _check_shape(config)
        self.config = config
        self.target_embedding = _embedding(target_vocabulary, config.dim)
        shared = config.tie_embeddings == "all"
        self.source_embedding = self.target_embedding if shared else _embedding(source_vocabulary, config.dim)
        self.encoder = Stack(
            config, config.encoder_layers, config.positions, causal=False, reads_source=False
        )
        scheme = config.decoder_positions or config.positions
        self.decoder = Stack(config, config.decoder_layers, scheme, causal=True, reads_source=True)
        tied_to = None if config.tie_embeddings == "none" else self.target_embedding
        self.output = OutputLayer(config.dim, target_vocabulary, tied_to)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=module.in_features**-0.5)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
        # At full size the branches drown the embeddings, and under post-norm all tokens soon look alike.
        for stack in (self.encoder, self.decoder):
            stack.scale_branches((2 * len(stack.layers)) ** -0.5)

    @property
    def device(self) -> torch.device:
        return self.output.weight.device

    def start_as_identity(self) -> None:
        """Zero each branch's last matrix. Muon learns sooner from there."""
        self.encoder.scale_branches(0.0)
        self.decoder.scale_branches(0.0)

    def forward(self, batch: Batch, smoothing: float = 0.0) -> Loss:
        source = self.encode(batch.source, batch.source_lengths)
        target = batch.target.to(self.device, non_blocking=True)
        packing = Packing.of(batch.target_lengths, target.shape[1] - 1, self.device)
        hidden = self.decoder(
            self._embed(self.target_embedding, packing.pack(target[:, :-1])), packing, source
        )
        return self.output(hidden, packing.pack(target[:, 1:]), packing.real_tokens, smoothing)

    def encode(self, tokens: Tensor, lengths: Tensor) -> Source:
        packing = Packing.of(lengths, tokens.shape[1], self.device)
        embedded = self._embed(self.source_embedding, packing.pack(tokens.to(self.device, non_blocking=True)))
        return self.decoder.read(self.encoder(embedded, packing), packing)

    def start(self, tokens: Tensor, lengths: Tensor) -> DecoderState:
        return DecoderState(self.encode(tokens, lengths), [KeyValues() for _ in self.decoder.layers])

    def advance(self, tokens: Tensor, state: DecoderState) -> Tensor:
        """Feed `[rows, n]` further tokens, and return the logits that follow each of them."""
        rows, width = tokens.shape
        packing = Packing.dense(rows, width, state.length, self.device)
        embedded = self._embed(self.target_embedding, packing.pack(tokens))
        state.length += width
        return packing.unpack(self.output.logits(self.decoder(embedded, packing, state.source, state.past)))

    def _embed(self, embedding: nn.Embedding, tokens: Tensor) -> Tensor:
        return embedding(tokens) * self.config.dim**0.5


def _check_shape(config: ModelConfig) -> None:
    if config.dim % config.heads:
        raise InputError(f"model.dim ({config.dim}) must be a multiple of model.heads ({config.heads})")
    if "rotary" in (config.positions, config.decoder_positions) and config.dim // config.heads % 2:
        raise InputError("rotary positions need an even head width, but model.dim / model.heads is odd")


def layer_parameters(config: ModelConfig) -> int:
    """The weights in the layers' matrices, without building them."""
    attention, feed_forward = 4 * config.dim**2, 2 * config.dim * config.ffn_dim
    return config.encoder_layers * (attention + feed_forward) + config.decoder_layers * (
        2 * attention + feed_forward
    )


def _embedding(vocabulary: int, dim: int) -> nn.Embedding:
    embedding = nn.Embedding(vocabulary, dim)
    nn.init.normal_(embedding.weight, std=0.5 * dim**-0.5)
    return embedding
