"""What an earlier release stored must keep working. Never regenerate the fixtures: migrate them in code."""

import json
import shutil

import pytest
import torch
from helpers import read_log
from safetensors.torch import load_file
from stored_outputs import CASES, EN_DE, FORMAT_1, as_json

import dragoman

EXPECTED = json.loads((FORMAT_1 / "expected.json").read_text("utf-8"))
OUTPUTS = json.loads((FORMAT_1 / "outputs.json").read_text("utf-8"))
LIVE_WHISPER = "Whisper: stream"
PAIRS = {"pairs": FORMAT_1 / "pairs.tsv"}
SPEECH = {"audio": FORMAT_1 / "speech-run/train.tsv"}


def assert_matches(found, expected, place):
    """A result may have gained fields. Numbers are rounded differently by other processors."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_matches(found[key], value, f"{place}.{key}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), f"{place}: {found} for {expected}"
        for index, value in enumerate(expected):
            assert_matches(found[index], value, f"{place}[{index}]")
    elif isinstance(expected, float):
        # Times and confidences are given to three places, so the last may differ by one.
        tolerance = 1.1e-3 if place.endswith((".start", ".end", ".confidence")) else 2e-4
        assert found == pytest.approx(expected, rel=1e-4, abs=tolerance), place
    else:
        assert found == expected, place


def losses_after(step, run):
    return [entry["loss"] for entry in read_log(run) if entry["step"] > step]


def test_a_stored_model_gives_its_output():
    found = dragoman.load(FORMAT_1 / "model", device="cpu").translate(EXPECTED["sources"])
    assert [each.text for each in found] == EXPECTED["texts"]
    assert [each.score for each in found] == pytest.approx(EXPECTED["scores"], abs=1e-4)


@pytest.mark.parametrize("name", [name for name in OUTPUTS if name != LIVE_WHISPER])
def test_every_kind_of_stored_model_gives_its_output(name):
    assert_matches(as_json(CASES[name]()), OUTPUTS[name], name)


def test_a_stored_whisper_streams_the_same_words_and_no_later():
    def words(updates):
        return [(each, number) for number, update in enumerate(updates) for each in update["words"]]

    found, stored = as_json(CASES[LIVE_WHISPER]()), OUTPUTS[LIVE_WHISPER]
    assert len({"".join(each["committed"] for each in updates) for updates in (found, stored)}) == 1
    for (word, number), (expected, latest) in zip(words(found), words(stored), strict=True):
        assert_matches(word, {key: expected[key] for key in ("word", "start", "end")}, LIVE_WHISPER)
        assert number <= latest


def test_a_stored_run_resumes_as_it_would_have_gone_on(tmp_path):
    shutil.copytree(FORMAT_1 / "run", tmp_path / "run")
    pairs = shutil.copy(FORMAT_1 / "pairs.tsv", tmp_path)
    run = dragoman.train(pairs=pairs, out=tmp_path / "run", device="cpu")
    # Other processors round differently.
    assert losses_after(EXPECTED["stopped_at"], run) == pytest.approx(EXPECTED["later_losses"], rel=1e-3)


def test_a_stored_speech_run_resumes_as_it_would_have_gone_on(tmp_path):
    copy = shutil.copytree(FORMAT_1 / "speech-run", tmp_path / "copy")
    expected = json.loads((copy / "expected.json").read_text("utf-8"))
    run = dragoman.train(audio=copy / "train.tsv", out=copy / "run", device="cpu")
    assert losses_after(expected["stopped_at"], run) == pytest.approx(expected["later_losses"], rel=1e-3)
    assert run.dev["loss"] == pytest.approx(expected["dev_loss"], rel=1e-3)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("model", PAIRS),
        ("streaming-translator", PAIRS),
        ("words", PAIRS),
        ("nllb", PAIRS | EN_DE),
        ("marian", PAIRS | EN_DE),
        ("t5", PAIRS | EN_DE),
        ("recogniser", SPEECH),
        ("streaming-recogniser", SPEECH),
        ("whisper", SPEECH | {"source_lang": "en"}),
        ("language-model", {"text": FORMAT_1 / "pairs.tsv"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_training_starts_from_a_stored_model(name, data, tmp_path):
    """At a rate that changes nothing, the result holds the stored weights."""
    settings = {"validation.max_examples": 2}
    options = {"steps": 1, "lr": 1e-12, "precision": "fp32", "device": "cpu", "settings": settings}
    run = dragoman.train(init=FORMAT_1 / name, out=tmp_path, **data, **options)
    stored, tuned = (load_file(folder / "model.safetensors") for folder in (FORMAT_1 / name, run.model))
    for key, weight in stored.items():
        # A table gains rows for what its tokenizer lacked.
        torch.testing.assert_close(tuned[key][: len(weight)], weight, atol=1e-6, rtol=0, msg=key)
    assert run.dev["loss"] == pytest.approx(run.dev_before["loss"], rel=1e-4)
    assert dragoman.load(run, device="cpu").task == dragoman.load(FORMAT_1 / name, device="cpu").task
