"""Where there is speech, by Silero's voice detector, and how loud it is.

The detector's package has the weights. It is never imported: that would set torch's threads, and its
model is a TorchScript program that takes one frame at a time.
"""

from functools import cache
from importlib.metadata import distribution

import numpy as np
import safetensors.torch
import torch
import torch.nn.functional as F
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from torch import Tensor, nn

from dragoman.audio.decoding import Resampler, Samples

FRAMES_A_SECOND = 100
# A value for each frame of 10 ms.
Mask = NDArray[np.bool_]
# The least and the most, in decibels from full scale.
Levels = tuple[float, float]

_RATE, _HOP, _CONTEXT = 16_000, 512, 64
# Speech is at least this likely throughout, and this likely somewhere.
_POSSIBLE, _LIKELY = 0.25, 0.5
# The detector hears each frame as if the loudest sound within two seconds had this amplitude.
_NEARBY_HOPS, _AMPLITUDE, _FAINTEST = 64, 0.1, 1e-5
_FEWEST_LEVEL_FRAMES = 20


class _Silero(nn.Module):
    """Its layers have the names in the file of weights."""

    def __init__(self) -> None:
        super().__init__()
        self.stft_conv = nn.Conv1d(1, 258, 256, stride=128, bias=False)
        self.conv1, self.conv2 = nn.Conv1d(129, 128, 3, 1, 1), nn.Conv1d(128, 64, 3, 2, 1)
        self.conv3, self.conv4 = nn.Conv1d(64, 64, 3, 2, 1), nn.Conv1d(64, 128, 3, 1, 1)
        self.lstm_cell = nn.LSTM(128, 128)
        self.final_conv = nn.Conv1d(128, 1, 1)

    def forward(self, windows: Tensor) -> Tensor:
        """From `[hops, context + hop]` samples to each hop's probability."""
        x = torch.hypot(*self.stft_conv(F.pad(windows[:, None], (0, _CONTEXT), "reflect")).chunk(2, 1))
        for convolution in (self.conv1, self.conv2, self.conv3, self.conv4):
            x = convolution(x).relu_()
        hidden, _ = self.lstm_cell(x[..., 0])
        return self.final_conv(hidden.relu().T)[0].sigmoid()


@cache
def _detector() -> _Silero:
    file = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    weights = safetensors.torch.load_file(str(file))
    with torch.inference_mode(False), torch.device("meta"):
        network = _Silero()
    named = {name + "_l0" * name.startswith("lstm"): weight for name, weight in weights.items()}
    network.load_state_dict(named, assign=True)
    return network.eval()


@torch.no_grad()
@torch.autocast("cpu", enabled=False)
def voiced_frames(samples: Samples, rate: int) -> Mask:
    frames = len(samples) // (rate // FRAMES_A_SECOND)
    if not frames:
        return np.zeros(0, bool)
    resampler = Resampler(rate, _RATE)
    parts = [
        np.zeros(_CONTEXT, np.float32),
        resampler.push(samples),
        resampler.finish(),
        np.zeros(_HOP, np.float32),
    ]
    windows = sliding_window_view(np.concatenate(parts), _CONTEXT + _HOP)[::_HOP]
    loudest = sliding_window_view(np.pad(windows.std(1), _NEARBY_HOPS), 2 * _NEARBY_HOPS + 1).max(1)
    levelled = windows * (_AMPLITUDE / np.maximum(loudest, _FAINTEST))[:, None]
    probabilities = _detector()(torch.from_numpy(levelled.astype(np.float32))).numpy()
    is_speech = np.zeros(len(probabilities), bool)
    for start, stop in runs(probabilities > _POSSIBLE):
        is_speech[start:stop] = probabilities[start:stop].max() > _LIKELY
    return is_speech[np.arange(frames) * (rate // FRAMES_A_SECOND) * _RATE // (rate * _HOP)]


def runs(mask: Mask, bridging: int = 0) -> list[tuple[int, int]]:
    """Where each stretch of true frames starts and stops. It goes on over gaps of up to `bridging` frames."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    starts, stops = edges[::2], edges[1::2]
    is_apart = starts[1:] - stops[:-1] > bridging
    firsts, lasts = [*starts[:1], *starts[1:][is_apart]], [*stops[:-1][is_apart], *stops[-1:]]
    return list(zip(map(int, firsts), map(int, lasts), strict=True))


def speech_level(samples: Samples, voiced: Mask, rate: int) -> float | None:
    """That of its loud vowels, in decibels from full scale. None if there is too little speech to tell."""
    hop = rate // FRAMES_A_SECOND
    powers = samples[: len(voiced) * hop].reshape(-1, hop)[voiced].var(1, dtype=np.float64)
    if len(powers) < _FEWEST_LEVEL_FRAMES:
        return None
    return float(10 * np.log10(np.percentile(powers, 90) + _FAINTEST**2))


def gain_into(levels: Levels, samples: Samples, voiced: Mask, rate: int) -> float:
    """The factor that brings speech which is outside these levels to their middle."""
    level = speech_level(samples, voiced, rate)
    if level is None or levels[0] <= level <= levels[1]:
        return 1.0
    return 10 ** ((sum(levels) / 2 - level) / 20)
