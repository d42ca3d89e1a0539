"""Augmentation, and cutting at pauses."""

from itertools import pairwise

import numpy as np
import pytest
from audio_helpers import RATE, sentences, spoken

from dragoman.audio import augment
from dragoman.audio.pauses import cut_at_pauses
from dragoman.config.schema import AugmentConfig
from dragoman.decoding.hypotheses import Span
from dragoman.inference.speech.backend import timed_words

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


@pytest.mark.parametrize("block", [1000, 10**9])
def test_pieces_join_up_and_are_cut_between_words_however_the_audio_arrives(block):
    samples, words = spoken(" ".join(sentences(60, seed=0)))
    blocks = (samples[start : start + block] for start in range(0, len(samples), block))
    pieces = [piece[:2] for piece in cut_at_pauses(blocks, RATE, 5, 3)]
    assert np.array_equal(np.concatenate([piece for _, piece in pieces]), samples)
    assert all(one + len(piece) == other for (one, piece), (other, _) in pairwise(pieces))
    assert max(len(piece) for _, piece in pieces) <= 3 * RATE
    assert not [cut for cut, _ in pieces if any(start < cut / RATE < end for start, end in words)]
    assert [cut for cut, _ in pieces] == [each.offset for each in cut_at_pauses([samples], RATE, 5, 3)]


def test_audio_of_a_familiar_length_stays_whole_and_audio_with_no_pause_is_still_cut():
    assert len(list(cut_at_pauses([np.ones(5 * RATE, np.float32)], RATE, 5, 1))) == 1
    assert (
        max(len(piece.samples) for piece in cut_at_pauses([np.ones(60 * RATE, np.float32)], RATE, 5, 2))
        <= 2 * RATE
    )


def test_very_short_and_very_long_limits_work():
    assert len(list(cut_at_pauses([np.ones(RATE // 2, np.float32)], RATE, 0.3, 0.2))) == 1
    assert (
        sum(len(each.samples) for each in cut_at_pauses([np.zeros(3_200_000)], 4000, 300, 200)) == 3_200_000
    )


def test_twenty_minutes_are_never_held_at_once():
    block, given = spoken("ab cad dc b")[0], 0

    def blocks():
        nonlocal given
        while given < 1200 * RATE:
            given += len(block)
            yield block

    assert max(given - piece.offset for piece in cut_at_pauses(blocks(), RATE, 20, 15)) < 65 * RATE


def test_words_get_the_times_of_their_own_tokens():
    pieces = [b" ", b"h", b"\xc3", b"\xa9", b" yo", b"u,", "你好".encode(), "。".encode()]

    def text_of(tokens):
        return b"".join(pieces[token] for token in tokens).decode(errors="replace").strip()

    spans = [Span(2 * index, 2 * index + 1, 1 - index / 10) for index in range(8)]
    words = timed_words(range(8), spans, text_of, 0.5, 10, 17.2, 0)
    assert [tuple(vars(word).values()) for word in words] == [
        ("hé", 11, 13.5, 0.7),
        ("you,", 14, 15.5, 0.5),
        ("你", 16, 16.5, 0.4),
        ("好。", 16, 17.2, 0.3),
    ]
    assert [word.confidence for word in timed_words(range(6), None, text_of, 0.5, 0, 1, 0)] == [0, 0]
