"""Whisper's features, and the convolutions that shorten them (Radford et al. 2022)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dragoman.config.schema import FeaturesConfig, ModelConfig
from dragoman.nn.conformer import subsampled, without_padding
from dragoman.nn.filterbank import slaney_filters
from dragoman.nn.packing import Packing

SUBSAMPLING = 2

_POWER_FLOOR = 1e-10
_DECADES_KEPT = 8
# The model has only ever heard speech that is followed by silence.
_SILENT_FRAMES = 20


class WhisperFilterbank(nn.Module):
    """Frames are centred, and their floor depends on the loudest of all, so these features cannot stream."""

    window: Tensor
    filters: Tensor

    def __init__(self, config: FeaturesConfig, most_frames: int):
        super().__init__()
        self.config, self._most_frames = config, most_frames
        self.register_buffer("window", torch.hann_window(config.window), persistent=False)
        self.register_buffer("filters", slaney_filters(config, config.window), persistent=False)

    def forward(self, samples: Tensor) -> Tensor:
        return self.normalise(self.log_mels(samples))

    def frames(self, samples: int) -> int:
        wanted = math.inf if self.config.fill_window else self.config.frames(samples) + _SILENT_FRAMES
        return int(min(wanted, self._most_frames))

    def normalise(self, log_mels: Tensor) -> Tensor:
        decades = log_mels / math.log(10)
        return decades.clamp(min=decades.max() - _DECADES_KEPT) / 4 + 1

    def log_mels(self, samples: Tensor) -> Tensor:
        config = self.config
        with torch.autocast(samples.device.type, enabled=False):
            filled = F.pad(samples.float(), (0, self.frames(len(samples)) * config.hop - len(samples)))
            spectrum = torch.stft(filled, config.window, config.hop, window=self.window, return_complex=True)
            power = spectrum.real.square() + spectrum.imag.square()
            return (power.T[:-1] @ self.filters).clamp(min=_POWER_FLOOR).log()


class WhisperFrontEnd(nn.Module):
    def __init__(self, config: ModelConfig, mels: int):
        super().__init__()
        self.first = nn.Conv1d(mels, config.dim, 3, padding=1)
        self.second = nn.Conv1d(config.dim, config.dim, 3, stride=SUBSAMPLING, padding=1)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Packing]:
        """From a `[rows, frames, mels]` grid, with its lengths on the CPU, to packed frames."""
        x = features
        for convolution in (self.first, self.second):
            x = F.gelu(convolution(without_padding(x, lengths).mT)).mT
        packing = Packing.of(subsampled(lengths, SUBSAMPLING), x.shape[1], x.device)
        return packing.pack(x), packing
