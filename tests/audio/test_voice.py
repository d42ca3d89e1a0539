from importlib.metadata import distribution

import numpy as np
import pytest
import torch
from audio_helpers import RATE, chirp
from helpers import DATA

from dragoman.audio import voice
from dragoman.audio.decoding import Clip, read_audio
from dragoman.audio.voice import gain_into, runs, speech_level, voiced_frames

SPEECH = DATA / "long-audio/sonnet1.mp3"
needs_speech = pytest.mark.skipif(not SPEECH.exists(), reason="needs a real recording")


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_the_network_is_the_published_one():
    theirs = torch.jit.load(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit"))
    samples = torch.from_numpy(read_audio(Clip(str(SPEECH), 2, 6)) if SPEECH.exists() else chirp(4))
    with torch.no_grad():
        expected = torch.cat([theirs(each[None], RATE)[0] for each in samples.split(512)])
        found = voice._detector()(torch.cat([torch.zeros(64), samples]).unfold(0, 576, 512))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


@needs_speech
def test_speech_is_found_at_any_level_and_rate():
    samples = read_audio(Clip(str(SPEECH), 0, 12))
    usual = voiced_frames(samples, RATE)
    assert 0.4 < usual.mean() < 0.9
    assert (voiced_frames(samples / 300, RATE) == usual).mean() > 0.99
    assert (voiced_frames(read_audio(Clip(str(SPEECH), 0, 12), 8000), 8000) == usual).mean() > 0.9


@pytest.mark.parametrize("level", [0, 1e-4, 0.3])
def test_silence_and_noise_are_not_speech(level):
    noise = np.random.default_rng(0).normal(0, level, 5 * RATE).astype(np.float32)
    assert not voiced_frames(noise, RATE).any()


def test_runs_can_bridge_short_gaps():
    mask = np.array([1, 1, 0, 1, 0, 0, 0, 1], bool)
    assert runs(mask) == [(0, 2), (3, 4), (7, 8)] and runs(mask, 1) == [(0, 4), (7, 8)]
    assert runs(mask[:0]) == runs(mask[4:7], 5) == []


def test_only_speech_at_an_unknown_level_is_scaled():
    samples, voiced = chirp(), np.ones(100, bool)
    assert speech_level(samples, voiced, RATE) == pytest.approx(-9, abs=0.3)
    assert gain_into((-12, -6), samples, voiced, RATE) == 1
    assert gain_into((-12, -6), samples / 100, voiced, RATE) == pytest.approx(100, rel=0.05)
    assert gain_into((-12, -6), samples / 100, ~voiced, RATE) == 1
