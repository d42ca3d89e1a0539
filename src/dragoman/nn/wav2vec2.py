"""What wav2vec2 has beside a Transformer (Baevski et al. 2020): features, positions, and MMS's adapters."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dragoman.config.schema import FeaturesConfig, ModelConfig, PositionScheme
from dragoman.nn.attention import KeyValues
from dragoman.nn.conformer import without_padding
from dragoman.nn.linear import Linear
from dragoman.nn.packing import Packing
from dragoman.nn.transformer import Context, Layer

_VARIANCE_FLOOR = 1e-7


class WaveformEncoder(nn.Module):
    """The convolutions over samples. They are never trained, and take one utterance at a time, as a
    filterbank does; so their group norm sees no padding."""

    def __init__(
        self,
        config: FeaturesConfig,
        eps: float,
        layers: Sequence[tuple[int, int, int]],
        *,
        norms_layers: bool,
        norms_samples: bool,
    ):
        """`layers` have their channels, kernel and stride."""
        super().__init__()
        self.config, self._eps, self._norms_samples = config, eps, norms_samples
        self.convolutions = nn.ModuleList(
            nn.Conv1d(inputs, *layer) for (inputs, *_), layer in pairwise([(1, 0, 0), *layers])
        )
        widths = [channels for channels, *_ in layers]
        self.norms = nn.ModuleList(
            map(nn.LayerNorm, widths) if norms_layers else [nn.GroupNorm(widths[0], widths[0])]
        )
        self.requires_grad_(False)

    def forward(self, samples: Tensor) -> Tensor:
        return self.normalise(self.log_mels(samples))

    def frames(self, samples: int) -> int:
        return max(0, samples - self.config.window) // self.config.hop + 1

    def normalise(self, log_mels: Tensor) -> Tensor:
        """Its gain and bias are folded into the projection."""
        return F.layer_norm(log_mels, log_mels.shape[-1:], eps=self._eps)

    def log_mels(self, samples: Tensor) -> Tensor:
        """What stands for them here."""
        x = F.pad(samples.float(), (0, max(0, self.config.window - len(samples))))[None, None]
        with torch.autocast(x.device.type, enabled=False):
            if self._norms_samples:
                x = F.layer_norm(x, x.shape[-1:], eps=_VARIANCE_FLOOR)
            for index, convolution in enumerate(self.convolutions):
                x = convolution(x)
                if index < len(self.norms):
                    norm = self.norms[index]
                    x = norm(x.mT).mT if isinstance(norm, nn.LayerNorm) else norm(x)
                x = F.gelu(x)
        return x[0].T.contiguous()


class Wav2Vec2FrontEnd(nn.Module):
    """A projection, and the convolution that tells each frame its place."""

    def __init__(self, config: ModelConfig, features: int, groups: int, kernel: int):
        super().__init__()
        self.projection = Linear(features, config.dim)
        self.neighbours = nn.Conv1d(config.dim, config.dim, kernel, padding=kernel // 2, groups=groups)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Packing]:
        """From a `[rows, frames, channels]` grid, with its lengths on the CPU, to packed frames."""
        x = without_padding(self.projection(features), lengths)
        x = x + F.gelu(self.neighbours(x.mT).mT[:, : x.shape[1]])
        packing = Packing.of(lengths, x.shape[1], x.device)
        return packing.pack(x), packing


class AdaptedLayer(Layer):
    """With a small feed-forward block at its end, of which MMS has one for each language."""

    def __init__(self, config: ModelConfig, scheme: PositionScheme, width: int):
        super().__init__(config, scheme, reads_source=False)
        self.adapter = nn.Sequential(
            nn.LayerNorm(config.dim), Linear(config.dim, width), nn.ReLU(), Linear(width, config.dim)
        )

    def forward(
        self, x: Tensor, context: Context, source: KeyValues | None, past: KeyValues | None
    ) -> Tensor:
        x = super().forward(x, context, source, past)
        return x + self.adapter(x)
