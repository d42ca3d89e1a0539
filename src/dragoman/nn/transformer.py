"""The Transformer layer, and the stack of layers that makes an encoder, a decoder or a language model."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dragoman.config.schema import ModelConfig, PositionScheme
from dragoman.nn.attention import CrossAttention, KeyValues, SelfAttention
from dragoman.nn.dropout import Dropout
from dragoman.nn.linear import Linear
from dragoman.nn.packing import Packing, product_dtype, sent
from dragoman.nn.positions import PositionTerms, build_positions, position_limit, sinusoids

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu-tanh": partial(F.gelu, approximate="tanh"),
    "swish": F.silu,
}


@dataclass
class Source:
    """The encoder's output as the decoder's layers see it: one row for each input, however wide the beam."""

    layers: list[KeyValues]
    bias: Tensor | None

    def show(self, visible: Tensor) -> None:
        """Hide all but the first so many tokens: a count for each input, or for each of its queries."""
        keys = self.layers[0].keys
        assert keys is not None
        counts = sent(visible, keys.device).view(len(keys), 1, -1, 1)
        self.bias = torch.where(torch.arange(keys.shape[2], device=keys.device) < counts, 0.0, -torch.inf)

    @classmethod
    def stacked(cls, inputs: Sequence[Source]) -> Source:
        """Of inputs that have one length, and no padding."""
        layers = zip(*(each.layers for each in inputs), strict=True)
        return cls([KeyValues.stacked(each) for each in layers], None)

    def __copy__(self) -> Source:
        """Cheap, as tensors are shared: nothing changes one in place."""
        return Source(list(map(copy, self.layers)), self.bias)

    def row(self, index: int, length: int) -> Source:
        """One input, without its padding."""
        return Source([each.row(index, length) for each in self.layers], None)

    def select(self, inputs: Tensor) -> None:
        for layer in self.layers:
            layer.select(inputs)
        if self.bias is not None:
            self.bias = self.bias[inputs]


@dataclass(frozen=True)
class Context:
    """What all the layers of one pass share."""

    packing: Packing
    terms: PositionTerms
    self_bias: Tensor | None
    cross_bias: Tensor | None
    cross_positions: Tensor | None
    causal: bool = False  # whether `self_bias` does no more than hide later keys


class FeedForward(nn.Module):
    def __init__(self, config: ModelConfig, activation: str):
        super().__init__()
        self.gated = config.gated_ffn
        self.expand = Linear(config.dim, (1 + self.gated) * config.ffn_dim, bias=config.bias)
        self.activation = _ACTIVATIONS[activation]
        self.dropout = Dropout(config.activation_dropout)
        self.output = Linear(config.ffn_dim, config.dim, bias=config.bias)

    def forward(self, x: Tensor) -> Tensor:
        expanded = self.expand(x)
        if not self.gated:
            return self.output(self.dropout(self.activation(expanded)))
        gate, value = expanded.chunk(2, -1)
        return self.output(self.dropout(self.activation(gate) * value))


class Layer(nn.Module):
    def __init__(self, config: ModelConfig, scheme: PositionScheme, reads_source: bool):
        super().__init__()
        self.pre_norm = config.norm == "pre"
        self.self_attention_norm = layer_norm(config)
        self.self_attention = SelfAttention(config, scheme)
        if reads_source:
            self.cross_attention_norm = layer_norm(config)
            self.cross_attention = CrossAttention(config)
        self.feed_forward_norm = layer_norm(config)
        self.feed_forward = FeedForward(config, config.activation)
        self.dropout = Dropout(config.dropout)

    def forward(
        self, x: Tensor, context: Context, source: KeyValues | None, past: KeyValues | None
    ) -> Tensor:
        def attend_to_self(y: Tensor) -> Tensor:
            return self.self_attention(
                y, context.packing, context.terms, context.self_bias, past, context.causal
            )

        def attend_to_source(y: Tensor) -> Tensor:
            if context.cross_positions is not None:
                y = y + context.cross_positions
            return self.cross_attention(y, context.packing, source, context.cross_bias)

        x = self._residual(x, self.self_attention_norm, attend_to_self)
        if source is not None:
            x = self._residual(x, self.cross_attention_norm, attend_to_source)
        return self._residual(x, self.feed_forward_norm, self.feed_forward)

    def _residual(self, x: Tensor, norm: nn.Module, block: Callable[[Tensor], Tensor]) -> Tensor:
        if self.pre_norm:
            return x + self.dropout(block(norm(x)))
        return norm(x + self.dropout(block(x)))


class Stack(nn.Module):
    def __init__(
        self,
        config: ModelConfig,
        depth: int,
        scheme: PositionScheme,
        *,
        causal: bool = False,
        reads_source: bool = False,
        layer: Callable[[ModelConfig, PositionScheme], nn.Module] | None = None,
    ):
        """`layer` builds a layer of another kind than the Transformer's."""
        super().__init__()
        self.causal = causal
        self.recomputes = False  # activations, in the backward pass, in place of keeping them
        self.compiled: Sequence[Callable[..., Tensor]] = ()  # the layers, where a run compiles them
        self.cross_positions = reads_source and config.cross_positions
        self.position_limit = position_limit(scheme, config)
        self.positions = build_positions(scheme, config, causal)
        self.embedding_norm = layer_norm(config) if config.embedding_norm else nn.Identity()
        self.dropout = Dropout(config.dropout)
        layer = layer or partial(Layer, reads_source=reads_source)
        self.layers = nn.ModuleList(layer(config, scheme) for _ in range(depth))
        self.norm = layer_norm(config) if config.norm == "pre" else nn.Identity()

    def forward(
        self,
        x: Tensor,
        packing: Packing,
        source: Source | None = None,
        past: Sequence[KeyValues] | None = None,
        visible: Tensor | None = None,
    ) -> Tensor:
        """Run packed embeddings through the layers. `past` holds the latest positions, and is extended.

        In an encoder, `visible` says which keys each query may see, as `[rows, queries, keys]`.
        """
        terms = self.positions(packing, past[0].length if past else 0)
        mask = _future_mask(packing) if self.causal else _padding_mask(packing, visible)
        if terms.bias is not None:
            mask = terms.bias[None] if mask is None else terms.bias + mask
        context = Context(
            packing,
            terms,
            mask,
            source.bias if source else None,
            sinusoids(packing, x.shape[-1]) if self.cross_positions else None,
            self.causal and terms.bias is None and not torch.compiler.is_exporting() and not packing.start,
        )
        x = self.dropout(self.embedding_norm(x if terms.added is None else x + terms.added))
        is_compiled = self.compiled and _has_usual_shape(packing, source)
        layers: Iterable[Callable[..., Tensor]] = self.compiled if is_compiled else self.layers
        for index, layer in enumerate(layers):
            run = (
                partial(checkpoint, layer, use_reentrant=False)
                if self.recomputes and self.training
                else layer
            )
            x = run(x, context, source.layers[index] if source else None, past[index] if past else None)
        return self.norm(x)

    def read(self, encoded: Tensor, packing: Packing) -> Source:
        """Project an encoder's packed output for each of this decoder's layers."""
        if self.cross_positions:
            encoded = encoded + sinusoids(packing, encoded.shape[-1])
        layers = [cast(Layer, layer).cross_attention.project(encoded, packing) for layer in self.layers]
        return Source(layers, _padding_mask(packing))

    def scale_branches(self, factor: float) -> None:
        """Multiply the last matrix of every residual branch."""
        for name, weight in self.layers.named_parameters():
            if name.endswith(".output.weight"):
                weight.detach().mul_(factor)


