"""No speech is skipped and none invented, whatever its level."""

import numpy as np
import pytest
import torch
from audio_helpers import RATE, spoken
from helpers import DATA
from pretrained import published

import dragoman
from dragoman.decoding.hypotheses import Hypothesis, is_loop
from dragoman.folder.config import SpeechConfig
from dragoman.inference.speech.backend import Recognised
from dragoman.inference.speech.ctc import CtcBackend

RECORDINGS = DATA.parent / "faults/audio"


@pytest.fixture
def model(recogniser, monkeypatch):
    """With a voice detector for the language of tones."""

    def is_tone(windows):
        powers = torch.fft.rfft(windows).abs().square()
        return (powers.amax(1) > 0.1 * powers.sum(1)).float()

    monkeypatch.setattr("dragoman.audio.voice._detector", lambda: is_tone)
    monkeypatch.setattr(SpeechConfig, "familiar_levels", (-17.0, -11.0))
    return dragoman.load(recogniser)


@pytest.mark.parametrize("live", [None, 320])
def test_a_faint_recording_gives_the_same_words(model, live):
    faint = spoken("cad ab dc")[0] / 100
    assert model.transcribe(faint, chunk_ms=live)[0].text == "cad ab dc"
    assert model.transcribe(faint, chunk_ms=live, vad=False)[0].text != "cad ab dc"


def test_words_keep_their_times_around_loud_noise(model):
    levels = np.pad(np.full(6 * RATE, 0.1), RATE // 2, constant_values=0.002)
    noise = np.random.default_rng(0).normal(0, levels).astype(np.float32)
    speech, times = spoken("cad dc")
    (found,) = model.transcribe(np.concatenate([noise, speech, noise, speech]))
    starts = (7, 14 + len(speech) / RATE)
    assert found.text == "cad dc cad dc" and not found.warnings
    assert [each.start for each in found.words[::2]] == pytest.approx(np.add(starts, times[0][0]), abs=0.05)
    assert [each.end for each in found.words[1::2]] == pytest.approx(np.add(starts, times[1][1]), abs=0.05)
    assert model.transcribe(noise)[0].text == ""


def deaf_beyond(monkeypatch, seconds):
    """Make the model write nothing for longer pieces."""
    recognise = CtcBackend.recognise_batch

    def deaf(backend, pieces, states):
        found = zip(pieces, recognise(backend, pieces, states), strict=True)
        nothing = Recognised([Hypothesis([], 0.0, False)], [])
        return [nothing if len(piece) > seconds * RATE else each for piece, each in found]

    monkeypatch.setattr(CtcBackend, "recognise_batch", deaf)


def test_speech_that_got_no_words_is_tried_again_in_parts(model, monkeypatch):
    samples, _ = spoken("cad aab cad aab", pause=0)
    deaf_beyond(monkeypatch, 1.9)
    (found,) = model.transcribe(samples)
    assert found.text == "cad aab cad aab" and not found.warnings


def test_a_short_phrase_that_is_left_out_at_the_end_is_tried_again(model, monkeypatch):
    first, last = spoken("cad aab", pause=0)[0], spoken("cad dc", pause=0)[0]
    recognise = CtcBackend.recognise_batch
    monkeypatch.setattr(
        CtcBackend,
        "recognise_batch",
        lambda backend, pieces, states: recognise(
            backend, [each[: len(first) + RATE // 5] for each in pieces], states
        ),
    )
    (found,) = model.transcribe(np.concatenate([first, np.zeros(RATE // 5, np.float32), last]))
    assert found.text == "cad aab cad dc" and not found.warnings


def test_speech_that_still_gets_none_is_reported(model, monkeypatch):
    samples, _ = spoken("cad aab cad aab", pause=0)
    deaf_beyond(monkeypatch, 0)
    (found,) = model.transcribe(samples)
    assert found.text == "" and [each.kind for each in found.warnings] == ["skipped_speech"]


def test_a_loop_is_told_from_ordinary_text_in_any_script():
    assert is_loop("and then we went " * 9) and is_loop("ধন্যবাদ " * 20)
    assert not is_loop("No, no, no, no. I said no.")
    assert not is_loop("আমি আজ সকালে বাজারে গিয়েছিলাম এবং সেখান থেকে অনেক রকমের তাজা সবজি ও মাছ কিনে বাড়ি ফিরেছি")


@pytest.fixture(scope="module")
def whisper():
    if not RECORDINGS.is_dir():
        pytest.skip("needs the real recordings")
    published("openai/whisper-tiny")
    model = dragoman.load("openai/whisper-tiny")
    return lambda name: model.transcribe(RECORDINGS / name)[0]


def test_whisper_writes_nothing_for_a_fan(whisper):
    assert whisper("fan_noise.flac").text == ""


def test_whisper_times_no_word_in_the_music_before_it(whisper):
    found = whisper("intro.flac")
    assert found.words[0].start == pytest.approx(12, abs=0.6) and found.language == "en"


def test_no_word_of_whispers_swallows_a_pause(whisper):
    words = whisper("pauses.flac").words
    assert max(each.end - each.start for each in words) < 1.5
    assert next(each for each in words if "memory" in each.word).end == pytest.approx(13.8, abs=0.3)
