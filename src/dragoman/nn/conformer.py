"""The Conformer block (Gulati et al. 2020), and the convolutions that shorten its input.

The ONNX export traces this code. A size that varies is read from `shape`, as `len` would fix it in the graph.
"""

from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dragoman.config.schema import ModelConfig, PositionScheme
from dragoman.nn.attention import KeyValues, SelfAttention
from dragoman.nn.dropout import Dropout
from dragoman.nn.linear import Linear
from dragoman.nn.packing import Packing, sent
from dragoman.nn.transformer import Context, FeedForward, layer_norm

Lengths = TypeVar("Lengths", int, Tensor)

SUBSAMPLING = 4
# Of the first convolution's output at a time: few enough to stay in a CPU's cache.
_CPU_CHUNK_VALUES = 2**20


def subsampled(frames: Lengths, factor: int = SUBSAMPLING) -> Lengths:
    """What the front end leaves of so many frames."""
    return (frames + factor - 1) // factor


class Halving(nn.Module):
    """A padded 3x3 convolution of stride 2, and a ReLU, over `[rows, frames, bands, channels]`."""

    def __init__(self, inputs: int, outputs: int):
        super().__init__()
        self.weight = nn.Parameter(nn.init.kaiming_normal_(torch.empty(outputs, inputs, 3, 3)))
        # With none, a masked stretch would stay all zeros, whose gradient each LayerNorm multiplies by 300.
        self.bias = nn.Parameter(torch.full((outputs,), 0.1))

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x.permute(0, 3, 1, 2), self.weight, self.bias, 2, 1).relu_().permute(0, 2, 3, 1)


class FirstHalving(Halving):
    """With one input channel, a CPU's convolution takes several times as long as a product of patches."""

    def forward(self, x: Tensor, lengths: Tensor | None = None) -> Tensor:
        """From `[rows, frames, bands]`. The output is zero past each row's end."""
        if lengths is not None:
            x = without_padding(x, lengths)
        if torch.compiler.is_exporting():
            # In ONNX Runtime the convolution is the quicker.
            x = super().forward(x[..., None])
            return x if lengths is None else without_padding(x, subsampled(lengths, 2))
        patches = F.pad(x, (1, 1, 1, 1)).unfold(1, 3, 2).unfold(2, 3, 2).flatten(3)
        # With the bias as a tenth weight, the patches can be masked in place of the far larger output.
        patches = F.pad(patches, (0, 1), value=1.0)
        if lengths is not None:
            patches = without_padding(patches, subsampled(lengths, 2))
        weights = torch.cat([self.weight.flatten(1).T, self.bias[None]])
        return (patches.flatten(0, 2) @ weights).relu_().unflatten(0, patches.shape[:3])


