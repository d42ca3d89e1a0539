"""What every network here shares: a decoder that predicts the next token."""

from __future__ import annotations

from copy import copy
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

    source: Source | None
    past: list[KeyValues]
    length: int = 0

    def select(self, rows: Tensor, inputs: Tensor | None = None) -> None:
        """Keep these hypotheses, in this order, and (if some have finished) these inputs."""
        for layer in self.past:
            layer.select(rows)
        if self.source and inputs is not None:
            self.source.select(inputs)

    def truncate(self, length: int) -> None:
        """Forget the tokens from this position on."""
        self.length = length
        for layer in self.past:
            layer.keep(0, length)

    def extend_source(self, more: Source) -> None:
        if self.source is None:
            self.source = more
            return
        for layer, added in zip(self.source.layers, more.layers, strict=True):
            assert added.keys is not None and added.values is not None
            layer.extend(added.keys, added.values)

    def copy(self) -> DecoderState:
        """Cheap, as tensors are shared: nothing changes one in place."""
        source = self.source and Source(list(map(copy, self.source.layers)), self.source.bias)
        return DecoderState(source, list(map(copy, self.past)), self.length)


class DecoderNetwork(nn.Module):
    """A subclass builds its encoder, if it has one, and then calls `_add_decoder`."""

    def __init__(self, config: ModelConfig, vocabulary: int):
        super().__init__()
        _check_shape(config)
        self.config = config
        self.target_embedding = embedding(vocabulary, config.dim)

    @property
    def device(self) -> torch.device:
        return self.output.weight.device

    def start_as_identity(self) -> None:
        """Zero each branch's last matrix. Muon learns sooner from there."""
        for stack in self._stacks():
            stack.scale_branches(0.0)

    def inherit(self, other: DecoderNetwork) -> None:
        """Take the weights of a network of the same shape."""
        for name, weight in self.named_parameters():
            weight.detach().copy_(other.get_parameter(name).detach())

    def start(self, source: Source | None) -> DecoderState:
        return DecoderState(source, [KeyValues() for _ in self.decoder.layers])

    def advance(self, tokens: Tensor, state: DecoderState) -> Tensor:
        """Feed `[rows, n]` further tokens, and return the logits that follow each of them."""
        return self.output.logits(self.feed(tokens, state))

    def feed(self, tokens: Tensor, state: DecoderState) -> Tensor:
        rows, width = tokens.shape
        packing = Packing.dense(rows, width, state.length, self.device)
        embedded = self._embed(self.target_embedding, packing.pack(tokens))
        state.length += width
        return packing.unpack(self.decoder(embedded, packing, state.source, state.past))

    def _add_decoder(self, reads_source: bool) -> None:
        """Complete the network, and draw all its matrices."""
        config = self.config
        scheme = config.decoder_positions or config.positions
        self.decoder = Stack(config, config.decoder_layers, scheme, causal=True, reads_source=reads_source)
        tied_to = None if config.tie_embeddings == "none" else self.target_embedding
        self.output = OutputLayer(config.dim, self.target_embedding.num_embeddings, tied_to)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=module.in_features**-0.5)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)
        # At full size the branches drown the embeddings, and under post-norm all tokens soon look alike.
        for stack in self._stacks():
            stack.scale_branches((2 * len(stack.layers)) ** -0.5)

    def _decoder_loss(self, batch: Batch, source: Source | None, smoothing: float) -> Loss:
        target = batch.target.to(self.device, non_blocking=True)
        packing = Packing.of(batch.target_lengths, target.shape[1] - 1, self.device)
        embedded = self._embed(self.target_embedding, packing.pack(target[:, :-1]))
        hidden = self.decoder(embedded, packing, source)
        return self.output(hidden, packing.pack(target[:, 1:]), packing.real_tokens, smoothing)

    def _embed(self, table: nn.Embedding, tokens: Tensor) -> Tensor:
        return table(tokens) * self.config.dim**0.5

    def _stacks(self) -> list[Stack]:
        return [module for module in self.children() if isinstance(module, Stack)]


def embedding(vocabulary: int, dim: int) -> nn.Embedding:
    table = nn.Embedding(vocabulary, dim)
    nn.init.normal_(table.weight, std=0.5 * dim**-0.5)
    return table


def _check_shape(config: ModelConfig) -> None:
    if config.dim % config.heads:
        raise InputError(f"model.dim ({config.dim}) must be a multiple of model.heads ({config.heads})")
    if "rotary" in (config.positions, config.decoder_positions) and config.dim // config.heads % 2:
        raise InputError("rotary positions need an even head width, but model.dim / model.heads is odd")
