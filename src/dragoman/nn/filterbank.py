"""Log-mel filterbank features."""

import math
from collections.abc import Iterable
from typing import Protocol, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dragoman.config.schema import FeaturesConfig

# A little above the rounding noise of 16-bit audio, so that digital silence looks like a quiet room.
POWER_FLOOR = 1e-7
# Bands that were empty in training, as above 4 kHz in telephone speech, must not magnify later input.
_LEAST_DEVIATION = 1.0
# Slaney's scale is linear up to here, and logarithmic above.
_KNEE_HERTZ, _KNEE_MELS, _MELS_AN_E_FOLD = 1000.0, 15.0, 27 / math.log(6.4)


def _mel(hertz: Tensor) -> Tensor:
    return 1127 * torch.log1p(hertz / 700)


def mel_filters(config: FeaturesConfig) -> Tensor:
    """`[frequencies, mels]` triangles, evenly spaced on the mel scale from 0 to half the sample rate."""
    bins = _mel(torch.fft.rfftfreq(config.window, 1 / config.sample_rate, dtype=torch.float64))
    spacing = _mel(torch.tensor(config.sample_rate / 2, dtype=torch.float64)) / (config.mels + 1)
    centres = spacing * torch.arange(1, config.mels + 1)
    return (1 - (bins[:, None] - centres).abs() / spacing).clamp(min=0).float()


def slaney_filters(config: FeaturesConfig, fft_size: int) -> Tensor:
    """`[frequencies, mels]` triangles of equal area."""
    top = _KNEE_MELS + _MELS_AN_E_FOLD * math.log(config.sample_rate / 2 / _KNEE_HERTZ)
    mels = torch.linspace(0, top, config.mels + 2, dtype=torch.float64)
    above = ((mels - _KNEE_MELS) / _MELS_AN_E_FOLD).exp()
    corners = _KNEE_HERTZ * torch.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above)
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    hertz = torch.fft.rfftfreq(fft_size, 1 / config.sample_rate, dtype=torch.float64)[:, None]
    heights = torch.minimum((hertz - left) / (centre - left), (right - hertz) / (right - centre))
    return (heights.clamp(min=0) * 2 / (right - left)).float()


class Features(Protocol):
    """What every family's filterbank does."""

    config: FeaturesConfig

    def __call__(self, samples: Tensor, /) -> Tensor: ...

    def frames(self, samples: int) -> int: ...

    def log_mels(self, samples: Tensor) -> Tensor: ...

    def normalise(self, log_mels: Tensor) -> Tensor: ...

    def cpu(self) -> Self: ...


class Filterbank(nn.Module):
    """A frame's window ends where its hop ends, so it depends on no later audio. Always fp32."""

    window: Tensor
    filters: Tensor

    def __init__(self, config: FeaturesConfig):
        super().__init__()
        self.config = config
        self.register_buffer("window", torch.hann_window(config.window, periodic=False), persistent=False)
        self.register_buffer("filters", mel_filters(config), persistent=False)
        # Parameters, so that they are stored with the weights; but never trained.
        self.mean = nn.Parameter(torch.zeros(config.mels), requires_grad=False)
        self.deviation = nn.Parameter(torch.ones(config.mels), requires_grad=False)

    def forward(self, samples: Tensor) -> Tensor:
        """Normalised `[..., frames, mels]` features of mono audio."""
        return self.normalise(self.log_mels(samples))

    def frames(self, samples: int) -> int:
        return self.config.frames(samples)

    def normalise(self, log_mels: Tensor) -> Tensor:
        return (log_mels - self.mean) / self.deviation

    def log_mels(self, samples: Tensor, before: Tensor | None = None) -> Tensor:
        """`before` holds the samples that the first window reaches back to. Without it they are zero."""
        window, hop = self.config.window, self.config.hop
        with torch.autocast(samples.device.type, enabled=False):
            # Enough to complete the last frame; or the only one, if there are no samples.
            padding = (window - hop, hop - 1 if samples.shape[-1] else hop)
            if before is not None:
                samples, padding = torch.cat([before, samples]), (0, padding[1])
            return (self.mel_powers(F.pad(samples.float(), padding)) + POWER_FLOOR).log()

    def mel_powers(self, padded: Tensor) -> Tensor:
        spectra = self.spectra(padded.unfold(-1, self.config.window, self.config.hop))
        return (spectra.real.square() + spectra.imag.square()) @ self.filters

    def spectra(self, frames: Tensor) -> Tensor:
        return torch.fft.rfft((frames - frames.mean(-1, keepdim=True)) * self.window)

    def fit(self, recordings: Iterable[Tensor]) -> None:
        """Set each band's mean and deviation from these recordings."""
        deviation, mean = torch.std_mean(torch.cat(list(map(self.log_mels, recordings))), 0, correction=0)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation.clamp(min=_LEAST_DEVIATION))
