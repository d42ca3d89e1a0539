"""Attention over packed tokens, and the keys and values that decoding keeps."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dragoman.config.schema import ModelConfig, PositionScheme
from dragoman.nn.dropout import dropped
from dragoman.nn.linear import Linear, linear, onednn_is_quicker
from dragoman.nn.packing import Packing, has_fused_kernels
from dragoman.nn.positions import DistanceScores, PositionTerms, content_scale, rotate

_QK_GAIN, _QK_EPS = 1.25, 1e-6
_SHORT_KEYS, LONG_QUERIES = 64, 256
_BLOCK_BYTES = 512  # of logits, for each key
_SPARE_POSITIONS = 3
_WATCHED_LOGITS = 2**24  # at a time


@dataclass
class KeyValues:
    """Keys and values as `[rows, heads, length, head_dim]`. Whoever decodes owns them, not the model."""

    keys: Tensor | None = None
    values: Tensor | None = None
    # Longer tensors that begin with these, so that a step of a search need not copy them to add its own.
    _room: tuple[Tensor, Tensor] | None = field(default=None, kw_only=True)

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        keys, values = zip(*((each.keys, each.values) for each in parts), strict=True)
        return cls(torch.cat(keys), torch.cat(values))

    def __copy__(self) -> Self:
        """Only one of the two may write in the room."""
        return replace(self, _room=None)

    @property
    def length(self) -> int:
        return 0 if self.keys is None else self.keys.shape[2]

    def row(self, index: int, length: int) -> Self:
        assert self.keys is not None and self.values is not None
        return type(self)(self.keys[index, None, :, :length], self.values[index, None, :, :length])

    def keep(self, start: int, stop: int | None = None) -> None:
        """Drop the positions outside this range."""
        if self.keys is not None and self.values is not None:
            self.keys, self.values = self.keys[:, :, start:stop], self.values[:, :, start:stop]
            self._room = None

    def extend(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        start, stop = self.length, self.length + keys.shape[2]
        if self._room and stop <= self._room[0].shape[2]:
            self._room[0][:, :, start:stop], self._room[1][:, :, start:stop] = keys, values
            keys, values = (part[:, :, :stop] for part in self._room)
        elif self.keys is not None and self.values is not None:
            spare = _SPARE_POSITIONS if stop == start + 1 else 0
            self._room = _joined(self.keys, keys, spare), _joined(self.values, values, spare)
            keys, values = (part[:, :, :stop] for part in self._room)
        self.keys, self.values = keys, values
        return keys, values

    def select(self, rows: Tensor) -> None:
        if self.keys is not None and self.values is not None:
            keys, values = self._room or (self.keys, self.values)
            self._room = keys.index_select(0, rows), values.index_select(0, rows)
            self.keys, self.values = (part[:, :, : self.length] for part in self._room)


def _joined(old: Tensor, new: Tensor, spare: int) -> Tensor:
    room = [new.new_empty(*new.shape[:2], spare, new.shape[3])] if spare else []
    return torch.cat([old, new.contiguous(), *room], dim=2)


@dataclass
class Observed(KeyValues):
    """A source that notes the scaled queries that last attended to it."""

    queries: Tensor | None = None

    def logits(self, head: int) -> Tensor:
        """As `[queries, keys]`, for its first input."""
        assert self.queries is not None and self.keys is not None
        return self.queries[0, head].float() @ self.keys[0, head].float().T


class DotProduct(nn.Module):
    """Softmax of scaled products. A module of its own, so that the guard can watch it and run it in fp32."""

    def __init__(self, config: ModelConfig, scale: float):
        super().__init__()
        self.scale = scale
        self.fused = config.attention == "fused"
        self.dropout = config.attention_dropout

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, causal: bool = False
    ) -> Tensor:
        """`bias` holds the position terms, and minus infinity where a key may not be seen.

        `causal` says that it only hides later keys. Flash attention can do that, but takes no mask.
        """
        dropout = self.dropout if self.training else 0.0
        if not torch.is_autocast_enabled(queries.device.type):
            if (
                self.fused
                and not self.training
                and queries.dtype == keys.dtype == values.dtype == torch.float32
            ):
                if bias is None and _is_long_for_onednn(queries):
                    return head_by_head(queries, keys, values, self.scale)
                return self._fused(queries, keys, values, bias, dropout, causal)
            # Stored keys keep their precision when the guard moves the layer around them to fp32.
            keys, values = keys.to(queries.dtype), values.to(queries.dtype)
            if bias is not None and not queries.is_cpu:
                bias = bias.to(queries.dtype)
        if not self.fused:
            return self._explicit(queries, keys, values, bias, dropout)
        if queries.device.type != "cpu":
            return self._fused(queries, keys, values, bias, dropout, causal)
        # The CPU's fused kernel is up to eight times slower in low precision, slow on short sentences,
        # and has no dropout.
        with torch.autocast("cpu", enabled=False):
            queries, keys, values = (
                part.to(torch.float32, memory_format=torch.contiguous_format)
                for part in (queries, keys, values)
            )
            # A compiler would need a graph for each side of this length.
            if dropout or (self.training and not has_fused_kernels(keys) and keys.shape[2] <= _SHORT_KEYS):
                return self._explicit(queries, keys, values, bias, dropout)
            return self._fused(queries, keys, values, bias, dropout, causal)

    def _fused(
        self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, dropout: float, causal: bool
    ) -> Tensor:
        mask = None if causal else bias
        return F.scaled_dot_product_attention(queries, keys, values, mask, dropout, causal, scale=self.scale)

    def _explicit(
        self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, dropout: float
    ) -> Tensor:
        logits = self._content_logits(queries, keys).float()
        weights = (logits if bias is None else logits + bias).softmax(dim=-1)
        return dropped(weights, dropout) @ values

    def inner_peaks(
        self, queries: Tensor, keys: Tensor, _: Tensor, bias: Tensor | None, causal: bool = False
    ) -> dict[str, Tensor]:
        """For the guard: the two terms of the logits, which no output shows."""
        # A few rows at a time, as fused attention never needs memory for all the logits.
        rows = max(1, _WATCHED_LOGITS // (queries.shape[1] * queries.shape[2] * keys.shape[2]))
        parts = zip(queries.split(rows), keys.split(rows), strict=True)
        peaks = [self._content_logits(one.float(), other.float()).abs_().amax() for one, other in parts]
        terms = {"content_logit": torch.stack(peaks)}
        # A plain mask is the same for every head.
        if bias is not None and bias.shape[1] == queries.shape[1]:
            terms["position_logit"] = bias.nan_to_num(neginf=0.0)
        return terms

    def _content_logits(self, queries: Tensor, keys: Tensor) -> Tensor:
        return (queries * self.scale) @ keys.mT


def head_by_head(queries: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
    """Attention with products that go to oneDNN, in blocks whose logits stay in the cache."""
    mixed, rows = torch.empty_like(queries), _BLOCK_BYTES // queries.itemsize
    for head in product(*map(range, queries.shape[:2])):
        own_keys, own_values = keys[head] * scale, values[head].T.contiguous()
        for block, out in zip(queries[head].contiguous().split(rows), mixed[head].split(rows), strict=True):
            logits = linear(block, own_keys)
            out.copy_(linear(torch.softmax(logits, -1, out=logits), own_values))
    return mixed


def _is_long_for_onednn(queries: Tensor) -> bool:
    """The fused kernel multiplies with MKL, even where that is the slower."""
    is_plain = queries.is_cpu and not (torch.is_grad_enabled() or torch.compiler.is_exporting())
    return is_plain and queries.shape[2] > LONG_QUERIES and onednn_is_quicker()


class SelfAttention(nn.Module):
    def __init__(self, config: ModelConfig, scheme: PositionScheme):
        super().__init__()
        self.heads = config.heads
        width = config.heads * config.head_width
        self.query_key_value = Linear(config.dim, 3 * width, bias=config.bias)
        self.query_norm = _head_norm(config) if config.qk_norm else None
        self.key_norm = _head_norm(config) if config.qk_norm else None
        self.distance_scores = DistanceScores(config) if scheme == "xl" else None
        self.product = DotProduct(config, content_scale(scheme, config))
        self.output = Linear(width, config.dim, bias=config.bias)

    def forward(
        self,
        x: Tensor,
        packing: Packing,
        terms: PositionTerms,
        bias: Tensor | None,
        past: KeyValues | None = None,
        causal: bool = False,
    ) -> Tensor:
        # Queries and keys go through the same steps, so they go together, as twice the heads.
        heads = self.heads
        both, values = (
            self.query_key_value(x).unflatten(-1, (3 * heads, -1)).split_with_sizes((2 * heads, heads), 1)
        )
        both = self._normalised(both)
        if terms.rotation is not None:
            both = rotate(both, terms.rotation)
        queries, keys = packing.unpack(both).transpose(1, 2).chunk(2, 1)
        values = packing.unpack(values).transpose(1, 2)
        if past is not None:
            keys, values = past.extend(keys, values)
        if self.distance_scores:
            queries, scores = self.distance_scores(queries, terms.distances)
            bias, causal = scores if bias is None else scores + bias, False
        mixed = self.product(queries, keys, values, bias, causal)
        return self.output(packing.pack(mixed.transpose(1, 2)).flatten(1))

    def _normalised(self, both: Tensor) -> Tensor:
        query_norm, key_norm = self.query_norm, self.key_norm
        if query_norm is None or key_norm is None:
            return both
        if has_fused_kernels(both):
            # The kernel sums in fp32 by itself. Autocast would have it read and write fp32 too.
            with torch.autocast(both.device.type, enabled=False):
                gains = torch.stack((query_norm.weight, key_norm.weight)).to(both.dtype)
                normed = F.rms_norm(both, both.shape[-1:], eps=_QK_EPS).unflatten(1, (2, -1))
                return (normed * gains[:, None]).flatten(1, 2)
        both = both.float()
        gains = torch.stack((query_norm.weight,) * self.heads + (key_norm.weight,) * self.heads)
        # A CPU has no kernel for RMSNorm, and takes twice as many passes over the heads as this.
        squares = torch.linalg.vector_norm(both, dim=-1, keepdim=True).square()
        return both * (squares / both.shape[-1] + _QK_EPS).rsqrt() * gains


class CrossAttention(nn.Module):
    def __init__(self, config: ModelConfig):
        super().__init__()
        self.heads = config.heads
        width = config.heads * config.head_width
        self.query = Linear(config.dim, width, bias=config.bias)
        self.key_value = Linear(config.dim, 2 * width, bias=config.bias)
        self.product = DotProduct(config, content_scale(None, config))
        self.output = Linear(width, config.dim, bias=config.bias)

    def project(self, encoded: Tensor, packing: Packing) -> KeyValues:
        grid = packing.unpack(self.key_value(encoded)).unflatten(-1, (2, self.heads, -1))
        keys, values = (part.transpose(1, 2) for part in grid.unbind(2))
        if self.training and not grid.is_cpu:
            return KeyValues(keys, values)
        # Laid out once, or attention would copy them at every step of the search.
        return KeyValues(keys.contiguous(), values.contiguous())

    def forward(self, x: Tensor, packing: Packing, source: KeyValues, bias: Tensor | None) -> Tensor:
        assert source.keys is not None
        # The beams of one input become extra queries, so its keys are stored once.
        inputs, _, _, head_dim = source.keys.shape
        queries = packing.unpack(self.query(x)).view(inputs, -1, self.heads, head_dim)
        if isinstance(source, Observed):
            source.queries = queries.transpose(1, 2) * self.product.scale
        mixed = self.product(queries.transpose(1, 2), source.keys, source.values, bias)
        return self.output(packing.pack(mixed.transpose(1, 2).reshape(packing.rows, packing.width, -1)))


def _head_norm(config: ModelConfig) -> nn.RMSNorm:
    norm = nn.RMSNorm(config.head_width, eps=_QK_EPS)
    nn.init.constant_(norm.weight, _QK_GAIN)
    return norm