def layer_norm(config: ModelConfig) -> nn.Module:
    if config.rms_norm:
        return nn.RMSNorm(config.dim, config.norm_eps)
    return nn.LayerNorm(config.dim, config.norm_eps, bias=config.bias)


def _has_usual_shape(packing: Packing, source: Source | None) -> bool:
    """The compiler makes a graph of its own for each size that is 1, and such batches are rare."""
    keys = source.layers[0].keys if source else None
    return min(packing.rows, packing.width) > 1 and (keys is None or keys.shape[2] > 1)


def _padding_mask(packing: Packing, visible: Tensor | None = None) -> Tensor | None:
    seen = visible
    if packing.is_real is not None:
        seen = packing.is_real[:, None]
        if visible is not None:
            # A padding query must see something, or its NaN would reach the gradient.
            seen = seen & (visible | ~packing.is_real[..., None])
    if seen is None:
        return None
    return torch.where(seen, 0.0, -torch.inf)[:, None].to(product_dtype(seen.device))


def _future_mask(packing: Packing) -> Tensor | None:
    # Padding comes after the real tokens, so hiding the future hides it too.
    if packing.width == 1:
        return None
    shape = (1, 1, packing.width, packing.start + packing.width)
    return torch.full(shape, -torch.inf, device=packing.positions.device).triu(packing.start + 1)