class FrontEnd(nn.Module):
    """Two convolutions and a projection. An output sees no frame after the four that it stands for."""

    def __init__(self, config: ModelConfig, mels: int):
        super().__init__()
        first, second = config.front_channels
        self.first, self.second = FirstHalving(1, first), Halving(first, second)
        self.projection = Linear(second * subsampled(mels), config.dim, bias=config.bias)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Packing]:
        """From a `[rows, frames, mels]` grid, with its lengths on the CPU, to packed frames."""
        chunks = [(features, lengths)]
        if features.is_cpu and not torch.compiler.is_exporting():
            rows = max(1, 4 * _CPU_CHUNK_VALUES // (features[0].numel() * len(self.first.bias)))
            chunks = list(zip(features.split(rows), lengths.split(rows), strict=True))
        x = torch.cat([self.second(self.first(*chunk)) for chunk in chunks])
        packing = Packing.of(subsampled(lengths), x.shape[1], x.device)
        return self.projection(packing.pack(x.flatten(2))), packing

    def continued(self, before: Tensor, features: Tensor) -> Tensor:
        """The frames of `[frames, mels]` features. `before` holds the four that precede them, or none."""
        x = self.second(self.first(torch.cat([before, features])[None]))
        return self.projection(x[0, subsampled(before.shape[0]) :].flatten(1))


def without_padding(grid: Tensor, lengths: Tensor) -> Tensor:
    is_real = sent(torch.arange(grid.shape[1]) < lengths[:, None], grid.device)
    return torch.where(is_real.view(*is_real.shape, *[1] * (grid.ndim - 2)), grid, 0.0)


@dataclass
class ConformerPast(KeyValues):
    """What a layer keeps between the chunks of a stream."""

    gated: Tensor | None = None  # the convolution's latest inputs


class Convolution(nn.Module):
    """Gate, depthwise convolution over time, LayerNorm and Swish. A causal one sees no later frame."""

    def __init__(self, config: ModelConfig, causal: bool, has_norm: bool):
        super().__init__()
        dim, kernel = config.dim, config.conv_kernel
        self.expand = Linear(dim, 2 * dim, bias=config.bias)
        self.history = kernel - 1 if causal else 0
        padding = (0, 0 if causal else kernel // 2)
        self.depthwise = nn.Conv2d(dim, dim, (1, kernel), padding=padding, groups=dim, bias=config.bias)
        self.norm = layer_norm(config) if has_norm else nn.Identity()
        self.output = Linear(dim, dim, bias=config.bias)

    def forward(self, x: Tensor, packing: Packing, past: ConformerPast | None = None) -> Tensor:
        grid = packing.unpack(F.glu(self.expand(x)))
        if past and past.gated is not None:
            grid = torch.cat([past.gated, grid], 1)
        elif self.history:
            grid = F.pad(grid, (0, 0, self.history, 0))
        elif packing.is_real is not None:
            grid = torch.where(packing.is_real[..., None], grid, 0.0)
        if past:
            past.gated = grid[:, packing.width :]
        if past and not torch.compiler.is_exporting():
            mixed = self._over_chunk(grid)
        else:
            mixed = self.depthwise(grid[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]
        return self.output(F.silu(self.norm(packing.pack(mixed).float())))

    def _over_chunk(self, grid: Tensor) -> Tensor:
        """For so few frames, setting a convolution up takes several times as long as this."""
        weight, bias = self.depthwise.weight, self.depthwise.bias
        mixed = (grid.unfold(1, weight.shape[-1], 1) * weight.flatten(1)).sum(-1)
        return mixed if bias is None else mixed + bias

    def realign(self) -> None:
        """After loading a kernel of the other kind: move its weight for the present frame into place."""
        weight = self.depthwise.weight.detach()
        half = weight.shape[-1] // 2
        weight.copy_(F.pad(weight, (half, -half) if self.history else (-half, half)))


class ConformerLayer(nn.Module):
    def __init__(
        self,
        config: ModelConfig,
        scheme: PositionScheme,
        causal: bool = False,
        convolution_has_norm: bool = True,
    ):
        super().__init__()
        self.first_feed_forward_norm = layer_norm(config)
        self.first_feed_forward = FeedForward(config, "swish")
        self.self_attention_norm = layer_norm(config)
        self.self_attention = SelfAttention(config, scheme)
        self.convolution_norm = layer_norm(config)
        self.convolution = Convolution(config, causal, convolution_has_norm)
        self.feed_forward_norm = layer_norm(config)
        self.feed_forward = FeedForward(config, "swish")
        self.norm = layer_norm(config)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, context: Context, _: None, past: ConformerPast | None) -> Tensor:
        packing = context.packing
        x = x.add(self.dropout(self.first_feed_forward(self.first_feed_forward_norm(x))), alpha=0.5)
        normed = self.self_attention_norm(x)
        x = x + self.dropout(self.self_attention(normed, packing, context.terms, context.self_bias, past))
        x = x + self.dropout(self.convolution(self.convolution_norm(x), packing, past))
        return self.norm(x.add(self.dropout(self.feed_forward(self.feed_forward_norm(x))), alpha=0.5))
