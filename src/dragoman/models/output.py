"""The output layer, fused with its loss so that the logits of a whole batch never exist at once."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dragoman.batches.batch import SampledTokens
from dragoman.nn.linear import linear
from dragoman.nn.packing import sent

# Logits in one chunk: few enough to stay in a CPU's cache, or enough to fill a GPU.
_CPU_CHUNK_VALUES = 2**21
_GPU_CHUNK_VALUES = 2**26
_FEWEST_CHUNK_TOKENS = 128
# A GPU's quickest products need rows of logits that are aligned in memory.
_GPU_VOCABULARY_MULTIPLE = 64


@dataclass(frozen=True)
class Loss:
    """Sums over the target tokens of a batch, in fp32."""

    total: Tensor  # what training minimises
    nll: Tensor  # without label smoothing
    correct: Tensor  # tokens ranked first; counted only when no gradient is wanted


def perplexity(nll: float) -> float:
    return math.inf if nll > 700 else math.exp(nll)


def smoothing_floor(smoothing: float, vocabulary: int) -> float:
    """The entropy of the smoothed target: the least loss that any model could reach."""
    other = smoothing / vocabulary
    right = 1 - smoothing + other
    return -right * math.log(right) - ((vocabulary - 1) * other * math.log(other) if other else 0.0)


class OutputLayer(nn.Module):
    def __init__(
        self, dim: int, vocabulary: int, tied_to: nn.Embedding | None, scale: float = 1.0, bias: bool = False
    ):
        super().__init__()
        self.scale = scale
        self.low: nn.Module | None = None  # the same product, for inference in a lower precision
        # Only imported models have one, and it stays as it came.
        self.bias = nn.Parameter(torch.zeros(vocabulary), requires_grad=False) if bias else None
        self.weight = (
            tied_to.weight if tied_to else nn.Parameter(torch.randn(vocabulary, dim) * 0.5 * dim**-0.5)
        )

    def forward(
        self,
        hidden: Tensor,
        targets: Tensor,
        real_tokens: int,
        smoothing: float,
        sampled: SampledTokens | None = None,
    ) -> Loss:
        """The loss of the first `real_tokens` rows of `hidden`; the rest are filler."""
        device = hidden.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else hidden.dtype
        learning = torch.is_grad_enabled()
        weight: Tensor = self.weight
        bias: Tensor | None = self.bias
        if sampled:
            ids, corrections = (sent(each, hidden.device) for each in sampled)
            weight, targets = weight.index_select(0, ids), torch.searchsorted(ids, targets)
            bias = corrections if bias is None else corrections + bias[ids]
        with torch.autocast(device, enabled=False):
            hidden = self._scaled(hidden).to(weight.dtype)
            sums = _ChunkedLoss.apply(hidden, weight, bias, targets, real_tokens, smoothing, dtype, learning)
        return Loss(*sums)

    def inner_peaks(self, hidden: Tensor, *_: object) -> dict[str, Tensor]:
        """For the guard: a sample of the logits, which no output shows."""
        return {"activation": self.logits(hidden[:: 1 + len(hidden) // _FEWEST_CHUNK_TOKENS].float())}

    def logits(self, hidden: Tensor) -> Tensor:
        hidden = self._scaled(hidden)
        return self.low(hidden) if self.low else linear(hidden, self.weight, self.bias)

    def rows(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The weights and biases that give these tokens' logits."""
        bias = self.weight.new_zeros(tokens.shape) if self.bias is None else self.bias[tokens]
        return self._scaled(F.embedding(tokens, self.weight)), bias

    def _scaled(self, hidden: Tensor) -> Tensor:
        return hidden if self.scale == 1 else hidden * self.scale


class _ChunkedLoss(torch.autograd.Function):
    """Computes each chunk's gradient along with its loss, while its probabilities are at hand."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        real_tokens: int,
        smoothing: float,
        dtype: torch.dtype,
        learning: bool,
    ) -> tuple[Tensor, Tensor, Tensor]:
        vocabulary = len(weight)
        values = _CPU_CHUNK_VALUES if hidden.device.type == "cpu" else _GPU_CHUNK_VALUES
        chunk_tokens = max(1, values // vocabulary // _FEWEST_CHUNK_TOKENS) * _FEWEST_CHUNK_TOKENS
        low_hidden, low_weight = hidden.to(dtype), weight.to(dtype)
        if spare := 0 if hidden.is_cpu else -vocabulary % _GPU_VOCABULARY_MULTIPLE:
            low_weight = F.pad(low_weight, (0, 0, 0, spare))
        normaliser, right_logits, correct = (hidden.new_zeros((), dtype=torch.float32) for _ in range(3))
        hidden_gradient = torch.zeros_like(hidden)
        weight_gradient = weight.new_zeros(low_weight.shape) if learning and weight.requires_grad else None
        ctx.gradients = hidden_gradient, None if weight_gradient is None else weight_gradient[:vocabulary]

        # Reused by every chunk, since fresh memory costs as much as the softmax.
        shape = (min(chunk_tokens, len(hidden)), vocabulary + spare)
        wide_buffer = hidden.new_empty(shape)
        low_buffer = wide_buffer if dtype == hidden.dtype else low_hidden.new_empty(shape)

        for start in range(0, real_tokens, chunk_tokens):
            rows = slice(start, start + chunk_tokens)
            real = min(chunk_tokens, real_tokens - start)
            right = targets[rows, None]
            wide, low = wide_buffer[: len(right)], low_buffer[: len(right)]
            logits = wide.copy_(torch.mm(low_hidden[rows], low_weight.T, out=low))
            if bias is not None:
                logits[:, :vocabulary].add_(bias)
            if spare:
                logits[:, vocabulary:] = -torch.inf
            right_logit, highest_logit = logits.gather(1, right), logits.amax(-1)
            if not learning:
                correct += (logits.argmax(-1) == right[:, 0])[:real].sum()
            probabilities = torch.softmax(logits, -1, out=wide)
            # The log of the softmax's denominator, read off its largest entry to save a pass of exponentials.
            normaliser += (highest_logit - probabilities.amax(-1).log())[:real].sum()
            right_logits += right_logit[:real].sum()
            if not learning:
                continue
            # Every entry lies in [-1, 1], so these products need no loss scaling in fp16.
            error = probabilities.scatter_(1, right, probabilities.gather(1, right) - (1 - smoothing))
            if real < len(error):
                error[real:] = 0
            error = low.copy_(error)
            hidden_gradient[rows] = error @ low_weight
            if weight_gradient is None:
                continue
            if dtype == weight.dtype:
                weight_gradient.addmm_(error.T, low_hidden[rows])
            else:
                weight_gradient += error.T @ low_hidden[rows]

        # The uniform part of the smoothed target needs only sums, not a pass over the logits.
        hidden_sum, mean_weight = hidden[:real_tokens].sum(0), weight.mean(0)
        hidden_gradient[:real_tokens] -= smoothing * mean_weight
        if weight_gradient is not None:
            weight_gradient -= smoothing / vocabulary * hidden_sum
        nll, uniform = normaliser - right_logits, normaliser - hidden_sum @ mean_weight
        if bias is not None:
            uniform -= real_tokens * bias.mean()
        ctx.mark_non_differentiable(nll, correct)
        return (1 - smoothing) * nll + smoothing * uniform, nll, correct

    @staticmethod
    def backward(ctx: Any, scale: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if each is None else each * scale for each in ctx.gradients), *[None] * 6
