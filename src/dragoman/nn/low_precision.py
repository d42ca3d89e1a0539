"""Layers for inference in int8 or half precision. Norms, residuals, embeddings and scores stay in fp32.

Each token is scaled on its own, so no result depends on the batch.
"""

import platform
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dragoman.nn.attention import LONG_QUERIES, head_by_head

_ZERO = 128  # of activations, which oneDNN wants unsigned
_LEAST_SCALE = 1e-20
_ROWS_AT_A_TIME = 4096


def has_int8() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()


@cache
def _largest_weight() -> int:
    """A processor without VNNI adds pairs of products in 16 bits, which weights of 8 would overflow."""
    packed = torch.ops.onednn.qlinear_prepack(torch.full((16, 64), 127, dtype=torch.int8), None)
    x = torch.full((16, 64), 255, dtype=torch.uint8)
    product = _integer_product(x, packed, torch.ones(16), torch.zeros(16, dtype=torch.long))
    return 127 if bool((product == 64 * 127 * 127).all()) else 63


def _integer_product(x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    """The operator that torch.compile lowers int8 products to on x86."""
    return torch.ops.onednn.qlinear_pointwise(
        x, 1.0, _ZERO, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


class LowLinear(nn.Module):
    """It takes its weight from `fill`, so that a whole model never has to be in memory in fp32."""

    def __init__(self, bias: nn.Parameter | None, output_dtype: torch.dtype = torch.float32):
        super().__init__()
        self.bias, self._output_dtype = bias, output_dtype

    def fill(self, weight: Tensor) -> None:
        raise NotImplementedError


class Int8Linear(LowLinear):
    def fill(self, weight: Tensor) -> None:
        scales, rows = [], []
        for part in weight.split(_ROWS_AT_A_TIME):
            scales.append(part.abs().amax(1).float().clamp(min=_LEAST_SCALE) / _largest_weight())
            rows.append((part / scales[-1][:, None]).round_().to(torch.int8))
        self._packed = torch.ops.onednn.qlinear_prepack(torch.cat(rows), None)
        self._scales, self._zeros = torch.cat(scales) / 127, torch.zeros(len(weight), dtype=torch.long)
        self._offset = torch.tensor(_ZERO + 0.5)  # The cast rounds down.

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1]).float()
        if not len(rows):
            return x.new_zeros(*x.shape[:-1], len(self._scales))
        largest = torch.maximum(rows.amax(1, keepdim=True), rows.amin(1, keepdim=True).neg_()).clamp_(
            min=_LEAST_SCALE
        )
        rounded = torch.addcmul(self._offset, rows, largest.reciprocal(), value=127).to(torch.uint8)
        y = _integer_product(rounded, self._packed, self._scales, self._zeros)
        y = y.mul_(largest) if self.bias is None else torch.addcmul(self.bias, y, largest, out=y)
        return y.view(*x.shape[:-1], -1).to(self._output_dtype)


class HalfLinear(LowLinear):
    weight: Tensor

    def __init__(
        self, bias: nn.Parameter | None, dtype: torch.dtype, output_dtype: torch.dtype, *, is_scaled: bool
    ):
        """If it `is_scaled`, it cannot overflow."""
        super().__init__(bias, output_dtype)
        self._dtype, self._is_scaled = dtype, is_scaled

    def fill(self, weight: Tensor) -> None:
        self.register_buffer("weight", weight.to(self._dtype), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if self._is_scaled:
            largest = x.abs().amax(-1, keepdim=True).float().clamp_(min=1.0)
            y = F.linear((x / largest).to(self._dtype), self.weight) * largest
            return y if self.bias is None else y.add_(self.bias)
        y = F.linear(x.to(self._dtype), self.weight)
        if self.bias is not None:
            return y.add_(self.bias) if y.dtype == self._output_dtype else y + self.bias
        return y.to(self._output_dtype)


class HalfDotProduct(nn.Module):
    """Attention with all of its inputs in half precision."""

    def __init__(self, scale: float, dtype: torch.dtype):
        super().__init__()
        self.scale, self._dtype = scale, dtype

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None, causal: bool = False
    ) -> Tensor:
        queries, keys, values = (each.to(self._dtype) for each in (queries, keys, values))
        if not queries.is_cpu:
            bias = None if bias is None or causal else bias.to(self._dtype)
            return F.scaled_dot_product_attention(queries, keys, values, bias, 0.0, causal, scale=self.scale)
        # A CPU's fused kernel is slower in half precision than in fp32.
        if bias is None and queries.shape[2] > LONG_QUERIES:
            return head_by_head(queries, keys, values, self.scale)
        logits = queries * self.scale @ keys.mT
        return (logits if bias is None else logits.add_(bias)).softmax(-1) @ values
