import numpy as np
import pytest
from audio_helpers import RATE

from dragoman.audio import augment
from dragoman.config.schema import AugmentConfig

NOTHING = {"time_warp": 0, "frequency_masks": 0, "time_masks": 0, "gain_db": 0}


def augmented(change, features, **settings):
    config = AugmentConfig(**NOTHING | settings)
    return [change(features, config, np.random.default_rng(seed)) for seed in range(200)]


@pytest.mark.parametrize("speed", [0.95, 1, 1.05])
def test_speed_changes_length_and_pitch(speed):
    tone = np.sin(2 * np.pi * 1000 * np.arange(RATE) / RATE).astype(np.float32)
    changed = augment.change_speed(tone, speed, RATE)
    assert len(changed) == pytest.approx(RATE / speed, abs=1)
    assert np.abs(np.fft.rfft(changed)).argmax() * RATE / len(changed) == pytest.approx(1000 * speed, abs=1)


@pytest.mark.parametrize(
    ("axis", "settings"),
    [(0, {"frequency_masks": 1, "frequency_mask_bins": 30}), (1, {"time_masks": 1, "time_mask_frames": 30})],
)
def test_a_mask_is_one_band_under_its_limit_filled_with_the_mean(axis, settings):
    features = np.ones((300, 80), np.float32)
    bands = [
        np.flatnonzero(~each.any(axis)) for each in augmented(augment.spec_augment, features, **settings)
    ]
    assert {len(band) for band in bands} == set(range(30))
    assert all((np.diff(band) == 1).all() for band in bands)
    assert features.all()


def test_time_warp_keeps_the_order_and_the_ends_and_stays_in_its_window():
    ramp = np.arange(100, dtype=np.float32)[:, None]
    warped = np.array(augmented(augment.spec_augment, ramp, time_warp=5))[..., 0]
    assert (np.diff(warped) > 0).all()
    assert (warped[:, [0, -1]] == [0, 99]).all()
    assert np.abs(warped - ramp.T).max() == pytest.approx(5)


@pytest.mark.parametrize("frames", [1, 2, 12, 13])
def test_a_short_utterance_keeps_its_shape_and_something_to_hear(frames):
    for each in augmented(augment.spec_augment, np.ones((frames, 4), np.float32), time_warp=5, time_masks=2):
        assert each.shape == (frames, 4)
        assert each.any()


def test_gain_stays_within_its_decibels():
    gains = np.array(augmented(augment.change_gain, np.zeros((2, 8), np.float32), gain_db=6))
    assert np.ptp(gains, axis=(1, 2)).max() == 0
    assert 5.8 < np.abs(10 * np.log10(np.exp(gains))).max() <= 6
