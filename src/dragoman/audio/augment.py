"""Changes to training audio and its features that leave the words as they are."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from dragoman.config.schema import AugmentConfig

Floats = NDArray[np.float32]

_NATS_A_DECIBEL = np.log(10) / 10
# A mask wider than this share of a short utterance would leave nothing to hear.
_MOST_MASKED_SHARE = 0.25


def change_speed(samples: Floats, speed: float, rate: int) -> Floats:
    """Tempo and pitch change together, as on a tape."""
    import soxr

    return samples if speed == 1 else soxr.resample(samples, rate * speed, rate, quality="MQ")


def change_gain(log_mels: Floats, config: AugmentConfig, random: Generator) -> Floats:
    return log_mels + np.float32(_NATS_A_DECIBEL * random.uniform(-config.gain_db, config.gain_db))


def spec_augment(features: Floats, config: AugmentConfig, random: Generator) -> Floats:
    """Time warp and masks (Park et al. 2019). The features are normalised, so a mask's 0 is the mean."""
    features = _warped(features, config.time_warp, random)
    frames, bins = features.shape
    for _ in range(config.frequency_masks):
        features[:, _stretch(bins, config.frequency_mask_bins, random)] = 0
    widest = min(config.time_mask_frames, 1 + int(_MOST_MASKED_SHARE * frames))
    for _ in range(config.time_masks):
        features[_stretch(frames, widest, random)] = 0
    return features


def _warped(features: Floats, window: int, random: Generator) -> Floats:
    """Move one frame by up to `window`, and stretch both sides to follow it. Returns a copy."""
    last = len(features) - 1
    if not window or last < 2 * (window + 1):
        return features.copy()
    centre = int(random.integers(window + 1, last - window))
    moved = centre + int(random.integers(-window, window + 1))
    places = np.interp(np.arange(last + 1), [0, moved, last], [0, centre, last])
    before = np.minimum(places.astype(int), last - 1)
    share = (places - before).astype(np.float32)[:, None]
    return features[before] * (1 - share) + features[before + 1] * share


def _stretch(size: int, under: int, random: Generator) -> slice:
    width = random.integers(min(under, size))
    start = random.integers(size - width + 1)
    return slice(start, start + width)
