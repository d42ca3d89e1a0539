"""Parakeet's features, and the separable convolutions that shorten them (Rekesh et al. 2023)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dragoman.config.schema import FeaturesConfig, ModelConfig
from dragoman.nn.conformer import subsampled, without_padding
from dragoman.nn.filterbank import slaney_filters
from dragoman.nn.linear import Linear
from dragoman.nn.packing import Packing

_POWER_FLOOR, _DEVIATION_FLOOR = 2**-24, 1e-5


class ParakeetFilterbank(nn.Module):
    """Each band is normalised over the utterance, so these features cannot stream."""

    window: Tensor
    filters: Tensor

    def __init__(self, config: FeaturesConfig, fft_size: int, preemphasis: float):
        super().__init__()
        self.config, self._fft_size, self._preemphasis = config, fft_size, preemphasis
        self.register_buffer("window", torch.hann_window(config.window, periodic=False), persistent=False)
        self.register_buffer("filters", slaney_filters(config, fft_size), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        return self.normalise(self.log_mels(samples))

    def frames(self, samples: int) -> int:
        """A deviation needs two."""
        return max(2, samples // self.config.hop)

    def normalise(self, log_mels: Tensor) -> Tensor:
        deviation, mean = torch.std_mean(log_mels, 0)
        return (log_mels - mean) / (deviation + _DEVIATION_FLOOR)

    def log_mels(self, samples: Tensor) -> Tensor:
        size, hop = self._fft_size, self.config.hop
        with torch.autocast(samples.device.type, enabled=False):
            emphasised = samples.float() - self._preemphasis * F.pad(samples.float(), (1, 0))[:-1]
            padded = F.pad(emphasised, (size // 2, size // 2 + hop))
            spectrum = torch.stft(
                padded, size, hop, len(self.window), self.window, center=False, return_complex=True
            ).T[: self.frames(len(samples))]
            return ((spectrum.real.square() + spectrum.imag.square()) @ self.filters + _POWER_FLOOR).log()


class ParakeetFrontEnd(nn.Module):
    def __init__(self, config: ModelConfig, mels: int, subsampling: int):
        super().__init__()
        channels, later = config.front_channels[0], range(subsampling.bit_length() - 2)
        self.subsampling = subsampling
        self.first = nn.Conv2d(1, channels, 3, 2, 1)
        self.depthwise = nn.ModuleList(nn.Conv2d(channels, channels, 3, 2, 1, groups=channels) for _ in later)
        self.pointwise = nn.ModuleList(nn.Conv2d(channels, channels, 1) for _ in later)
        self.projection = Linear(channels * subsampled(mels, subsampling), config.dim)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Packing]:
        """From a `[rows, frames, mels]` grid, with its lengths on the CPU, to packed frames."""
        # The first layer's output takes 2 MB for a second of audio.
        rows = 1 if features.is_cpu else len(features)
        x = torch.cat(list(map(self._shortened, features.split(rows), lengths.split(rows))))
        packing = Packing.of(subsampled(lengths, self.subsampling), x.shape[1], x.device)
        return self.projection(packing.pack(x)), packing

    def _shortened(self, features: Tensor, lengths: Tensor) -> Tensor:
        x = self.first(without_padding(features, lengths)[:, None]).relu_()
        for depthwise, pointwise in zip(self.depthwise, self.pointwise, strict=True):
            lengths = subsampled(lengths, 2)
            x = pointwise(depthwise(without_padding(x.transpose(1, 2), lengths).transpose(1, 2))).relu_()
        return x.transpose(1, 2).flatten(2)
